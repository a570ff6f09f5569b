"""A tensor's sizes, as far as the source shows them. They are worked out on demand, from the ops that led to it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, cast

from inplace_lint.ops import arithmetic
from inplace_lint.syntax import ir
from inplace_lint.tape import axes
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.operands import Items, Operand, SliceValue, Symbol

MAX_DEPTH = 32


@dataclass(frozen=True, slots=True, repr=False)
class SizeOf:
    """The size of one axis of a tensor about which nothing else is known."""

    tensor: Tensor
    axis: int


Size: TypeAlias = int | Symbol | SizeOf | None  # two that are equal, and not None, are the same number
Sizes: TypeAlias = tuple[Size, ...]

_FACTORIES = frozenset((
    "zeros", "ones", "empty", "full", "rand", "randn", "randint", "newzeros", "newones", "newempty", "newfull",
))  # fmt: skip
_SAME_SHAPE = frozenset(("softmax", "log_softmax", "normalize", "cast", "copy"))
_NORMS = ("batchnorm", "layernorm", "groupnorm", "instancenorm", "rmsnorm")
_REDUCTIONS = frozenset((
    "sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "std", "var", "norm", "logsumexp", "any",
    "all",
))  # fmt: skip
_LOSSES = ("loss", "crossentropy", "crossentropywithlogits", "kldiv")
_RESHAPES = frozenset(("view", "reshape", "expand", "broadcastto"))


def sizes_of(tensor: Tensor, depth: int = MAX_DEPTH) -> Sizes | None:
    """One size for each axis, or None if not even their number is known."""
    if tensor.derived is None or "sizes" not in tensor.derived:
        op = tensor.made_by
        declare(tensor, of_result(op, depth - 1) if depth and op is not None and op.form is not None else None)
    assert tensor.derived is not None
    return cast("Sizes | None", tensor.derived["sizes"])


def declare(tensor: Tensor, found: Sizes | None) -> None:
    """Give a tensor sizes that its op does not show, as after `unsqueeze_`."""
    if tensor.derived is None:
        tensor.derived = {}
    tensor.derived["sizes"] = found and tuple(SizeOf(tensor, at) if it is None else it for at, it in enumerate(found))


def with_rank(tensor: Tensor, rank: int, depth: int = MAX_DEPTH) -> Sizes:
    """The sizes of a tensor whose use shows how many axes it has."""
    known = sizes_of(tensor, depth)
    return known if known and len(known) == rank else tuple(SizeOf(tensor, axis) for axis in range(rank))


def size(value: Operand, depth: int = MAX_DEPTH) -> Size:
    """An argument as a size. The -1 of a `reshape` is None."""
    if isinstance(value, Symbol) and value.describes is not None and isinstance(axis := value.describes[1], int):
        known = sizes_of(value.describes[0], depth)
        return known[axis] if known and -len(known) <= axis < len(known) else SizeOf(value.describes[0], axis)
    return value if isinstance(value, Symbol) or (type(value) is int and value >= 0) else None


def listed(value: Operand, depth: int = MAX_DEPTH) -> Sizes | None:
    """An argument as a shape: `2, 3`, `(2, 3)` or `x.shape`."""
    while isinstance(value, Items) and len(value.items) == 1 and not value.open and type(value.items[0]) is not int:
        value = value.items[0]
    if isinstance(value, Symbol) and value.describes is not None:
        tensor, what = value.describes
        return sizes_of(tensor, depth) if what == "shape" else (size(value, depth),)
    if not isinstance(value, Items) or value.open:
        return None
    return tuple(size(item, depth) for item in value.items)


def _shape_argument(op: Op, depth: int) -> Sizes | None:
    """A starred sequence of unknown length is spread into a guessed number of arguments."""
    value = op.args.get("shape", op.args.get("size"))
    call = op.site.node
    wanted = listed(value, depth)
    is_spread = isinstance(call, ir.Call) and any(isinstance(argument, ir.Starred) for argument in call.args)
    return None if is_spread and wanted and not all(isinstance(each, int) for each in wanted) else wanted


def of_result(op: Op, depth: int = MAX_DEPTH) -> Sizes | None:
    assert op.form is not None
    name = arithmetic.plain_name(op.name)
    args = op.args
    if name in _FACTORIES:
        return _shape_argument(op, depth)
    if name == "tensor":
        return _of_literal(args.get("data"))
    if name in ("arange", "linspace", "randperm"):
        return (None,)
    if not op.inputs:
        return None
    if name.endswith(_LOSSES) and op.args.get("reduction", "mean") in ("mean", "sum", "batchmean"):
        return None if op.args.get("reduce") is False else ()
    first = op.inputs[0]
    is_choice = len(op.inputs) > 1 and op.inputs[1].param == first.param
    if name in _RESHAPES:
        return _reshaped(op, name, None if is_choice else first.tensor, depth)
    if is_choice:
        return None
    if name == "permute" and (dims := axes.numbers(args.get("dims"))):
        return axes.permuted(op, with_rank(first.tensor, len(dims), depth))
    if name == "flatten" and (rank := axes.rank_after_flatten(op)) and sizes_of(first.tensor, depth) is None:
        return (*(SizeOf(first.tensor, axis) for axis in range(rank - 1)), None)
    if name in ("viewas", "reshapeas", "expandas") and len(op.inputs) == 2:
        return sizes_of(op.inputs[1].tensor, depth)
    if arithmetic.kind_of(op.name) == "layer" and name[-2:] in ("1d", "2d", "3d"):
        return _convolved(op, int(name[-2]), sizes_of(first.tensor, depth), depth)
    if name in _REDUCTIONS and len(op.inputs) == 1:
        return _reduced(op, lambda: sizes_of(first.tensor, depth))
    given = sizes_of(first.tensor, depth)
    return None if given is None else _from_first(op, name, given, depth)


def _from_first(op: Op, name: str, given: Sizes, depth: int) -> Sizes | None:
    assert op.form is not None
    if axes.is_permutation(name) and op.form.result == "view":
        return axes.permuted(op, given)
    if op.form.result == "same" or arithmetic.kind_of(op.name) in _SAME_SHAPE or name.startswith(_NORMS):
        return None if op.form.metadata_only else given
    if name in ("detach", "data") or name.endswith("like"):
        return given
    if name == "scaleddotproductattention":
        return (*given[:-1], None)
    if name in ("linear", "embedding") and op.layer_site is not None:
        width = size(op.args.get("out_features", op.args.get("embedding_dim")), depth)
        return (*(given[:-1] if name == "linear" else given), width)
    if name in ("matmul", "bmm", "mm") and len(op.inputs) == 2:
        other = sizes_of(op.inputs[1].tensor, depth)
        if other is None or len(other) < 2 or len(given) < 2:
            return None
        return (*_broadcast(given[:-2], other[:-2]), given[-2], other[-1])
    if op.form.strides == "kept" and op.form.outputs == 1 and name not in ("getitem", "repeatinterleave"):
        return given if op.layer_site is not None else _elementwise(op, name, given, depth)
    return _of_view(op, name, given, depth) if op.form.result != "fresh" else None


def _of_literal(data: Operand) -> Sizes | None:
    if isinstance(data, Items) and data.items and not data.open:
        inner = _of_literal(data.items[0])
        return None if inner is None else (len(data.items), *inner)
    return () if isinstance(data, (int, float)) else None


def _reshaped(op: Op, name: str, source: Tensor | None, depth: int) -> Sizes | None:
    wanted = _shape_argument(op, depth)
    if wanted is None or None not in wanted or source is None or not (given := sizes_of(source, depth)):
        return wanted
    if wanted.count(None) != _minus_ones(op.args.get("shape", op.args.get("size"))):
        return wanted  # a size that is not known
    if name in ("expand", "broadcastto"):
        padded = (None,) * (len(wanted) - len(given)) + given
        return tuple(old if new is None else new for old, new in zip(padded, wanted, strict=False))
    total, rest = product(given), product(tuple(each for each in wanted if each is not None))
    if wanted.count(None) == 1 and isinstance(total, int) and isinstance(rest, int) and rest:
        return tuple(total // rest if each is None else each for each in wanted)
    return wanted


def _minus_ones(value: Operand) -> int:
    return sum(map(_minus_ones, value.items)) if isinstance(value, Items) else value == -1


def product(sizes: Sizes) -> Size:
    if len(sizes) == 1:
        return sizes[0]
    return math.prod(cast("tuple[int, ...]", sizes)) if all(isinstance(each, int) for each in sizes) else None


def _convolved(op: Op, spatial: int, given: Sizes | None, depth: int) -> Sizes | None:
    """An input of unknown rank is taken to have a batch axis."""
    batch = (SizeOf(op.inputs[0].tensor, 0),) if given is None else given[: -spatial - 1]
    return (*batch, size(op.args.get("out_channels"), depth), *(None,) * spatial)


def _reduced(op: Op, source: Callable[[], Sizes | None]) -> Sizes | None:
    keeps, dim = op.args.get("keepdim", False), op.args.get("dim")
    if dim is None:
        return () if keeps is False else None
    given = source()
    places = axes.places(dim, len(given)) if given else None
    if given is None or not places or not isinstance(keeps, bool):
        return None
    return tuple(1 if axis in places else each for axis, each in enumerate(given) if keeps or axis not in places)


def _elementwise(op: Op, name: str, given: Sizes, depth: int) -> Sizes | None:
    if any(isinstance(value, Symbol) and not value.scalar and value.tensor is None for value in op.args.values()):
        return None  # it may be a tensor with more axes
    for edge in op.inputs[1:]:
        other = sizes_of(edge.tensor, depth)
        if other is None or "scatter" in name or name.startswith(("index", "put")):
            return None
        given = _broadcast(given, other)
    return given


def _broadcast(left: Sizes, right: Sizes) -> Sizes:
    rank = max(len(left), len(right))
    pairs = zip((1,) * (rank - len(left)) + left, (1,) * (rank - len(right)) + right, strict=True)
    return tuple(
        one if other in (1, one) or (isinstance(one, int) and one > 1) else other if one == 1 else None
        for one, other in pairs
    )


def _of_view(op: Op, name: str, given: Sizes, depth: int) -> Sizes | None:
    args = op.args
    rank = len(given)
    if name == "getitem":
        return indexed(args.get("index"), given)
    if name == "flatten":
        run = axes.flattened(op, rank)
        return run and (*given[: run[0]], product(given[run[0] : run[1]]), *given[run[1] :])
    at = axes.place(args.get("dim", None if name == "squeeze" else 0), rank + (name == "unsqueeze"))
    if at is None:
        return None
    before, after = given[:at], given[at + 1 :]
    if name == "unsqueeze":
        return (*before, 1, *given[at:])
    if name == "squeeze":  # an axis of unknown size is taken to be the 1 that the author meant
        return given if isinstance(given[at], int) and given[at] != 1 else before + after
    if name in ("select", "unbind"):
        return before + after
    if name == "unflatten":
        parts = listed(args.get("sizes", args.get("unflattened_size")), depth)
        return parts and before + parts + after
    if name in ("narrow", "chunk", "split", "tensorsplit", "splitwithsizes"):
        return (*before, size(args.get("length"), depth), *after)
    return None


def indexed(index: Operand, given: Sizes) -> Sizes | None:
    pairs = axes.aligned(index, len(given))
    if pairs is None:
        return None
    return tuple(
        1 if axis is None else _sliced(part, given[axis])
        for axis, part in pairs
        if axis is None or isinstance(part, SliceValue)
    )


def _sliced(part: Operand, whole: Size) -> Size:
    assert isinstance(part, SliceValue)
    if axes.keeps_all(part):
        return whole
    bounds = [bound for bound in (part.lower, part.upper, part.step) if bound is None or type(bound) is int]
    if len(bounds) < 3 or part.step == 0:
        return None
    kept = len(range(whole if isinstance(whole, int) else 1000)[slice(*bounds)])
    return kept if isinstance(whole, int) or kept == 1 else None
