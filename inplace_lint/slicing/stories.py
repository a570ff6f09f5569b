"""Arrange a hazard's events as a witness and its control.

The events that a hazard carries choose the story. Their order, ops and arguments come from the tape, so a story
that did not happen there does not happen in the replay either.
"""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.ops import cuda
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.backwards import copy_backward
from inplace_lint.slicing.builder import NoWitness, WitnessBuilder
from inplace_lint.slicing.neighbours import other_saver
from inplace_lint.syntax import ir
from inplace_lint.tape import devices, events, graph
from inplace_lint.tape.events import FunctionCall, Op, Read, Save, Tape, Write
from inplace_lint.witness import Backward, Call, Checkpoint, Expectation, Function, Loss, Observe, Source, Witness

WRITES_A_COPY = "writes to a copy"
REST = "stands for the rest of the forward pass"


def arrange(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    save, write, op = hazard.save, hazard.write, hazard.op
    tensor = save.tensor if save else write.tensor if write else None
    builder = WitnessBuilder(hazard, tape, tensor.storage if tensor else None)
    if code == "IPL502":
        raise NoWitness("a replay cannot show that nothing else uses the graph")
    if code == "IPL501" and op:
        return _deprecated_call(builder, op)
    if hazard.earlier_backward and hazard.backward and (op or save):
        return _second_backward(builder, hazard.earlier_backward, hazard.backward, carries=code == "IPL203")
    if write and hazard.function_call:
        return _write_in_function(builder, write, hazard.function_call)
    if write and hazard.read:
        return _use_after_write(builder, write, hazard.read, is_silent=code == "IPL302")
    if write and save and hazard.backward:
        return _overwritten_save(builder, save, write, hazard.backward, tape, is_silent=code == "IPL301")
    if save:
        builder.forward(save.op, save, "the save")
        return _witness(builder, "write_error", "makes the tensor outside inference_mode")
    if write:
        return _forbidden_write(builder, write)
    return None


def _witness(builder: WitnessBuilder, expects: Expectation, control: str) -> Witness:
    save = builder.hazard.save
    needs_gpu = save is not None and devices.needs_gpu(builder.tape, save, builder.hazard.guard)
    doubt = "a GPU's kernel may save more" if save and save.op.name in cuda.FUSED_SAVES else ""
    notes = tuple(dict.fromkeys(builder.notes))
    return Witness(builder.finish(), expects, control, notes, _left_out(builder, expects), needs_gpu, doubt)


def _left_out(builder: WitnessBuilder, expects: Expectation) -> str:
    """What of the program could be the hazard even though the replay is quiet."""
    save, write, backward = builder.hazard.save, builder.hazard.write, builder.hazard.backward
    if save and save.unchecked == "checkpoint":
        return "it has only a part of the checkpointed segment, and none of its arguments"
    if save and write and backward and (other := other_saver(builder.tape, save, write, backward)):
        return f"it leaves out {wording.op_name(other)}, which may save the same tensor"
    if save is None and builder.hazard.earlier_backward and backward and builder.hazard.op:
        shared = graph.reached(builder.guards, builder.hazard.earlier_backward)
        keepers = (op for op in graph.reached(builder.guards, backward) if op.keeps and op in shared)
        if other := next((op for op in keepers if op.name != builder.hazard.op.name), None):
            return f"it leaves out {wording.op_name(other)}, which both backwards run too"
    return "it makes up the values that are written" * (expects == "difference" and builder.has_made_up_operands)


def _loss(builder: WitnessBuilder, *terms: int, carried: int | None = None, remark: str = REST) -> int:
    step = Loss(builder.number(), terms, carried, remark=remark)
    builder.steps.append(step)
    return step.result


def _gradients(builder: WitnessBuilder) -> Observe:
    return Observe(gradients=tuple(step.result for step in builder.steps if isinstance(step, Source)))


def _overwritten_save(
    builder: WitnessBuilder, save: Save, write: Write, backward: events.Backward, tape: Tape, is_silent: bool
) -> Witness:
    written = write.op is save.op
    if not written and write.time < save.time:
        builder.write(write)
        written = True
    start = len(builder.steps)
    loss = _loss(builder, builder.forward(save.op, save, "the save", write if write.op is save.op else None))
    if not written and write.time < backward.time:
        builder.write(write)
        written = True
    if save.unchecked == "checkpoint":
        _checkpoint_from(builder, start, loss, write, tape)
    observed = _gradients(builder)
    builder.passes(save.op, backward)
    copy_backward(builder, backward, save.op, loss, "the backward")
    if not written:
        builder.write(write)
    if is_silent:
        builder.steps.append(observed)
    return _witness(builder, "difference" if is_silent else "write_error", WRITES_A_COPY)


def _checkpoint_from(builder: WitnessBuilder, start: int, loss: int, write: Write, tape: Tape) -> None:
    """A checkpoint recomputes only up to its last save, so the write counts only if an op after it saves too."""
    later = (op for op in tape.ops if op.time > write.op.time and op.form is not None and not op.form.writes)
    saver = next((op for op in later if any(save.unchecked == "checkpoint" for save in op.saves)), None)
    if saver is not None:
        storage, builder.storage = builder.storage, None
        builder.forward(saver, None, "a later save, so that the recomputation reaches the write")
        builder.steps[-1] = replace(builder.steps[-1], place=None)
        builder.storage = storage
    sources = [step for step in builder.steps[start:] if isinstance(step, Source)]
    body = tuple(step for step in builder.steps[start:] if not isinstance(step, Source))
    builder.steps[start:] = [*sources, Checkpoint(body, (loss,))]


def _forbidden_write(builder: WitnessBuilder, write: Write) -> Witness:
    if write.tensor.protection == "expanded" and any(builder.holds(each.needs_grad) for each in write.op.inputs):
        # Some writes to overlapping memory are accepted, and fail only in the backward.
        result = builder.number()
        builder.write(write, result=result)
        builder.steps.append(Backward(_loss(builder, result), remark="the backward"))
    else:
        builder.write(write)
    return _witness(builder, "write_error", WRITES_A_COPY)


def _use_after_write(builder: WitnessBuilder, write: Write, read: Read, is_silent: bool) -> Witness:
    stale = builder.handle(read.tensor)
    place = builder.place(read.site, "read")
    if write.time < read.time:
        builder.write(write)
    if is_silent:
        builder.steps.append(Observe(values=(stale,), place=place, remark="the read"))
    else:
        builder.steps.append(Loss(builder.number(), (stale,), place=place, remark="the read"))
    return _witness(builder, "difference" if is_silent else "write_error", WRITES_A_COPY)


def _write_in_function(builder: WitnessBuilder, write: Write, call: FunctionCall) -> Witness:
    given = next((each.tensor for each in call.arguments if each.tensor.storage is write.tensor.storage), None)
    if given is None:
        raise NoWitness("the written tensor is not one of the Function's arguments")
    inner = builder.number()
    builder.bind(given, inner)
    builder.write(write, result=builder.number())
    sources = [step for step in builder.steps if isinstance(step, Source)]
    body = tuple(step for step in builder.steps if not isinstance(step, Source))
    builder.steps[:] = sources
    argument, result = builder.source("computed"), builder.number()
    builder.steps.append(Function(result, argument, phase=call.phase, inner=inner, body=body))
    builder.notes.append("a Function that makes the same write stands in for the custom Function")
    if call.phase == "forward":
        builder.steps.append(Observe(values=(argument,), remark="what the caller still holds"))
    else:
        loss = _loss(builder, result, argument, remark="a skip connection, which shares the incoming gradient")
        builder.steps += [Backward(loss), Observe(gradients=(argument,))]
    return _witness(builder, "difference", WRITES_A_COPY)


def _second_backward(
    builder: WitnessBuilder, first: events.Backward, second: events.Backward, carries: bool
) -> Witness:
    save, write = builder.hazard.save, builder.hazard.write
    op = save.op if save else builder.hazard.op
    assert op is not None
    output = builder.forward(op, save, "the first pass" if carries else "the save")
    first_pass = builder.steps[-1]
    loss = _loss(builder, output)
    if first.time < second.time:
        copy_backward(builder, first, op, loss, "the first backward", omitted=not carries)
    if write is not None and write.time < second.time:
        builder.write(write, copied=False)
    if carries:
        if isinstance(first_pass, Call) and op.form is not None and op.form.result == "fresh":
            results = tuple((index, builder.number()) for index, number in first_pass.results if number == output)
            builder.steps.append(replace(first_pass, results=results, remark="the next pass"))
            fresh = results[0][1]
        else:
            fresh = builder.source("leaf")
        loss = _loss(builder, fresh, carried=loss, remark="the first pass's graph is carried into this loss")
    builder.passes(op, second)
    copy_backward(builder, second, op, loss, "the second backward")
    if write is not None and write.time >= second.time:
        builder.write(write, copied=False)
    control = "detaches what is carried into the next pass" if carries else "leaves out the first backward"
    return _witness(builder, "write_error" if write else "freed_error", control)


def _deprecated_call(builder: WitnessBuilder, op: Op) -> Witness:
    node = op.site.node
    if not isinstance(node, ir.Call) or any(isinstance(argument, ir.Starred) for argument in node.args):
        raise NoWitness("the call's positional arguments are not written out")
    positional = len(node.args) + op.name.startswith("Tensor.")
    builder.steps.append(Call(op.name, positional=positional, place=builder.place(op.site, "write")))
    return _witness(builder, "deprecation", "passes numbers by keyword")
