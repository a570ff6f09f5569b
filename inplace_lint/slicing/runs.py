"""Choose one run of a tape in which a hazard happens, and the events of it that the hazard can depend on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape import dtypes
from inplace_lint.tape.conflicts import shared
from inplace_lint.tape.events import DATA, OPTIMIZER_STEP, Backward, Op, Storage, Tape, Tensor, Write
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.guesses import LibraryCall
from inplace_lint.tape.operands import Choice, Items, Symbol, Value

MAX_EVENTS = 160

Event: TypeAlias = Op | LibraryCall | Backward


class NotShown(Exception):
    """The source does not show all of the run, or the run is too large to replay."""


def time_of(event: Event) -> int:
    return event.start if isinstance(event, LibraryCall) else event.time


@shared
def _without_handles(tape: Tape) -> Iterator[dict[Storage, list[Op]]]:
    """Each storage's casts and the like that have no handle, since they were taken to return their argument."""
    makers = {edge.tensor.made_by for op in tape.ops for edge in op.inputs}
    found: dict[Storage, list[Op]] = {}
    for op in tape.ops:
        is_no_op = op.form and not op.form.writes and (op.form.result == "same" or dtypes.is_conversion(op.name))
        if is_no_op and op.inputs and op not in makers:
            found.setdefault(op.inputs[0].tensor.storage, []).append(op)
    yield found


def _handing_back(write: Write, tape: Tape) -> list[Op]:
    return [op for op in _without_handles(tape)[0].get(write.tensor.storage, ()) if op.time < write.time]


class Run:
    """`has_rivals` once a question has had to settle on one of several runs."""

    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        self._hazard, self._tape, self._guard = hazard, tape, hazard.guard
        self.has_rivals = False
        self.handing_back = _handing_back(hazard.write, tape) if hazard.write else []

    def holds(self, guard: Guard) -> bool:
        narrowed = self._tape.guards.both(self._guard, guard)
        self.has_rivals |= bool(narrowed) and narrowed != self._guard
        self._guard = narrowed or self._guard
        return bool(narrowed)

    def chosen(self, value: Value) -> Value:
        """What a value is in this run."""
        if isinstance(value, Choice):
            for guard, option in value.options:
                if self.holds(guard):
                    return self.chosen(option)
            raise NotShown
        return value.tensor if isinstance(value, Symbol) and value.tensor is not None else value

    def tensors_in(self, value: Value) -> Iterator[Tensor]:
        value = self.chosen(value)
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, Symbol) and value.describes is not None:
            yield value.describes[0]
        elif isinstance(value, Items):
            for item in value.items:
                yield from self.tensors_in(item)

    def events(self) -> list[Event]:
        """All backwards and all runs of the write, since a finding stands for each, and whatever leads to them."""
        hazard, tape = self._hazard, self._tape
        found: dict[Event, None] = {}
        storages: set[Storage] = set()
        pending: list[Event | None] = [*tape.backwards, hazard.op, hazard.read.op if hazard.read else None]
        pending += self.handing_back
        pending += (event.op for event in (hazard.save, hazard.write) if event)
        pending += (write.op for write in tape.writes if self.is_the_write(write.op))
        while pending:
            event = pending.pop()
            event = tape.guesses.call_around(event) or event if isinstance(event, Op) else event
            if event is None or event in found or not self.holds(event.guard):
                continue
            found[event] = None
            if len(found) > MAX_EVENTS:
                raise NotShown
            for tensor in self._operands(event, pending):
                pending.append(tensor.made_by)
                if tensor.storage not in storages:
                    storages.add(tensor.storage)
                    pending += (write.op for write in tensor.storage.writes)
        return sorted(found, key=time_of)

    def is_the_write(self, op: Op) -> bool:
        write = self._hazard.write
        return write is not None and op.site.node is write.op.site.node and op.layer_site is write.op.layer_site

    def _operands(self, event: Event, needed: list[Event | None]) -> list[Tensor]:
        """An event's tensors. The other events that it needs are added to `needed`."""
        if isinstance(event, LibraryCall):
            if event.receiver is not None:
                calls = self._tape.guesses.library_calls
                needed += (call for call in calls if call.receiver is event.receiver and call.start < event.start)
            return list(self.tensors_in(Items((*event.args, *event.keywords.values()))))
        if isinstance(event, Backward):
            edges = [edge for edge in (*event.roots, *(event.targets or ())) if self.holds(edge.guard)]
            needed += (edge.source for edge in edges)
            return [edge.tensor for edge in edges]
        is_known = event.name in (DATA, OPTIMIZER_STEP) or row(event.name) is not None
        if not is_known or any(save.unchecked for save in event.saves):
            raise NotShown
        needed += (edge.source for edge in event.inputs if edge.flows)
        return list(self.tensors_in(Items(tuple(event.args.values()))))
