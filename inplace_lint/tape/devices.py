"""Which saves only a GPU makes, and whether a program shows any way to one."""

from __future__ import annotations

from inplace_lint.ops import cuda
from inplace_lint.tape.events import UNKNOWN_CALL, UNKNOWN_MODULE, Op, Save, Tape
from inplace_lint.tape.guards import ALWAYS, Guard

_MAY_MOVE = ("Tensor.to", "Tensor.cuda", "Tensor.type", UNKNOWN_CALL, UNKNOWN_MODULE)


def needs_gpu(tape: Tape, save: Save, guard: Guard) -> bool:
    """Whether the CPU's kernels would not make a save in any of the runs `guard`."""
    op = save.op
    if op.form is None or save.slot not in cuda.FUSED_SAVES.get(op.name, ()):
        return False
    if op.name == cuda.ATTENTION:
        return save.slot != "value" and _is_unfused_on_cpu(op)
    causes = op.form.saves.get(save.slot, ())
    return not any(edge.param in causes and tape.guards.meet(edge.flows, guard) for edge in op.inputs)


def _is_unfused_on_cpu(attention: Op) -> bool:
    """With `dropout_p=0.1`, or a mask that trains, the CPU falls back to plain ops, which save only the value."""
    rate = attention.args.get("dropout_p")
    has_dropout = isinstance(rate, float) and rate > 0
    return has_dropout or any(edge.param == "attn_mask" and edge.needs_grad == ALWAYS for edge in attention.inputs)


def may_reach_gpu(tape: Tape, until: Op) -> bool:
    """Whether, up to an op, a tensor is moved, is made on a named device, or comes from code that is out of sight."""
    return any(_may_leave_cpu(op) for op in tape.ops if op.time <= until.time)


def _may_leave_cpu(op: Op) -> bool:
    if op.name in _MAY_MOVE or op.args.get("device") not in (None, "cpu"):
        return True
    return any(edge.tensor.storage.role == "foreign" for edge in op.inputs)
