"""What it rests on that a write reaches the saved values, and that a kept tensor is still there."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.engine.drafts import DraftNote
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import devices, graph
from inplace_lint.tape.events import SET_DATA, Backward, Save, Tape, Write


def notes(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    save = hazard.save
    write = hazard.write
    backward = hazard.backward
    if write is not None:
        other = save or hazard.read
        for op in graph.guessed_aliases(write.tensor, other.tensor if other else None):
            # `view` is a guess only where it stands for an einops pattern, whose batch must then have one element.
            yield DraftNote.at(op.site, "layout", op.guess, is_weak=op.name == "Tensor.view")
    if save and devices.needs_gpu(tape, save, hazard.guard):
        message = f"{wording.op_name(save.op)} runs on CUDA, since the CPU's kernel does not save this tensor"
        yield DraftNote.at(save.op.site, "device", message, is_weak=not devices.may_reach_gpu(tape, save.op))
    if save and write and backward and hazard.is_silent:
        yield from _about_values(save, write, backward)
    if write is not None and hazard.function_call is not None:
        message = "something else still needs the values that this write replaces"
        yield DraftNote.at(write.op.site, "values", message)
    if hazard.earlier_backward and backward and isinstance(hazard.site.node, (ir.Assign, ir.AugAssign, ir.Declare)):
        yield from _about_escapes(hazard, tape, hazard.earlier_backward, backward)
    saver = save.op if save else hazard.op
    if saver and backward and (call := tape.guesses.call_around(saver)):
        yield DraftNote.at(call.site, "unknown code", f"`{call.title}` saves what inplace-lint's model of it saves")


def _about_values(save: Save, write: Write, backward: Backward) -> Iterator[DraftNote]:
    """Where torch checks no version, only the values count."""
    saver = wording.op_name(save.op)
    between = [other for other in write.tensor.storage.writes if save.time < other.time < backward.time]
    last = between[-1].op if between else write.op
    if last.name in ("Tensor.copy_", SET_DATA) and any(other.op.site.node is not last.site.node for other in between):
        message = f"this write does not put back the values that {saver} saved"
        yield DraftNote.at(last.site, "values", message, is_weak=True)


def _about_escapes(hazard: Hazard, tape: Tape, earlier: Backward, backward: Backward) -> Iterator[DraftNote]:
    """Unknown code can reset the attribute that carries a graph, if it has its owner or a function that sets it."""
    statement = hazard.site.node
    targets = statement.targets if isinstance(statement, ir.Assign) else (getattr(statement, "target", statement),)
    names = [node.attr for target in targets for node in walk(target) if isinstance(node, ir.Attribute)]
    start = hazard.op.time if hazard.op else earlier.time
    for escape in tape.guesses.escapes:
        name = next((name for name in names if name in escape.attributes), None)
        node = escape.site.node
        if name is None or escape.time > backward.time or not isinstance(node, ir.Call):
            continue
        if escape.callback:
            message = f"{wording.code(node.func)} does not have `{escape.callback}` reset `{name}` between two steps"
            yield DraftNote.at(escape.site, "unknown code", message, is_weak=True)
        elif escape.time > start:
            yield DraftNote.at(
                escape.site, "unknown code", f"{wording.code(node)} does not lead to `{name}` being reset"
            )
