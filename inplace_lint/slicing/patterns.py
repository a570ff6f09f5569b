"""Write a hazard's own events, in the order that they have on the tape, as a pattern."""

from __future__ import annotations

from bisect import bisect_left
from itertools import count

from msgspec.structs import replace

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.ops.schema import RESULT
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.made_up import MadeUpScribe, is_cast
from inplace_lint.slicing.runs import is_written_through, no_ops_before
from inplace_lint.slicing.scribe import NotShown
from inplace_lint.syntax import ir
from inplace_lint.tape import events
from inplace_lint.tape.events import Backward, FunctionCall, Op, Read, Tape, Write
from inplace_lint.witness import THE_SAVE, THE_WRITE, Argument, Expectation, Result, Sample, Step, Witness, operands

_UNSEEN = {
    events.UNKNOWN_MODULE: "a module's call",
    events.CUSTOM_FUNCTION: "the custom Function",
    events.GRADIENT: "a gradient",
}
_UPDATES = {events.LOAD_STATE: "load_state", events.SET_DATA: "set_data"}


def pattern_of(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    pattern = _Pattern(hazard, tape, is_silent=code in ("IPL301", "IPL302", "IPL303"))
    write = _real_write(hazard.write) if hazard.write else None
    saver = pattern.saver
    expects: Expectation = "difference" if pattern.is_silent else "write_error"
    if code == "IPL501" and saver:
        pattern.deprecated_call(saver)
        expects = "deprecation"
    elif write and hazard.function_call:
        pattern.write_in_function(write, hazard.function_call)
    elif write and hazard.read:
        pattern.use_after_write(write, hazard.read)
    elif saver and hazard.backward and (write or hazard.earlier_backward):
        pattern.broken_backward(saver, write, hazard.backward)
        expects = expects if write else "freed_error"
    elif hazard.save:
        pattern.save(hazard.save.op)
    elif write:
        pattern.forbidden_write(write)
    else:
        return None
    return Witness(pattern=tuple(pattern.steps), expects=expects, notes=tuple(dict.fromkeys(pattern.notes)))


def _real_write(write: Write) -> Write:
    """`x[i] *= y` multiplies a view in place. The assignment that follows stores that view where it already is."""
    writes = write.tensor.storage.writes
    place = bisect_left(writes, write.time, key=lambda each: each.time)
    earlier = writes[place - 1] if place and write.kind == "item" else write
    return earlier if earlier.kind == "augmented" and earlier.op.site.node is write.op.site.node else write


class _Pattern(MadeUpScribe):
    def __init__(self, hazard: Hazard, tape: Tape, is_silent: bool) -> None:
        super().__init__(hazard, tape)
        self.is_silent = is_silent

    def broken_backward(self, saver: Op, write: Write | None, backward: Backward) -> None:
        """A save, then a write or a first backward or both, and the backward that needs the save."""
        in_checkpoint = self.hazard.save is not None and self.hazard.save.unchecked == "checkpoint"
        if write is not None and self.run.must_hold(write.leaf):
            # Where the mode is in doubt, a write to a weight is taken to be legal, so that only the hazard shows.
            self.run.holds(self.tape.guards.negate(write.op.grad_mode))
        if in_checkpoint:
            self.add(Step("define"))
        loss = self._loss(self.save(saver))
        between: list[Write | Backward] = [it for it in (write, self.hazard.earlier_backward) if it is not None]
        for event in sorted(between, key=lambda event: event.time):
            if isinstance(event, Backward):
                self.backward(event, [loss])
            elif event.op is not saver:
                self.write(event)
        if in_checkpoint:
            later = self.add(Step("call", "torch.sin", (loss,), remark="a later save, up to which it is recomputed"))
            loss = self.call("checkpointed", self.add(Step("end", args=(later,))))
        self.backward(backward, [loss])
        if self.is_silent:
            self.add(Step("observe", "gradient"))

    def forbidden_write(self, write: Write) -> None:
        result = self.write(write)
        if write.tensor.protection == "expanded" and any(self.run.holds(edge.needs_grad) for edge in write.op.inputs):
            # Some writes to overlapping memory are accepted, and fail only in the backward.
            self.call("Tensor.backward", self._loss(result))

    def use_after_write(self, write: Write, read: Read) -> None:
        stale = self.tensor(read.tensor)
        self.write(write)
        use = Step("observe", "value", (stale,)) if self.is_silent else Step("call", "Tensor.sum", (stale,))
        self.add(replace(use, place=self.place(read.site), remark="the read"))

    def write_in_function(self, write: Write, call: FunctionCall) -> None:
        given = next((edge.tensor for edge in call.arguments if edge.tensor.storage is self.storage), None)
        if given is None:
            raise NotShown("the written tensor is not one of the Function's arguments")
        self.notes.append("a Function that makes the same write stands in for the custom Function")
        argument = self.sample(Sample("computed"))
        self.tensors[given] = self.first_handle = self.add(Step("define"))
        self.write(write)
        result = self.call("writing_function", self.add(Step("end")), call.phase, argument)
        if call.phase == "forward":
            self.add(Step("observe", "value", (argument,), remark="what the caller still holds"))
        else:
            remark = "a skip connection, which shares the incoming gradient"
            joined = self.add(Step("call", "torch.add", (result, argument), remark=remark))
            self.call("Tensor.backward", self._loss(joined))
            self.add(Step("observe", "gradient"))

    def deprecated_call(self, op: Op) -> None:
        """`x.add_(0.1, y)`, or `torch.addmm(0.5, x, 2, a, b)`."""
        node = op.site.node
        found = row(op.name)
        if not isinstance(node, ir.Call) or found is None or any(isinstance(each, ir.Starred) for each in node.args):
            raise NotShown("the call's positional arguments are not written out")
        is_method = op.name.startswith("Tensor.")
        first, *rest = (self.sample(Sample(), op, param) for param in found.tensors if param != "out")
        after_first = len(node.args) if is_method else len(node.args) - 1
        numbers = [0.5] * min(after_first - len(rest), 2)
        beta_leads = "beta" in found.defaults and not is_method
        args: list[Argument] = [*numbers[:1], first, *numbers[1:]] if beta_leads else [first, *numbers]
        self.add(Step("call", op.name, (*args, *rest), skipped_by_control=True, place=self.place(op.site)))

    def save(self, op: Op) -> Result:
        """Call the op that a backward needs, and give an output that has a gradient."""
        save = self.hazard.save
        saved_result = save if save is not None and save.slot.startswith(RESULT) else None
        if op.name in _UNSEEN:
            result = self._stand_in(op, self.tensor(save.tensor) if save and not saved_result else None)
        else:
            if (found := row(op.name)) is not None and found.layer is not None:
                self.layer(op, found)
                self.set_needs(edge for edge in op.inputs if edge.tensor in self.owners)
            result = self.op(op)
        constant = op.form.constant_outputs if op.form else ()
        number = int(saved_result.slot.removeprefix(RESULT) or 0) if saved_result else -1
        if saved_result and not any(edge.tensor.storage is self.storage for edge in op.inputs):
            self.tensors[saved_result.tensor] = self.first_handle = self.made_up_output(op, result, number)
        if number < 0 or number in constant:
            number = next(index for index in count() if index not in constant)
        return self.made_up_output(op, result, number)

    def _stand_in(self, op: Op, saved: Result | None) -> Result:
        args: tuple[Argument, ...] = (self.sample(Sample("leaf")), saved)
        if "use_reentrant" in op.args:
            self.notes.append("`sin` stands in for the checkpointed function")
            name = "checkpointed_sin"
            args = (*args, op.args["use_reentrant"] is not False)
        else:
            self.notes.append(f"a Function that saves the same tensor stands in for {_UNSEEN[op.name]}")
            name = "saving_function"
        return self.add(Step("call", name, args, place=self.place(op.site), remark=THE_SAVE))

    def write(self, write: Write) -> Result:
        """Gives the tensor that was written: in the control, a copy."""
        op = write.op
        target = self.tensor(write.tensor)
        if op.name == events.OPTIMIZER_STEP:
            optimizer = str(op.args.get("optimizer")).removeprefix("torch.optim.")
            if optimizer not in OPTIMIZERS:
                self.notes.append("SGD stands in for an optimizer that is not one of torch's, or is unknown")
            self.optimizer_step(op, optimizer if optimizer in OPTIMIZERS else "SGD", [target])
        elif op.name in _UPDATES:
            update = Step("call", _UPDATES[op.name], (target,), place=self.place(op.site), remark=THE_WRITE)
            self.add(replace(update, skipped_by_control=True))
        else:
            no_ops = [each for each in no_ops_before(write, self.tape) if is_written_through(each, write)]
            if no_ops and not is_cast(no_ops[-1]):
                target = self.tensors[write.tensor] = self.applied_to(no_ops[-1], target)
            return self.op(op, {"out": operands(target)} if write.kind == "out" else None)
        return target

    def _loss(self, output: Result) -> Result:
        name = "weighted_sum" if self.is_silent else "total"
        return self.add(Step("call", name, (output,), remark="stands for the rest of the forward pass"))
