"""The order of a tensor's axes in memory, which decides whether `reshape` and its kin give a view or a copy.

Each axis is a `Stride`: the logarithms of its step and of its whole extent, with made-up sizes. Two axes can be merged
exactly when the step of the first is the extent of the second. A size that the source does not show is not 1.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TypeAlias

from inplace_lint.ops import arithmetic
from inplace_lint.tape import axes, sizes
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.layouts import Layout, Stride
from inplace_lint.tape.operands import Items, Operand, SliceValue, Symbol
from inplace_lint.tape.sizes import Sizes

Strides: TypeAlias = tuple[Stride | None, ...]  # None for an axis of size 1, whose step means nothing

_SELECTIONS = frozenset(("narrow", "select", "unbind", "chunk", "split", "tensorsplit", "splitwithsizes"))


def of(tensor: Tensor, rank: int | None = None) -> Strides | None:
    """A tensor's strides, if they are known. `rank` is the number of axes that its use shows."""
    layout = tensor.layout
    if isinstance(layout, tuple):
        return layout if rank in (None, len(layout)) else None
    shape = sizes.sizes_of(tensor) if rank is None else sizes.with_rank(tensor, rank)
    return contiguous(shape) if layout == "contiguous" and shape is not None else None


def contiguous(shape: Sizes) -> Strides:
    return _packed([None if size == 1 else -axis for axis, size in enumerate(shape)])


def _packed(keys: list[float | None]) -> Strides:
    """Strides with no holes, in which the axis with the least key varies fastest."""
    order = sorted((key, -axis) for axis, key in enumerate(keys) if key is not None)
    levels = {-axis: level for level, (_, axis) in enumerate(order)}
    return tuple(Stride(levels[axis], levels[axis] + 1) if axis in levels else None for axis in range(len(keys)))


def can_merge(run: Strides) -> bool:
    return all(outer.step == inner.extent for outer, inner in pairwise(filter(None, run)))


def merged(run: Strides) -> Stride | None:
    wide = [stride for stride in run if stride]
    return Stride(wide[-1].step, wide[0].extent) if wide else None


def split(stride: Stride | None, shape: Sizes) -> Strides:
    count = sum(size != 1 for size in shape)
    if stride is None or not count:
        return (None,) * len(shape)
    bounds = [stride.step + (stride.extent - stride.step) * level / count for level in range(count)] + [stride.extent]
    parts = [Stride(step, extent) for step, extent in pairwise(bounds)]
    return tuple(None if size == 1 else parts.pop() for size in shape)


def as_layout(strides: Strides) -> Layout:
    whole = merged(strides)
    return "contiguous" if can_merge(strides) and (whole is None or whole.step == 0) else strides


def kept(layout: Layout) -> Layout:
    """The layout of an elementwise result: the same order, without the holes that slicing left."""
    if isinstance(layout, tuple):
        return as_layout(_packed([stride.step if stride else None for stride in layout]))
    return "permuted" if layout == "permuted" else "contiguous"


def of_view(op: Op, base: Tensor) -> Layout:
    """The layout of what an op that never copies makes of a tensor."""
    name = arithmetic.plain_name(op.name)
    if axes.is_permutation(name):
        dims = axes.numbers(op.args["dims"]) if "dims" in op.args else None
        given = of(base, len(dims) if dims else None)
        moved = given and axes.permuted(op, given)
        return as_layout(moved) if moved else _undone(op, base) or "permuted"
    if name == "getitem":
        return _indexed(base, op.args.get("index"))
    if name in _SELECTIONS:
        dim = op.args.get("dim", 0)
        part = 0 if name in ("select", "unbind") else SliceValue(None, op.args.get("length", Symbol()), None)
        if type(dim) is not int:
            return _blurred(base.layout, "sliced")
        index = (*(axes.WHOLE,) * dim, part) if dim >= 0 else (..., part, *(axes.WHOLE,) * (-dim - 1))
        return _indexed(base, Items(index))
    if name in ("unfold", "diagonal", "asstrided"):
        return "permuted"
    if op.form is not None and op.form.result == "expanded":
        return _blurred(base.layout, "sliced") if isinstance(base.layout, tuple) else base.layout
    if not isinstance(base.layout, tuple) or name in ("detach", "data", "real"):
        return base.layout
    return reshaped(op, base) or _blurred(base.layout, "sliced")


def _undone(op: Op, base: Tensor) -> Layout | None:
    """Whatever the rank, the same transposition twice is none."""
    before = base.made_by
    pair = axes.swapped(op)
    is_same = before is not None and pair is not None and set(axes.swapped(before) or ()) == set(pair)
    return base.base.layout if is_same and base.base is not None else None


def _blurred(layout: Layout, least: Layout) -> Layout:
    """What is left of a layout after a step that cannot be followed."""
    return "permuted" if kept(layout) != "contiguous" else least


def _indexed(base: Tensor, index: Operand) -> Layout:
    parts = axes.parts_of(index)
    first = parts[0] if parts else None
    is_leading = all(map(axes.keeps_all, parts[1:])) and not (isinstance(first, SliceValue) and first.step)
    if is_leading and isinstance(base.layout, str):
        return base.layout
    given = of(base)
    pairs = given and axes.aligned(index, len(given))
    if not given or not pairs:
        return _blurred(base.layout, "sliced")
    shape = sizes.indexed(index, sizes.with_rank(base, len(given))) or ()
    remaining = [(axis, part) for axis, part in pairs if axis is None or isinstance(part, SliceValue)]
    return as_layout(
        tuple(
            None if axis is None or size == 1 else _narrowed(given[axis], part)
            for (axis, part), size in zip(remaining, shape, strict=True)
        )
    )


def _narrowed(stride: Stride | None, part: Operand) -> Stride | None:
    if stride is None or not isinstance(part, SliceValue) or axes.keeps_all(part):
        return stride
    width = stride.extent - stride.step
    if part.step in (None, 1):
        return Stride(stride.step, stride.step + width * 0.83)
    is_whole = part.upper is None and part.lower in (None, 0, 1)  # as the `::2` and `1::2` of an even size
    return Stride(stride.step + width * 0.29, stride.extent if is_whole else stride.step + width * 0.83)


def reshaped(op: Op, base: Tensor) -> Layout | None:
    """The layout of a view of a tensor with known strides in the shape that an op asks for, or None if it copies."""
    given = base.layout
    assert isinstance(given, tuple)
    name = arithmetic.plain_name(op.name)
    if name in ("flatten", "ravel"):
        run = axes.flattened(op, len(given))
        if run is None or not can_merge(given[run[0] : run[1]]):
            return None
        layout = as_layout((*given[: run[0]], merged(given[run[0] : run[1]]), *given[run[1] :]))
        return layout if name == "flatten" or layout == "contiguous" else None
    wanted = sizes.of_result(op)
    strides = None if wanted is None else _regrouped(given, sizes.with_rank(base, len(given)), wanted)
    return None if strides is None else as_layout(strides)


def _regrouped(given: Strides, shape: Sizes, wanted: Sizes) -> Strides | None:
    """Pair the runs of old and new axes that surely hold as many elements, from both ends. The rest is one run."""
    old = [(stride, size) for stride, size in zip(given, shape, strict=True) if stride]
    new = [size for size in wanted if size != 1]
    front: list[Stride | None] = []
    back: list[Stride | None] = []
    while old and new:
        counts = _equal_runs([size for _, size in old], new)
        ends = None if counts else _equal_runs([size for _, size in old[::-1]], new[::-1])
        taken, made = counts or ends or (len(old), len(new))
        run, old = (old[-taken:], old[:-taken]) if ends else (old[:taken], old[taken:])
        parts, new = (new[-made:], new[:-made]) if ends else (new[:made], new[made:])
        strides = tuple(stride for stride, _ in run)
        if not can_merge(strides):
            return None
        pieces = list(split(merged(strides), tuple(parts)))
        front, back = (front, pieces + back) if ends else (front + pieces, back)
    found = iter([*front, *(None,) * len(new), *back])
    return tuple(None if size == 1 else next(found) for size in wanted)


def _equal_runs(old: list[sizes.Size], new: list[sizes.Size]) -> tuple[int, int] | None:
    """The lengths of the shortest leading runs whose products are known to be equal."""
    for taken in range(1, len(old) + 1):
        if (count := sizes.product(tuple(old[:taken]))) is None:
            break
        for made in range(1, len(new) + 1):
            if sizes.product(tuple(new[:made])) == count:
                return taken, made
    return None
