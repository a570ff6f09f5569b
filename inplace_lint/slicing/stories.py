"""Arrange a hazard's events as a witness and its control.

The events that a hazard carries choose the story. Their order, ops and arguments come from the tape, so a story
that did not happen there does not happen in the replay either.
"""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.ops.schema import RESULT
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.backwards import copy_backward
from inplace_lint.slicing.builder import NoWitness, WitnessBuilder
from inplace_lint.syntax import ir
from inplace_lint.tape import events
from inplace_lint.tape.events import FunctionCall, Op, Read, Save, Tape, Write
from inplace_lint.witness import Backward, Call, Checkpoint, Expectation, Function, Loss, Observe, Source, Witness

WRITES_A_COPY = "writes to a copy"
REST = "stands for the rest of the forward pass"


def tell(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    save, write, op = hazard.save, hazard.write, hazard.op
    tensor = save.tensor if save else write.tensor if write else None
    cut = WitnessBuilder(hazard, tape, tensor.storage if tensor else None)
    if code == "IPL502":
        raise NoWitness("a replay cannot show that nothing else uses the graph")
    if code == "IPL501" and op:
        return _deprecated_call(cut, op)
    if hazard.earlier_backward and hazard.backward and (op or save):
        return _second_backward(cut, hazard.earlier_backward, hazard.backward, carries=code == "IPL203")
    if write and hazard.function_call:
        return _write_in_function(cut, write, hazard.function_call)
    if write and hazard.read:
        return _use_after_write(cut, write, hazard.read, is_silent=code == "IPL302")
    if write and save and hazard.backward:
        return _overwritten_save(cut, save, write, hazard.backward, tape, is_silent=code == "IPL301")
    if save:
        cut.forward(save.op, save, "the save")
        return _witness(cut, "write_error", "makes the tensor outside inference_mode")
    if write:
        return _forbidden_write(cut, write)
    return None


def _witness(cut: WitnessBuilder, expects: Expectation, control: str) -> Witness:
    save = cut.hazard.save
    form = save.op.form if save else None
    needs_cudnn = bool(save and form and save.slot == RESULT and RESULT not in form.saves and _is_recurrent(save.op))
    return Witness(cut.finish(), expects, control, tuple(dict.fromkeys(cut.notes)), needs_cudnn)


def _is_recurrent(op: Op) -> bool:
    return op.name in ("torch.nn.GRU", "torch.nn.RNN", "torch.nn.LSTM")


def _loss(cut: WitnessBuilder, *terms: int, carried: int | None = None, remark: str = REST) -> int:
    step = Loss(cut.number(), terms, carried, remark=remark)
    cut.steps.append(step)
    return step.result


def _gradients(cut: WitnessBuilder) -> Observe:
    return Observe(gradients=tuple(step.result for step in cut.steps if isinstance(step, Source)))


def _overwritten_save(
    cut: WitnessBuilder, save: Save, write: Write, backward: events.Backward, tape: Tape, is_silent: bool
) -> Witness:
    written = write.op is save.op
    if not written and write.time < save.time:
        cut.write(write)
        written = True
    start = len(cut.steps)
    loss = _loss(cut, cut.forward(save.op, save, "the save", write if write.op is save.op else None))
    if not written and write.time < backward.time:
        cut.write(write)
        written = True
    if save.unchecked == "checkpoint":
        _checkpoint_from(cut, start, loss, write, tape)
    copy_backward(cut, backward, save.op, loss, "the backward")
    if not written:
        cut.write(write)
    if is_silent:
        cut.steps.append(_gradients(cut))
    return _witness(cut, "difference" if is_silent else "write_error", WRITES_A_COPY)


def _checkpoint_from(cut: WitnessBuilder, start: int, loss: int, write: Write, tape: Tape) -> None:
    """A checkpoint recomputes only up to its last save, so the write counts only if an op after it saves too."""
    later = (op for op in tape.ops if op.time > write.op.time and op.form is not None and not op.form.writes)
    saver = next((op for op in later if any(save.unchecked == "checkpoint" for save in op.saves)), None)
    if saver is not None:
        storage, cut.storage = cut.storage, None
        cut.forward(saver, None, "a later save, so that the recomputation reaches the write")
        cut.steps[-1] = replace(cut.steps[-1], place=None)
        cut.storage = storage
    sources = [step for step in cut.steps[start:] if isinstance(step, Source)]
    body = tuple(step for step in cut.steps[start:] if not isinstance(step, Source))
    cut.steps[start:] = [*sources, Checkpoint(body, (loss,))]


def _forbidden_write(cut: WitnessBuilder, write: Write) -> Witness:
    if write.tensor.protection == "expanded" and any(cut.holds(each.needs_grad) for each in write.op.inputs):
        # Some writes to overlapping memory are accepted, and fail only in the backward.
        result = cut.number()
        cut.write(write, result=result)
        cut.steps.append(Backward(_loss(cut, result), remark="the backward"))
    else:
        cut.write(write)
    return _witness(cut, "write_error", WRITES_A_COPY)


def _use_after_write(cut: WitnessBuilder, write: Write, read: Read, is_silent: bool) -> Witness:
    stale = cut.handle(read.tensor)
    place = cut.place(read.site, "read")
    if write.time < read.time:
        cut.write(write)
    if is_silent:
        cut.steps.append(Observe(values=(stale,), place=place, remark="the read"))
    else:
        cut.steps.append(Loss(cut.number(), (stale,), place=place, remark="the read"))
    return _witness(cut, "difference" if is_silent else "write_error", WRITES_A_COPY)


def _write_in_function(cut: WitnessBuilder, write: Write, call: FunctionCall) -> Witness:
    given = next((each.tensor for each in call.arguments if each.tensor.storage is write.tensor.storage), None)
    if given is None:
        raise NoWitness("the written tensor is not one of the Function's arguments")
    inner = cut.number()
    cut.bind(given, inner)
    cut.write(write, result=cut.number())
    sources = [step for step in cut.steps if isinstance(step, Source)]
    body = tuple(step for step in cut.steps if not isinstance(step, Source))
    cut.steps[:] = sources
    argument, result = cut.source("computed"), cut.number()
    cut.steps.append(Function(result, argument, phase=call.phase, inner=inner, body=body))
    cut.notes.append("a Function that makes the same write stands in for the custom Function")
    if call.phase == "forward":
        cut.steps.append(Observe(values=(argument,), remark="what the caller still holds"))
    else:
        loss = _loss(cut, result, argument, remark="a skip connection, which shares the incoming gradient")
        cut.steps += [Backward(loss), Observe(gradients=(argument,))]
    return _witness(cut, "difference", WRITES_A_COPY)


def _second_backward(cut: WitnessBuilder, first: events.Backward, second: events.Backward, carries: bool) -> Witness:
    save, write = cut.hazard.save, cut.hazard.write
    op = save.op if save else cut.hazard.op
    assert op is not None
    output = cut.forward(op, save, "the first pass" if carries else "the save")
    first_pass = cut.steps[-1]
    loss = _loss(cut, output)
    if first.time < second.time:
        copy_backward(cut, first, op, loss, "the first backward", omitted=not carries)
    if write is not None and write.time < second.time:
        cut.write(write, copied=False)
    if carries:
        if isinstance(first_pass, Call) and op.form is not None and op.form.result == "fresh":
            results = tuple((index, cut.number()) for index, number in first_pass.results if number == output)
            cut.steps.append(replace(first_pass, results=results, remark="the next pass"))
            fresh = results[0][1]
        else:
            fresh = cut.source("leaf")
        loss = _loss(cut, fresh, carried=loss, remark="the first pass's graph is carried into this loss")
    copy_backward(cut, second, op, loss, "the second backward")
    if write is not None and write.time >= second.time:
        cut.write(write, copied=False)
    control = "detaches what is carried into the next pass" if carries else "leaves out the first backward"
    return _witness(cut, "write_error" if write else "freed_error", control)


def _deprecated_call(cut: WitnessBuilder, op: Op) -> Witness:
    node = op.site.node
    if not isinstance(node, ir.Call) or any(isinstance(argument, ir.Starred) for argument in node.args):
        raise NoWitness("the call's positional arguments are not written out")
    positional = len(node.args) + op.name.startswith("Tensor.")
    cut.steps.append(Call(op.name, positional=positional, place=cut.place(op.site, "write")))
    return _witness(cut, "deprecation", "passes numbers by keyword")
