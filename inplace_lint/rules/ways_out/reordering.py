"""Move or repeat whole statements, where their variables then still mean the same."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from inplace_lint.rules.remedy import Change, Move
from inplace_lint.rules.ways_out.repeating import only_computes
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.source_index import SourceIndex, dotted, source_index
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Site, Tape

_SIMPLE = (ir.Assign, ir.AugAssign, ir.Declare, ir.Evaluate)
_EXITS = (ir.Break, ir.Continue, ir.Return)


def _in_block(source: SourceIndex, node: ir.Node, block: Sequence[ir.Node]) -> ir.Node | None:
    """The statement of a block that is, or holds, a node."""
    return next((each for each in (node, *source.ancestors(node)) if each in block), None)


def _names(source: SourceIndex, statements: Iterable[ir.Node]) -> tuple[set[str], set[str]]:
    """The variables and attributes that some statements read, and those that they assign."""
    read: set[str] = set()
    assigned: set[str] = set()
    for node in (node for statement in statements for node in walk(statement)):
        if (name := dotted(node)) is not None:
            parent = source.parent[node]
            binder = source.binder(node)
            is_augmented = isinstance(parent, ir.AugAssign) and parent.target is node
            if is_augmented or (binder is not None and not isinstance(binder, ir.Clause)):
                assigned.add(name)
            if binder is None:
                read.add(name)
    return read, assigned


def _between(source: SourceIndex, first: ir.Node, end: int) -> list[ir.Node]:
    """The outermost statements that lie after one, and before a place in the order of evaluation."""
    found: list[ir.Node] = []
    pending = list(getattr(source.scope[first], "body", ()))[::-1]
    while pending:
        statement = pending.pop()
        if source.end[first] <= source.start[statement] and source.end[statement] <= end:
            found.append(statement)
        elif source.end[statement] > source.end[first] - 1 and source.start[statement] < end and statement is not first:
            pending += (part for name in ("final", "orelse", "body") for part in getattr(statement, name, ())[::-1])
    return found


def repeat(
    project: Project, tape: Tape, sites: Sequence[Site], place: Site, loop: ir.Node | None = None
) -> tuple[Change, ...]:
    """Run statements again after a `place`, or before it if it is in a `loop`. Those that nothing else needs move."""
    source = source_index(project, place.path)
    if any(site.path != place.path or not source.block(site.statement) for site in (place, *sites)):
        return ()
    statements = sorted((site.statement for site in sites), key=source.start.__getitem__)
    anchor = place.statement if loop else _in_block(source, place.statement, source.block(statements[-1]))
    if anchor is None or source.start[loop or anchor] < source.end[statements[-1]]:
        return ()
    end = source.end[loop or anchor]
    closed = _with_what_they_overwrite(source, statements, end)
    if closed is None or not all(_runs_alike(source, it, anchor) and only_computes(tape, it) for it in closed):
        return ()
    taken: list[ir.Node] = []
    for statement in reversed(closed):
        if _is_needed_only_later(source, statement, taken, anchor, loop):
            taken.append(statement)
    return (Move(place.path, anchor.at, _ordinals(closed), _ordinals(taken), after=loop is None),)


def _with_what_they_overwrite(source: SourceIndex, statements: list[ir.Node], end: int) -> list[ir.Node] | None:
    """`h = f(h)` can run again only after what made the first `h`. None if other code has assigned such a variable."""
    found = statements[:]
    place = len(statements) - 1
    while place >= 0:
        statement = found[place]
        read, assigned = _names(source, [statement])
        later = _between(source, statement, end)
        if (read | assigned) & _names(source, (each for each in later if each not in found))[1]:
            return None
        for name in read & (assigned | _names(source, later)[1]):
            block = source.block(statement)
            earlier = (each for each in reversed(block[: block.index(statement)]) if name in _names(source, [each])[1])
            if (maker := next(earlier, None)) is None:
                return None
            if maker not in found:
                found = sorted([*found, maker], key=source.start.__getitem__)
        place = found.index(statement) - 1
    return found


def _runs_alike(source: SourceIndex, statement: ir.Node, anchor: ir.Node) -> bool:
    """Whether a statement stands under no test or context that the anchor does not.

    Out of a loop it would run for the last pass alone, which is enough only if each pass replaces the one before.
    """
    own = [each for each in source.ancestors(statement) if not source.encloses(each, anchor)]
    if own and not _names(source, [statement])[1]:
        return False
    return isinstance(statement, _SIMPLE) and all(isinstance(it, (ir.For, ir.While)) for it in own)


def _is_needed_only_later(
    source: SourceIndex, statement: ir.Node, taken: list[ir.Node], anchor: ir.Node, loop: ir.Node | None
) -> bool:
    block = source.block(statement)
    assigned = _names(source, [statement])[1]
    if not assigned or any("." in name for name in assigned) or (loop or anchor) not in block:
        return False
    if any(source.is_captured(node) for node in walk(statement) if isinstance(node, ir.Name) and node.id in assigned):
        return False
    passed = _between(source, statement, source.start[anchor] if loop else source.end[anchor])
    if loop is not None:  # it may not run at all
        passed += _between(source, loop, source.end[source.scope[loop]])
    staying = [each for each in passed if each not in taken]
    return not assigned & _names(source, staying)[0] and not _may_leave(staying)


def _may_leave(statements: Iterable[ir.Node]) -> bool:
    return any(isinstance(node, _EXITS) for statement in statements for node in walk(statement))


def postpone(project: Project, sites: Sequence[Site], place: Site) -> tuple[Change, ...]:
    """Calls that are statements go after a later one of their block."""
    source = source_index(project, place.path)
    statements = [site.statement for site in sites]
    block = source.block(statements[0])
    anchor = _in_block(source, place.statement, block) if place.statement in source.parent else None
    if anchor is None or not all(
        isinstance(each, ir.Evaluate) and each in block[: block.index(anchor)] for each in statements
    ):
        return ()
    passed = [each for each in block[block.index(statements[0]) : block.index(anchor) + 1] if each not in statements]
    if _may_leave(passed) or _names(source, statements)[0] & _names(source, passed)[1]:
        return ()
    return (Move(place.path, anchor.at, _ordinals(statements), _ordinals(statements), after=True),)


def advance(project: Project, sites: Sequence[Site], place: Site) -> tuple[Change, ...]:
    """A run of statements goes before an earlier one, in the innermost block that holds them all."""
    source = source_index(project, place.path)
    if any(site.statement not in source.parent for site in (place, *sites)):
        return ()
    for anchor in (place.statement, *source.ancestors(place.statement)):
        block = source.block(anchor)
        members = [_in_block(source, site.statement, block) for site in sites]
        if None in members:
            continue
        places = [block.index(member) for member in members]
        moved, passed = block[min(places) : max(places) + 1], block[block.index(anchor) : min(places)]
        (read, assigned), (their_read, their_assigned) = _names(source, moved), _names(source, passed)
        if (
            not passed
            or read & their_assigned
            or assigned & (their_read | their_assigned)
            or _may_leave((*moved, *passed))
        ):
            return ()
        return (Move(place.path, anchor.at, _ordinals(moved), _ordinals(moved)),)
    return ()


def _ordinals(statements: Iterable[ir.Node]) -> tuple[int, ...]:
    return tuple(statement.at for statement in statements)
