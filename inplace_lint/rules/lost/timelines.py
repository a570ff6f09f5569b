"""What happens to each weight's gradient, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from inplace_lint.rules.queries import remembered, upstream
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import passes, shared
from inplace_lint.tape.events import Backward, History, Input, Site, Tape, Tensor
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.training import Action, ActionKind


class Entry(NamedTuple):
    kind: ActionKind | Literal["backward"]
    event: Action | Backward
    guard: Guard


class Timeline(Struct, eq=False):
    """Weights to whose gradients the same things happen. What may happen to any weight is a "use"."""

    weights: list[Tensor]
    entries: list[Entry]

    def events(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind in kinds]


def is_in_full_view(tape: Tape, *, with_all_layers: bool = False) -> bool:
    """Whether there is a backward, and nothing that could bear on it or on the updates was cut short."""
    gaps = (gap for gap in tape.gaps if gap.skipped == "anything" or (with_all_layers and gap.skipped == "layers"))
    return bool(tape.backwards) and not any(gap.touched or gap.time >= tape.backwards[0].time for gap in gaps)


def real_backwards(tape: Tape) -> list[Backward]:
    """Those that fill `.grad`."""
    return [backward for backward in tape.backwards if backward.api == "backward" and not backward.assumed]


@shared
def timelines(tape: Tape) -> Iterator[Timeline]:
    backwards = real_backwards(tape)
    if not backwards:
        return
    tensors = {edge.tensor.history: edge.tensor for op in tape.ops for edge in op.inputs if _was_a_leaf(edge)}
    tensors.update((root.tensor.history, root.tensor) for backward in backwards for root in backward.roots)
    entries: dict[History, dict[Action | Backward, Guard]] = defaultdict(dict)
    for backward in backwards:
        for leaf, guard in graph.leaves_reached(tape.guards, backward).items():
            entries[leaf][backward] = guard
    for action in tape.training.actions:
        tape.budget.spend(len(action.weights or ()) // 16)
        for _, weight in action.weights or ():
            tensors[weight.history] = weight
            entries[weight.history][action] = action.guard
    anywhere = [Entry("use", it, it.guard) for it in tape.training.actions if it.weights is None]
    found: dict[object, Timeline] = {}
    for leaf, events in entries.items():
        if (key := tuple(events.items())) not in found:
            own = [Entry(it.kind if isinstance(it, Action) else "backward", it, guard) for it, guard in key]
            found[key] = Timeline([], sorted(own + anywhere, key=lambda entry: entry.event.time))
        found[key].weights.append(tensors[leaf])
    yield from found.values()


def _was_a_leaf(edge: Input) -> bool:
    return edge.source is None or bool(edge.tensor.history.leaf)


@remembered
def by_weight(tape: Tape) -> dict[History, Timeline]:
    return {it.history: line for line in timelines(tape) for it in line.weights}


def fate(tape: Tape, line: Timeline, backward: Backward) -> Literal["step", "use", "zero"] | None:
    """What becomes of a gradient that a backward leaves, or None if the tape ends first."""
    is_used = False
    for entry in line.events("step", "zero", "use"):
        if entry.event.time > backward.time and tape.guards.meet(entry.guard, backward.guard):
            if entry.kind == "step":
                return "step"
            if entry.kind == "zero" and tape.guards.implies(backward.guard, entry.guard):
                return "use" if is_used else "zero"
            is_used |= entry.kind == "use"
    return "use" if is_used else None


def origins(tape: Tape, edges: Iterable[Input]) -> dict[History, Tensor]:
    """The leaves and arguments that some tensors were computed from, in the graph."""
    every = list(upstream(edges))
    tape.budget.spend(len({edge.source for edge in every}) // 4)
    return {edge.tensor.history: edge.tensor for edge in every if edge.source is None}


def loop_between(earlier: Site, later: Site) -> Site | None:
    """The innermost loop of the program's own that went on to another pass between two events."""
    then, now = passes(earlier), passes(later)
    moved = (run for run in then if run in now and then[run].index < now[run].index)
    return next((then[run].loop for run in moved), None)


def loop_of(site: Site) -> Site | None:
    return None if site.loop_pass is None else site.loop_pass.loop


def is_inside(site: Site, loop: Site) -> bool:
    return any(each.loop is not None and each.loop.node is loop.node for each in passes(site).values())
