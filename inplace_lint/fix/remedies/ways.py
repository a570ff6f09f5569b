"""Turn a way out that a rule worked out on the tape into edits. They rest on intent, so none is safe."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.fix.changes import Change, Enclose, Move, Rearrange, Remedy
from inplace_lint.fix.remedies import reordering
from inplace_lint.fix.remedies.source_index import last_name
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import spelling, with_method
from inplace_lint.rules.rule import Hazard, Way
from inplace_lint.syntax import ir

# The calls that take the keywords, and how many arguments can come before those.
_LEADING_ARGUMENTS = {"backward": 1, "manual_backward": 1, "grad": 3, "checkpoint": 99}


def first_that_fits(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    for way in hazard.ways:
        if way.sites and (changes := _EDITS[way.edit](index, way)):
            return Remedy(way.title, False, tuple(dict.fromkeys(changes)))
    return None


def _pass_keyword(index: TapeIndex, way: Way) -> list[Change]:
    site, name = way.sites[0], way.text.partition("=")[0]
    call = site.node
    if not isinstance(call, ir.Call) or len(call.args) > _LEADING_ARGUMENTS.get(last_name(call) or "", -1):
        return []
    replaced = (name, "retain_graph") if name == "create_graph" else (name,)
    old = [keyword for keyword in call.keywords if keyword.name in replaced]
    if any(keyword.name is None for keyword in call.keywords) or not all(isinstance(it.value, ir.Const) for it in old):
        return []
    return [Rearrange(site.path, call.at, tuple((keyword.value.at, None) for keyword in old), (way.text,))]


def _detach(index: TapeIndex, way: Way) -> list[Change]:
    return [with_method(index, site.path, site.node, "detach") for site in way.sites]


def _without_grad(index: TapeIndex, way: Way) -> list[Change]:
    """Neighbours share one block."""
    imports: list[Change] = []
    blocks: dict[ir.Node, Enclose] = {}  # by their last statement
    for site in sorted(way.sites, key=lambda each: each.statement.at):
        statement, torch = site.statement, spelling(index, site.path, "torch")
        block = reordering.block_of(index.source(site.path), statement)
        if torch is None or block is None or not isinstance(statement, (ir.Assign, ir.Declare, ir.Evaluate)):
            return []
        before = blocks.pop(block[block.index(statement) - 1], None)
        header = f"with {torch[0]}.no_grad():"
        blocks[statement] = Enclose(site.path, before.at if before else statement.at, statement.at, header)
        imports += torch[1]
    return [*imports, *blocks.values()]


def _drop(index: TapeIndex, way: Way) -> list[Change]:
    site = way.sites[0]
    block = reordering.block_of(index.source(site.path), site.statement) or ()
    is_call = isinstance(site.statement, ir.Evaluate) and site.statement.value is site.node
    return [Move(site.path, site.statement.at, taken=(site.statement.at,))] if is_call and len(block) > 1 else []


_EDITS: dict[str, Callable[[TapeIndex, Way], list[Change]]] = {
    "pass": _pass_keyword,
    "detach": _detach,
    "no_grad": _without_grad,
    "drop": _drop,
    "repeat": reordering.repeat,
    "move": reordering.postpone,
    "advance": reordering.advance,
}
