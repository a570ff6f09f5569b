"""TensorFlow's and NumPy's elementwise ops. To the in-place rules they stay unknown calls, which save nothing."""

from __future__ import annotations

from inplace_lint.interp.values import Args, Unknown, Value
from inplace_lint.ops.spellings import Spelling
from inplace_lint.tape.events import SPELLING, UNKNOWN_CALL
from inplace_lint.tape.operands import ABSENT
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine


def call(m: TorchMachine, spelling: Spelling, args: Args) -> Value:
    """The result, or ABSENT for a call that the row does not describe, such as one on plain numbers."""
    bound = {torch: args.get(place, own, ABSENT) for place, (own, torch) in enumerate(spelling.params)}
    bound = {param: value for param, value in bound.items() if value is not ABSENT}
    is_numpy = spelling.library == "NumPy"
    if "input" not in bound or (is_numpy and not {"where", "out"}.isdisjoint(args.keywords)):
        return ABSENT
    inputs = [
        record.new_input(m, param, guard, tensor, differentiable=not is_numpy and spelling.means != "torch.detach")
        for param, value in bound.items()
        for guard, tensor in record.tensors_in(m, value, assume=param == "input" and not is_numpy)
    ]
    if not inputs:
        return ABSENT
    op = record.record_op(m, UNKNOWN_CALL, None, {**bound, SPELLING: spelling}, inputs)
    result = record.new_tensor(m, op)
    result.proven = False
    return Unknown(origin=op if op.tracked else None, tensor=result)
