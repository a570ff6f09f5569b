"""Settle on one run of a tape in which a hazard happens."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import dtypes
from inplace_lint.tape.conflicts import shared
from inplace_lint.tape.events import Op, Storage, Tape, Tensor, Write
from inplace_lint.tape.guards import Guard, Guards
from inplace_lint.tape.operands import ABSENT, Choice, Items, Operand, Symbol


class Run:
    """Each question that could go either way is answered yes, and from then on the run `has_rivals`."""

    def __init__(self, guard: Guard, guards: Guards) -> None:
        self._guard = guard
        self._guards = guards
        self.has_rivals = False

    def holds(self, guard: Guard) -> bool:
        narrowed = self._guards.both(self._guard, guard)
        if narrowed and narrowed != self._guard:
            self.has_rivals = True
            self._guard = narrowed
        return bool(narrowed)

    def must_hold(self, guard: Guard) -> bool:
        return not self.holds(self._guards.negate(guard))

    def chosen(self, value: Operand) -> Operand:
        """What a value is in this run."""
        if isinstance(value, Choice):
            return next((self.chosen(option) for guard, option in value.options if self.holds(guard)), ABSENT)
        return value.tensor if isinstance(value, Symbol) and value.tensor is not None else value

    def tensors_in(self, *values: Operand) -> Iterator[Tensor]:
        for value in map(self.chosen, values):
            if isinstance(value, Tensor):
                yield value
            elif isinstance(value, Symbol) and value.describes is not None:
                yield value.describes[0]
            elif isinstance(value, Items):
                yield from self.tensors_in(*value.items)


def no_ops_before(write: Write, tape: Tape) -> list[Op]:
    """The calls such as `y.contiguous()` that were taken to return the written tensor, and so have no handle."""
    return [op for op in _no_ops(tape)[0].get(write.tensor.storage, ()) if op.time < write.time]


def is_written_through(op: Op, write: Write) -> bool:
    """Whether a write is to a no-op's result, as in `z = y.contiguous(); z += 1`. Only the source shows that."""
    is_same_call = (op.site.caller, op.site.function) == (write.op.site.caller, write.op.site.function)
    if not is_same_call or op.inputs[0].tensor is not write.tensor:
        return False
    written = wording.written_node(write)
    while isinstance(written, ir.Subscript):
        written = written.value
    match op.site.statement, written:
        case ir.Assign(targets=(ir.Name(id=name),), value=value), ir.Name(id=used) if name == used:
            return value is op.site.node
    return written is not None and op.site.node in walk(written)


@shared
def _no_ops(tape: Tape) -> Iterator[dict[Storage, list[Op]]]:
    makers = {edge.tensor.made_by for op in tape.ops for edge in op.inputs}
    found: dict[Storage, list[Op]] = {}
    for op in tape.ops:
        is_no_op = op.form and not op.form.writes and (op.form.result == "same" or dtypes.is_conversion(op.name))
        if is_no_op and op.inputs and op not in makers:
            found.setdefault(op.inputs[0].tensor.storage, []).append(op)
    yield found
