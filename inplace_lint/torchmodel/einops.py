"""einops. Whether `rearrange` copies depends on its pattern."""

from __future__ import annotations

import re

from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Seq
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import Value
from inplace_lint.torchmodel import ops, record
from inplace_lint.torchmodel.state import TorchMachine

_AXIS = r"\.\.\.|[^\W\d]\w*"


def _is_view(pattern: str, is_contiguous: bool) -> bool:
    """Merging axes needs a copy unless they were neighbours. The batch axis is exempt, as it may have size 1."""
    before, _, after = pattern.partition("->")
    order = re.findall(_AXIS, before)
    for group in re.findall(r"\(([^)]*)\)", after):
        places = [order.index(axis) for axis in re.findall(_AXIS, group) if axis in order[1:]]
        if len(places) > 1 and (not is_contiguous or places != list(range(places[0], places[0] + len(places)))):
            return False
    return True


@implements("einops.rearrange", "einops.einops.rearrange")
def _rearrange(m: TorchMachine, args: Args) -> Value:
    pattern = args.get(1, "pattern")

    def of(value: Value) -> Value:
        if isinstance(value, Seq):
            return ops.call_named(m, "torch.stack", value)
        for _, tensor in record.tensors_in(m, value):
            record.prove(m, tensor)
        is_contiguous = not isinstance(value, Tensor) or value.layout != "permuted"
        if not isinstance(pattern, str) or not _is_view(pattern, is_contiguous):
            return ops.call_named(m, "Tensor.clone", value)
        result = ops.call_named(m, "Tensor.view", value)
        before, _, after = pattern.partition("->")
        if isinstance(result, Tensor) and re.findall(_AXIS, before) != re.findall(_AXIS, after):
            result.layout = "permuted"
        return result

    return m.fork(args.get(0, "tensor"), of)


@implements("einops.repeat")
def _repeat(m: TorchMachine, args: Args) -> Value:
    """A new axis on its own is an `expand`. One merged into another is a copy."""
    pattern = args.get(1, "pattern")
    is_expansion = isinstance(pattern, str) and "(" not in pattern.partition("->")[2]
    return ops.call_named(m, "Tensor.expand" if is_expansion else "Tensor.clone", args.get(0, "tensor"))


@implements("einops.reduce")
def _reduce(m: TorchMachine, args: Args) -> Value:
    names = {"max": "amax", "min": "amin", "sum": "sum", "prod": "prod"}
    return ops.call_named(m, f"Tensor.{names.get(str(args.get(2, 'reduction')), 'mean')}", args.get(0, "tensor"))


@implements("einops.einsum")
def _einsum(m: TorchMachine, args: Args) -> Value:
    return ops.call_named(m, "torch.einsum", args.get(len(args.positional) - 1), *args.positional[:-1])
