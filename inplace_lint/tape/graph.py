"""Which ops a backward runs."""

from __future__ import annotations

import heapq

from inplace_lint.tape.events import UNKNOWN_CALL, UNKNOWN_MODULE, Backward, History, Input, Op, Storage, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard, Guards

_MAX_ROUTE_NODES = 64  # each branch between an op and the loss can double them


def reached(guards: Guards, backward: Backward) -> dict[Op, Guard]:
    """The ops that a backward runs, latest first, each with the guard under which it does."""
    if backward.reached is None:
        found = _upstream(guards, backward)
        backward.reached = found if backward.targets is None else _leading_to(guards, found, backward.targets)
        if not backward.reached and backward.targets and not backward.allows_unused:
            backward.reached = _leading_to(guards, found, _hidden_links(found))
    return backward.reached


def leaves_reached(guards: Guards, backward: Backward) -> dict[History, Guard]:
    """The leaves whose gradients a backward computes."""
    if backward.leaves is not None:
        return backward.leaves
    wanted = None if backward.targets is None else {target.tensor.history for target in backward.targets}
    found: dict[History, Guard] = {}
    edges = [(backward.guard, root) for root in backward.roots]
    edges += [(guard, edge) for op, guard in reached(guards, backward).items() for edge in op.inputs]
    for guard, edge in edges:
        history = edge.tensor.history
        if edge.flows and history.leaf and (wanted is None or history in wanted):
            wider = guards.either(found.get(history, NEVER), guards.both(guard, edge.flows))
            found[history] = guards.abridged(wider, _MAX_ROUTE_NODES)
    backward.leaves = found
    return found


def results_taken(guards: Guards, backward: Backward, op: Op) -> set[Storage]:
    """The results of an op through which a backward comes to it."""
    edges = backward.roots + [edge for later in reached(guards, backward) for edge in later.inputs]
    return {edge.tensor.storage for edge in edges if edge.source is op}


def guessed_aliases(first: Tensor, second: Tensor | None = None) -> list[Op]:
    """The ops whose `guess` must hold for two tensors to share a storage, or for one to be a view of its base."""
    ops: set[Op] = set()
    for tensor in (first, second):
        while tensor is not None:
            if tensor.base is not None and tensor.made_by is not None and tensor.made_by.guess:
                ops ^= {tensor.made_by}
            tensor = tensor.base
    return sorted(ops, key=lambda op: op.time)


def _upstream(guards: Guards, backward: Backward) -> dict[Op, Guard]:
    """A route holds only the choices on the way to an op. That the ops on it are tracked follows from the last."""
    routes: dict[Op, Guard] = {}
    pending: list[tuple[int, Op]] = []  # times are unique, so ops are never compared

    def small(guard: Guard) -> Guard:
        return guards.abridged(guard, _MAX_ROUTE_NODES)

    def follow(edges: list[Input], route: Guard, *, is_plain: bool) -> None:
        for edge in edges:
            source = edge.source
            if source is None or not edge.flows:
                continue
            adds_only_a_choice = is_plain and edge.needs_grad == source.tracked and _is_plain(source)
            if onward := guards.both(route, small(edge.guard if adds_only_a_choice else edge.flows)):
                if source not in routes:
                    heapq.heappush(pending, (-source.time, source))
                routes[source] = small(guards.either(routes.get(source, NEVER), small(onward)))

    follow(backward.roots, ALWAYS, is_plain=False)
    found: dict[Op, Guard] = {}
    while pending:
        op = heapq.heappop(pending)[1]
        route = routes[op]
        reach = guards.both(route, backward.guard)
        if reach := guards.both(reach, small(op.tracked)) if _is_plain(op) else reach:
            found[op] = reach
            follow(op.inputs, route, is_plain=_is_plain(op) and op.grad_mode == ALWAYS)
    return found


def _is_plain(op: Op) -> bool:
    """Whether gradients pass an op exactly when it is tracked. One that writes also links the paths that skip it."""
    if op.form is None:
        return op.name in (UNKNOWN_CALL, UNKNOWN_MODULE)
    return not op.form.writes and op.args.get("out") is None


def _hidden_links(found: dict[Op, Guard]) -> list[Input]:
    """Torch rejects targets that the result does not depend on, so the last unknown code must have used them."""
    unknown = (op for op in found if op.name == UNKNOWN_MODULE)
    last = next(unknown, None)
    return [
        edge for op in found for edge in op.inputs if last and edge.source and edge.source.site.node is last.site.node
    ]


def _leading_to(guards: Guards, found: dict[Op, Guard], targets: list[Input]) -> dict[Op, Guard]:
    """With `inputs=`, torch runs only the ops that lie on a path to one of them."""
    wanted: dict[tuple[History, Op | None], Guard] = {}
    for target in targets:
        key = (target.tensor.history, target.source)
        wanted[key] = guards.either(wanted.get(key, NEVER), target.guard)
    leads: dict[Op | None, Guard] = {}
    for op in reversed(found):
        guard = NEVER
        for edge in op.inputs:
            onward = guards.either(wanted.get((edge.tensor.history, edge.source), NEVER), leads.get(edge.source, NEVER))
            guard = guards.either(guard, guards.both(edge.flows, onward))
        leads[op] = guard
    return {op: path for op, guard in found.items() if (path := guards.both(guard, leads[op]))}
