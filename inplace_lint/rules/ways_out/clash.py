"""A backward, the ops that it cannot run any more, and what the program means each backward to train."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from inplace_lint.rules.queries import given_by, weights_of
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import Backward, History, Op, Site, Tape, Write
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.training import Action


def clash_of(tape: Tape, hazard: Hazard) -> Clash:
    op = hazard.save.op if hazard.save else hazard.op
    assert op is not None and hazard.backward is not None
    return Clash(tape, op, hazard.backward, hazard.guard)


class Clash:
    """The `broken` ops saved what `writes` changed, or what the backwards `freers` freed. `op` is one of them."""

    def __init__(self, tape: Tape, op: Op, backward: Backward, guard: Guard) -> None:
        self.tape = tape
        self.op = op
        self.backward = backward
        self.guard = guard
        self.ops = self.reached(backward)
        self.broken = {op}
        self.freers: list[Backward] = []
        writes: dict[Op, Write] = {}
        for save in (save for each in self.ops for save in each.saves if self.holds(save.guard)):
            later = save.tensor.storage.writes
            first = bisect_right(later, save.time, key=_time)
            last = bisect_right(later, backward.time, key=_time)
            for write in later[first:last]:
                is_update = write.kind in ("step", "state") or write.tensor.storage.role != "value"
                if is_update and self.holds(write.guard):
                    writes.setdefault(write.op, write)
                    self.broken.add(save.op)
        self.writes = sorted(writes.values(), key=_time)
        for earlier in self.backwards(op.time, backward.time):
            if self.holds(tape.guards.without(earlier.guard, earlier.retains)):
                theirs = graph.reached(tape.guards, earlier)
                if shared := [each for each in self.ops if each.keeps and each in theirs]:
                    self.freers.append(earlier)
                    self.broken.update(shared)

    def holds(self, guard: Guard) -> bool:
        return self.tape.guards.meet(guard, self.guard)

    def reached(self, backward: Backward) -> list[Op]:
        """In the order in which they ran."""
        return [op for op, guard in graph.reached(self.tape.guards, backward).items() if self.holds(guard)][::-1]

    def backwards(self, start: int, end: float = float("inf")) -> Iterator[Backward]:
        """Those that run between two times."""
        every = self.tape.backwards
        places = range(bisect_right(every, start, key=_time), bisect_left(every, end, key=_time))
        return (every[place] for place in places if self.holds(every[place].guard))

    def ops_from(self, start: int) -> Iterator[Op]:
        every = self.tape.ops
        places = range(bisect_left(every, start, key=_time), len(every))
        return (every[place] for place in places if self.holds(every[place].guard))

    def actions(self, start: int, end: float = float("inf")) -> Iterator[Action]:
        actions = self.tape.training.actions
        for place in range(bisect_right(actions, start, key=_time), bisect_right(actions, end, key=_time)):
            if self.holds(actions[place].guard):
                yield actions[place]

    @cached_property
    def last_event(self) -> Op | Backward:
        """The step or backward after which nothing more breaks."""
        events: list[Op | Backward] = [*(write.op for write in self.writes), *self.freers]
        return max(events, key=_time, default=self.backward)

    @cached_property
    def stale(self) -> list[Op]:
        """The broken ops, and those that were built on them by then."""
        return [op for op in self.built_on(self.broken) if op.time < self.last_event.time]

    @cached_property
    def loop(self) -> Site | None:
        """The loop that repeats the backward, if the broken op ran once before it."""
        then, before = passes(self.op.site), passes(self.last_event.site)
        for run, now in passes(self.backward.site).items():
            if run not in then and run in before and before[run].index < now.index and now.loop is not None:
                return now.loop
        return None

    def built_on(self, ops: Iterable[Op], among: list[Op] | None = None) -> list[Op]:
        found = set(ops)
        for op in among or self.ops:
            if any(edge.flows and edge.source in found for edge in op.inputs):
                found.add(op)
        return sorted(found, key=_time)

    def steps_for(self, backward: Backward) -> list[Action]:
        """The first steps that follow a backward, as far as the backward after them."""
        steps = (action for action in self.actions(backward.time) if action.kind == "step")
        if (first := next(steps, None)) is None:
            return []
        end = next((later.time for later in self.backwards(first.time)), float("inf"))
        return [action for action in self.actions(backward.time, end) if action.kind == "step"]

    def trained_by(self, backward: Backward) -> set[History] | None:
        """The weights that a backward is for, or None if the tape does not tell."""
        if backward.targets is not None:
            return given_by(backward)
        steps = self.steps_for(backward)
        if backward.assumed or not steps or any(step.weights is None for step in steps):
            return None
        return {history for step in steps for history in weights_of(step)}

    def kept_for_later(self, backward: Backward, weights: set[History]) -> bool:
        """Whether something uses what a backward gives some weights, before their gradients are cleared."""
        left = set(weights)
        for action in self.actions(backward.time):
            if action.kind == "zero":
                left -= weights_of(action)
            elif left and (action.weights is None or not left.isdisjoint(weights_of(action))):
                return True
        return False

    def earlier_steps(self, last: Op) -> list[Site]:
        """The other lines whose steps broke the backward before one did."""
        steps = (write.op.site for write in self.writes if write.kind == "step" and write.time < last.time)
        return list({site.node: site for site in steps if site.node is not last.site.node}.values())


def _time(event: Op | Backward | Write | Action) -> int:
    return event.time
