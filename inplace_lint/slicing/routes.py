"""Find the ops that a gradient must pass for a save to matter. If torch stops it at one, the finding is false."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, cast

from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Input, Op, Tape

MAX_OPS_FOLLOWED = 48  # in each direction


class Passage(NamedTuple):
    """The gradient goes through `op` from its result number `output` to one of the `params`."""

    op: Op
    params: tuple[str, ...]
    output: int


class _Routes(NamedTuple):
    """For each op of a backward, the edges that use it, and the nearest op that all its routes to the loss pass."""

    users: dict[Op, list[tuple[Op | None, Input]]]
    bottleneck: dict[Op, Op | None]


def passages(tape: Tape, op: Op, backward: Backward) -> list[Passage]:
    """One for each kind of call between a backward and an op, and between the op and what needs a gradient."""
    found = (*islice(_to_loss(tape, op, backward), MAX_OPS_FOLLOWED), *islice(_to_leaf(op), MAX_OPS_FOLLOWED))
    kinds: dict[object, Passage] = {}
    for each in found:
        if (form := each.op.form) is not None and form.result == "fresh" and "out" not in each.op.args:
            kinds.setdefault((each.op.name, *form.when.items(), each.params, each.output), each)
    return list(kinds.values())


def _to_loss(tape: Tape, op: Op, backward: Backward) -> Iterator[Passage]:
    routes = _routes(tape, backward)
    while (following := routes.bottleneck.get(op)) is not None:
        is_direct = all(user is following for user, _ in routes.users[op])
        edges = [edge for _, edge in routes.users[op]] if is_direct else following.inputs
        outputs = {_output(edge) for _, edge in routes.users[following]}
        if len(outputs) == 1 and (output := outputs.pop()) is not None:
            yield Passage(following, _params(edges), output)
        op = following


def _to_leaf(op: Op) -> Iterator[Passage]:
    """Only as far as there is one route, since any of several makes the op need a gradient."""
    while len(edges := [edge for edge in op.inputs if edge.flows]) == 1 and (source := edges[0].source) is not None:
        if (output := _output(edges[0])) is not None:
            yield Passage(source, _params(source.inputs), output)
        op = source


def _params(edges: list[Input]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(edge.param for edge in edges if edge.flows))


def _output(edge: Input) -> int | None:
    """Which result of its source an input is, or is a view of."""
    if edge.source is None or edge.source.form is None or edge.source.form.outputs == 1:
        return 0
    return edge.tensor.output if edge.tensor.made_by is edge.source else None


def _routes(tape: Tape, backward: Backward) -> _Routes:
    """The graph's post-dominators. Guards are left out, which adds routes and so can only remove bottlenecks."""
    if (key := (_routes, backward)) not in tape.answers:
        routes = tape.answers[key] = _Routes({}, {})
        users: list[tuple[Op | None, Input]] = [(None, root) for root in backward.roots]
        ops = graph.reached(tape.guards, backward)
        users += [(op, edge) for op in ops for edge in op.inputs]
        for user, edge in users:
            if edge.flows and edge.source is not None:
                routes.users.setdefault(edge.source, []).append((user, edge))
        for op in ops:  # latest first, so an op's users are done
            first, *others = [user for user, _ in routes.users.get(op, ())] or [None]
            for other in others:
                first = _meeting(routes, first, other)
            routes.bottleneck[op] = first
    return cast(_Routes, tape.answers[key])


def _meeting(routes: _Routes, first: Op | None, second: Op | None) -> Op | None:
    while first is not second and first is not None and second is not None:
        first, second = sorted((first, second), key=lambda op: op.time)
        first = routes.bottleneck[first]
    return first if first is second else None
