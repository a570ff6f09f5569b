"""Where events stand in the function that leads to them all, and what that function calls their results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from inplace_lint.rules import wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, walk
from inplace_lint.tape.events import Backward, Op, Site, Tape

MAX_NAMES = 4


def side_by_side(*sites: Site) -> list[Site]:
    """Each site, or the call that leads to it, in the innermost function that holds them all."""
    chains = [wording.chain(site) for site in sites]
    depth = 0
    while all(len(chain) > depth + 1 and chain[depth] is chains[0][depth] for chain in chains):
        depth += 1
    return [chain[depth] for chain in chains]


@remembered
def ops_by_node(tape: Tape) -> dict[ir.Node, list[Op]]:
    return grouped((op.site.node, op) for op in tape.ops)


def statements(sites: Iterable[Site]) -> tuple[Site, ...]:
    """One site for each statement."""
    return tuple({site.statement: site for site in sites}.values())


def stands_in(site: Site, statements: Sequence[Site]) -> bool:
    """Whether something happens during one of the statements."""
    return any(
        (part.statement, part.caller) == (it.statement, it.caller) for part in wording.chain(site) for it in statements
    )


def targets(statement: ir.Node) -> list[ir.Node]:
    """The variables and attributes that a statement assigns."""
    if isinstance(statement, (ir.AugAssign, ir.Declare)):
        found: Sequence[ir.Node] = (statement.target,)
    else:
        found = statement.targets if isinstance(statement, ir.Assign) else ()
    parts = (part for target in found for part in (target.items if isinstance(target, ir.Collection) else (target,)))
    return [part for part in parts if isinstance(part, (ir.Name, ir.Attribute)) and dotted_name(part) != "_"]


def mentions(statement: ir.Node, name: str) -> list[ir.Node]:
    """Where a statement reads a variable or an attribute."""
    own = targets(statement)
    nodes = walk(statement.iterable if isinstance(statement, ir.For) else statement)
    return [it for it in nodes if isinstance(it, (ir.Name, ir.Attribute)) and dotted_name(it) == name and it not in own]


def values(made: Sequence[Site], users: Sequence[Site], ops: Iterable[Op]) -> str:
    """Words for what some statements compute. Of several targets, those that hold `ops` or that `users` read."""
    bound = {binding.target for op in ops for binding in op.bindings or ()}
    names: list[str] = []
    for site in made:
        own = targets(site.statement)
        read = [it for it in own if any(mentions(user.statement, dotted_name(it)) for user in (*made, *users))]
        names += filter(None, map(wording.whole, [it for it in own if it in bound] or read or own or [site.node]))
    names = list(dict.fromkeys(names))
    if len(names) > MAX_NAMES:
        return f"everything from {names[0]} to {names[-1]}"
    return wording.listed(names) or "the forward pass"


def loss(backward: Backward, here: Site) -> str:
    """A helper calls every loss `loss`, so prefer the name that its caller has for it."""
    parts = wording.own_part(backward.site, here)
    name = wording.root_name(backward)
    for call, inner in reversed(list(pairwise(parts))):
        params = [param.name for param in inner.function.params if param.name != "self"] if inner.function else []
        given = dict(zip(params, call.node.args, strict=False)) if isinstance(call.node, ir.Call) else {}
        if name.strip("`") not in given:
            break
        name = wording.whole(given[name.strip("`")]) or name
    return name
