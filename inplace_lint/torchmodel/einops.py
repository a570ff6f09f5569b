"""einops, which splits axes, permutes them and merges them. Only the merge can need a copy."""

from __future__ import annotations

import re
import string
from functools import lru_cache

from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Seq, Unknown, Value
from inplace_lint.tape import sizes, strides
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.layouts import Layout, Stride
from inplace_lint.torchmodel import ops, record, results
from inplace_lint.torchmodel.state import TorchMachine

_AXIS = re.compile(r"\.\.\.|\w+")
_GROUP = re.compile(r"\([^)]*\)|\.\.\.|\w+")

Groups = list[list[str]]


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> tuple[Groups, Groups]:
    """Each side as its axes, and each of those as the names that it is made of."""
    before, after = (
        [[name for name in _AXIS.findall(group) if name != "1"] for group in _GROUP.findall(side)]
        for side in pattern.partition("->")[::2]
    )
    return before, after


def _layout(tensor: Tensor, before: Groups, after: Groups, lengths: dict[str, Value], unit: str = "") -> Layout | None:
    """The layout of the result if it is a view, given that the axis `unit` has size 1."""
    is_ranked = ["..."] not in before
    given = strides.of(tensor, len(before)) if is_ranked else None
    if given is None and tensor.layout not in ("contiguous", "sliced"):
        return "permuted" if all(len(group) < 2 for group in after) else None
    by_name: dict[str, Stride | None] = {}
    for group, stride in zip(before, given or strides.contiguous((None,) * len(before)), strict=True):
        shape = tuple(1 if name == unit or lengths.get(name) == 1 else None for name in group)
        by_name.update(zip(group, strides.split(stride, shape), strict=True))
    runs = [tuple(by_name.get(name) for name in group) for group in after]
    if not all(map(strides.can_merge, runs)):
        return None
    layout = strides.as_layout(tuple(map(strides.merged, runs)))
    if given is None:
        return tensor.layout if strides.kept(layout) == "contiguous" else "permuted"
    return layout


def _rearranged(m: TorchMachine, value: Value, pattern: Value, lengths: dict[str, Value]) -> Value:
    if isinstance(value, Seq):
        value = ops.call_named(m, "torch.stack", value)
    if not isinstance(value, (Tensor, Unknown)):
        return Unknown()
    tensor = record.as_tensor(m, value)
    record.prove(m, tensor)
    if not isinstance(pattern, str) or tensor.protection == "expanded":
        return _copy(m, tensor)
    (before, after), guess = _parse(pattern), ""
    layout = _layout(tensor, before, after, lengths)
    has_batch = bool(before) and len(before[0]) == 1 and before[0] != ["..."]
    if layout is None and has_batch and not isinstance(sizes.with_rank(tensor, len(before))[0], int):
        # Code that is right only for batches of more than one is a hazard still.
        layout = _layout(tensor, before, after, lengths, unit=before[0][0])
        guess = f"`rearrange` gives a view, as it does when `{before[0][0]}` is 1"
    result = _copy(m, tensor) if layout is None else ops.call_named(m, "Tensor.view", tensor)
    if isinstance(result, Tensor) and result.made_by is not None:
        if ["..."] not in after and not any("..." in group for group in before if len(group) > 1):
            sizes.declare(result, tuple(None if group else 1 for group in after))
        if layout is not None:
            result.layout, result.made_by.guess = layout, guess
    return result


def _copy(m: TorchMachine, value: Value, method: str = "clone") -> Value:
    """A fresh result whose shape is not that of its source."""
    result = ops.call_named(m, f"Tensor.{method}", value)
    if isinstance(result, Tensor):
        result.layout = "contiguous"
        sizes.declare(result, None)
    return result


@implements("einops.rearrange", "einops.einops.rearrange")
def _rearrange(m: TorchMachine, args: Args) -> Value:
    return m.fork(args.get(0, "tensor"), lambda value: _rearranged(m, value, args.get(1, "pattern"), args.keywords))


@implements("einops.repeat", "einops.einops.repeat")
def _repeat(m: TorchMachine, args: Args) -> Value:
    """A new axis on its own is an `expand`. One merged into another is a copy."""
    pattern, tensor = args.get(1, "pattern"), args.get(0, "tensor")
    if not isinstance(pattern, str):
        return _copy(m, tensor)
    before, after = _parse(pattern)
    old = {name for group in before for name in group}
    if all(name in old or args.keywords.get(name) == 1 for group in after for name in group):
        return _rearrange(m, args)
    return ops.call_named(m, "Tensor.expand", tensor) if all(len(group) < 2 for group in after) else _copy(m, tensor)


@implements("einops.reduce", "einops.einops.reduce")
def _reduce(m: TorchMachine, args: Args) -> Value:
    names = {"max": "amax", "min": "amin", "sum": "sum", "prod": "prod", "any": "any", "all": "all"}
    return _copy(m, args.get(0, "tensor"), names.get(str(args.get(2, "reduction")), "mean"))


@implements("einops.einsum")
def _einsum(m: TorchMachine, args: Args) -> Value:
    pattern = args.get(len(args.positional) - 1)
    if isinstance(pattern, str):  # einops gives letters to the names in the order in which they appear
        letters = dict(zip(dict.fromkeys(re.findall(r"\w+", pattern)), string.ascii_letters, strict=False))
        pattern = re.sub(r"\w+", lambda name: letters.get(name[0], ""), pattern)
    return ops.einsum(m, Args([pattern, *args.positional[:-1]]))


@implements("einops.pack")
def _pack(m: TorchMachine, args: Args) -> Value:
    """The shapes carry no gradient."""
    return Seq("tuple", [ops.call_named(m, "torch.cat", args.get(0, "tensors")), Unknown(scalar=True)])


@implements("einops.unpack")
def _unpack(m: TorchMachine, args: Args) -> Value:
    """Slices of the packed tensor, with an axis split."""

    def piece(_: int) -> Value:
        part = ops.call_named(m, "Tensor.view", args.get(0, "tensor"))
        if isinstance(part, Tensor):
            results.select_part(part)
            part.layout = "sliced"
        return part

    return Seq("list", [], m.path, open=True, more=piece)
