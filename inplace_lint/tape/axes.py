"""Which axes an op's arguments name. Sizes and strides both move with their axes."""

from __future__ import annotations

from typing import TypeVar

from inplace_lint.ops import arithmetic
from inplace_lint.tape.events import Op
from inplace_lint.tape.operands import Items, Operand, SliceValue

T = TypeVar("T")

WHOLE = SliceValue(None, None, None)
_SWAPS = {"transpose": ("dim0", "dim1"), "swapdims": ("dim0", "dim1"), "swapaxes": ("axis0", "axis1")}
_PERMUTATIONS = frozenset((*_SWAPS, "t", "adjoint", "permute", "movedim", "moveaxis"))


def is_permutation(plain_name: str) -> bool:
    return plain_name in _PERMUTATIONS


def numbers(value: Operand) -> list[int] | None:
    """An argument that is `1`, `1, 2` or `(1, 2)`."""
    while isinstance(value, Items) and len(value.items) == 1 and not value.open:
        value = value.items[0]
    items = value.items if isinstance(value, Items) and not value.open else (value,)
    found = [item for item in items if type(item) is int]
    return found if len(found) == len(items) else None


def place(value: Operand, rank: int) -> int | None:
    return value % rank if type(value) is int and -rank <= value < rank else None


def places(value: Operand, rank: int) -> list[int] | None:
    given = numbers(value)
    return [number % rank for number in given] if given and all(-rank <= it < rank for it in given) else None


def swapped(op: Op) -> list[int] | None:
    """The two axes of a transposition, as they were written."""
    name = arithmetic.plain_name(op.name)
    if name in _SWAPS:
        return numbers(Items(tuple(op.args.get(param) for param in _SWAPS[name])))
    return [-2, -1] if name in ("t", "adjoint") else None


def permuted(op: Op, items: tuple[T, ...]) -> tuple[T, ...] | None:
    """Something for each axis, in the order in which an op leaves the axes."""
    rank = len(items)
    order = list(range(len(items)))
    if op.name == "Tensor.t":  # also stands for `.T`
        return items[::-1]
    if (pair := swapped(op)) is not None:
        if (both := places(Items(tuple(pair)), rank)) is None:
            return None
        order[both[0]], order[both[1]] = both[1], both[0]
    elif "dims" in op.args:
        order = places(op.args["dims"], rank) or []
    else:
        sources, targets = (places(op.args.get(param), rank) for param in ("source", "destination"))
        if sources is None or targets is None or len(sources) != len(targets):
            return None
        order = [axis for axis in order if axis not in sources]
        for target, source in sorted(zip(targets, sources, strict=True)):
            order.insert(target, source)
    return tuple(items[axis] for axis in order) if sorted(order) == list(range(rank)) else None


def flattened(op: Op, rank: int) -> tuple[int, int] | None:
    """The bounds of the run of axes that a `flatten` merges."""
    first, last = place(op.args.get("start_dim", 0), rank), place(op.args.get("end_dim", -1), rank)
    return None if first is None or last is None or first > last else (first, last + 1)


def rank_after_flatten(op: Op) -> int | None:
    first = op.args.get("start_dim", 0)
    return first + 1 if type(first) is int and first >= 0 and op.args.get("end_dim", -1) == -1 else None


def keeps_all(part: Operand) -> bool:
    """Whether a part of an index leaves every element in."""
    if isinstance(part, SliceValue):
        return part.lower in (None, 0) and part.upper is part.step is None
    return part is None or part is Ellipsis


def parts_of(index: Operand) -> tuple[Operand, ...]:
    return index.items if isinstance(index, Items) else (index,)


def aligned(index: Operand, rank: int) -> list[tuple[int | None, Operand]] | None:
    """Each axis with its part of a basic index. A new axis is None."""
    parts = parts_of(index)
    spare = rank - sum(part is not None and part is not Ellipsis for part in parts)
    if spare < 0 or (isinstance(index, Items) and index.open):
        return None
    at = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
    remaining = iter(range(rank))
    filled = (*parts[:at], *(WHOLE,) * spare, *(part for part in parts[at + 1 :] if part is not Ellipsis))
    return [(None if part is None else next(remaining), part) for part in filled]
