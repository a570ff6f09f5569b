"""The tests that must go a certain way for a hazard's events to meet."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from inplace_lint.engine.assumptions.twins import fails_either_way
from inplace_lint.engine.drafts import DraftNote
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import children, dotted_name, walk
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import Site, Tape
from inplace_lint.tape.guards import ALWAYS, Guard

MAX_TESTS = 3  # that one finding lists


class _Answer(NamedTuple):
    """The test at `site` gives `value` under `guard`."""

    site: Site
    value: bool
    guard: Guard

    def __str__(self) -> str:
        return f"{wording.code(self.site.node)} is {str(self.value).lower()}"


def notes(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    answers = _deciding_answers(hazard, tape)
    found: dict[tuple[ir.Node, bool], DraftNote] = {}
    for place, answer in enumerate(answers):
        key = (answer.site.node, answer.value)
        note = _note(answer, answers[:place], tape)
        found[key] = max(found.get(key, note), note, key=lambda each: each.is_weak)
    yield from sorted(found.values(), key=lambda note: note.is_weak)[-MAX_TESTS:]  # the latest are the nearest
    yield from islice(_about_keys(hazard, tape), 1)
    yield from islice(_about_loops(hazard, tape), 1)


def _about_loops(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    """With no pass of a loop around only the save or only the write, the rest would run and not fail."""
    if hazard.save is None or hazard.write is None or hazard.backward is None:
        return
    saving, writing, needing = map(passes, (hazard.save.op.site, hazard.write.op.site, hazard.backward.site))
    for run, each in (*writing.items(), *saving.items()):
        is_around_one = (run in saving) != (run in writing) and run not in needing
        if each.loop is not None and is_around_one and run in tape.guesses.loops:
            yield DraftNote.at(each.loop, "tests", "this loop has at least one pass")


def _about_keys(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    """Nothing shows that `name` in `losses[name]` is ever `"total"`."""
    guards = tape.guards
    for site, options in tape.guesses.picks:
        failing = {key: guard for key, guard in options.items() if guards.meet(hazard.guard, guard)}
        needed = guards.any_of(failing.values())
        is_a_guess = len(failing) < len(options) and guards.implies(hazard.guard, needed)
        if is_a_guess and not fails_either_way(hazard, tape, needed):
            message = f"the key of {wording.code(site.node)} is {' or '.join(map(repr, failing))}"
            yield DraftNote.at(site, "tests", message, is_weak=True)


def _note(answer: _Answer, earlier: list[_Answer], tape: Tape) -> DraftNote:
    site = answer.site
    message = f"{wording.code(site.node)} can be {str(answer.value).lower()}"
    if any(other.site.node is site.node and other.value != answer.value for other in earlier):
        return DraftNote.at(site, "tests", f"{message} another time", is_weak=_is_about_values(site, tape))
    if rival := next((other for other in earlier if _may_be_related(answer, other, tape)), None):
        return DraftNote.at(site, "tests", f"{message} although {rival}", is_weak=True)
    return DraftNote.at(site, "tests", f"{message} in the same run" if earlier else message)


def _is_about_values(test: Site, tape: Tape) -> bool:
    """A counter changes, and so does `allclose(new, old)`. Nothing shows that `table[0] == 0` gives both answers."""
    match test.node:
        case ir.Compare(comparators=(ir.Const(),)):
            return any(op.site.node is test.node for op in tape.ops)
    return False


def _deciding_answers(hazard: Hazard, tape: Tape) -> list[_Answer]:
    """Tests that all the events stand under decide only whether the code runs. A changed flag has a note already.

    A test that the events depend on and do not stand under has chosen their tensors.
    """
    guards = tape.guards
    needed = hazard.guard
    ops = (hazard.op, *(event.op for event in (hazard.save, hazard.write) if event))
    events = [event.guard for event in (*ops, hazard.earlier_backward, hazard.backward, hazard.read) if event]
    flags = [guards.variables(default) for default in tape.defaults if not guards.meet(needed, default)]
    open_variables = guards.variables(needed).difference(tape.doubts)
    granted = ALWAYS
    either_way = [
        _Answer(test.site, value, guard)
        for test in (tape.guesses.tests if open_variables else ())
        if not open_variables.isdisjoint(guards.variables(test.guard)) and not _only_validates(test.site.statement)
        for value, guard in ((True, test.guard), (False, guards.negate(test.guard)))
    ]
    chain = [site for op in filter(None, (*ops, hazard.backward)) for site in wording.chain(op.site)]
    functions = {site.function for site in chain}
    statements = {site.statement for site in chain}
    chosen: list[_Answer] = []
    for answer in either_way:
        if guards.implies(needed, answer.guard) and not guards.implies(granted, answer.guard):
            granted = guards.both(granted, answer.guard)
            is_flag = any(flag <= guards.variables(answer.guard) for flag in flags)
            is_remote = all(it.site.function not in functions for it in either_way if it.guard == answer.guard)
            if not is_flag and (is_remote or not all(guards.implies(event, answer.guard) for event in events)):
                chosen = [*(other for other in chosen if not guards.implies(answer.guard, other.guard)), answer]
    if not guards.implies(granted, needed) and not all(guards.implies(event, needed) for event in events):
        # Several ways lead to the hazard, and any one will do.
        harmless = guards.without(granted, needed)
        enough = (it for it in either_way if guards.meet(granted, it.guard) and not guards.meet(harmless, it.guard))
        chosen += islice(enough, 1)
    chosen = [answer for answer in chosen if not fails_either_way(hazard, tape, answer.guard)]
    return [_nearest(answer, either_way, statements) for answer in chosen]


def _only_validates(statement: ir.Node) -> bool:
    """`if size < 0: raise ValueError`. A body of `pass` is empty in the IR."""
    match statement:
        case ir.If(body=(*_, ir.Raise()), orelse=()):
            return True
    return False


def _nearest(answer: _Answer, others: list[_Answer], statements: set[ir.Node]) -> _Answer:
    """Of the places that ask the same question, the one that an event stands under."""
    alike = {other.site.statement: other for other in others if other.guard == answer.guard}
    return next((other for holder, other in alike.items() if not statements.isdisjoint(walk(holder))), answer)


def _may_be_related(first: _Answer, second: _Answer, tape: Tape) -> bool:
    """Whether two tests read one variable, and the analysis knows of no tie between them."""
    if isinstance(first.site.statement, ir.While) or isinstance(second.site.statement, ir.While):
        return False  # it says only that the loop goes on
    if first.site.node is second.site.node or tape.guards.variables(first.guard) & tape.guards.variables(second.guard):
        return False
    types = [answer for answer in (first, second) if _asks_for_a_type(answer.site.node)]
    if len(types) == 1 or (types and not second.value):  # a chain of cases comes to a later type
        return False
    read = [set(_variables(answer.site.node)) for answer in (first, second)]
    if read[0] - read[1] and read[1] - read[0] and all(type(it.site.node) is ir.Compare for it in (first, second)):
        return False  # `len(a) < size` and `len(b) < size`
    shared = read[0] & read[1]
    return any("." in name or first.site.function is second.site.function for name in shared)


def _asks_for_a_type(node: ir.Node) -> bool:
    return isinstance(node, ir.Call) and dotted_name(node) == "isinstance"


def _variables(node: ir.Node) -> Iterator[str]:
    """`a.b` for `a.b`, for `a.b.method()` and for `isinstance(a.b, list)`."""
    if isinstance(node, (ir.Name, ir.Attribute)) and not (name := dotted_name(node)).startswith("."):
        yield name
        return
    if isinstance(node, ir.Call) and _asks_for_a_type(node) and node.args:
        yield from _variables(node.args[0])
        return
    for part in children(node):
        if not (isinstance(node, ir.Call) and part is node.func):
            yield from _variables(part)
        elif isinstance(part, ir.Attribute):
            yield from _variables(part.value)
