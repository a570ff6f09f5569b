"""The precision in which each op of a tape works: by a cast, under autocast, or by assumption."""

from __future__ import annotations

from functools import cached_property
from typing import cast, get_args

from inplace_lint import conventions
from inplace_lint.ops import arithmetic, autocast
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import Op, Tape, Tensor
from inplace_lint.tape.operands import Items, Operand, Symbol
from inplace_lint.witness import Dtype


class Casts:
    """With `assumes_autocast`, all the code is taken to run under float16 autocast on a GPU."""

    def __init__(self, tape: Tape, assumes_autocast: bool) -> None:
        self._tape = tape
        self._assumes_autocast = assumes_autocast

    def widens(self, op: Op) -> bool:
        """Whether autocast gives an op its operands in float32."""
        device = op.cast.device if op.cast else "cuda" if self._assumes_autocast else None
        return device is not None and autocast.precision_of(op.name, device) == "float32"

    def half_of(self, tensor: Tensor) -> Dtype | None:
        """The half-precision type, if any, of a tensor whose arithmetic is not followed."""
        maker = tensor.made_by
        if maker is not None and maker.cast is not None:
            dtype = dtypes.dtype_of(tensor, if_autocast=True)
            if dtype is not None:
                return _floating(dtype) if dtype in dtypes.HALVES else None
        is_activation = bool(tensor.history.needs_grad) and tensor.storage.role != "parameter"
        return "float16" if self._assumes_autocast and is_activation and not (maker and self.widens(maker)) else None

    def to_float32(self, tensor: Tensor, time: int) -> Op | None:
        """`x.float()` may give the interpreter `x` again, so the cast shows only among the ops that took it."""
        return next((op for op in self._in_place_of_copies.get(tensor, ()) if op.time < time), None)

    @cached_property
    def _in_place_of_copies(self) -> dict[Tensor, list[Op]]:
        found: dict[Tensor, list[Op]] = {}
        for op in self._tape.ops:
            is_cast = op.form is not None and op.form.result == "same" and arithmetic.kind_of(op.name) == "cast"
            if is_cast and op.inputs and not only_moves(op) and named_dtype(op) in (None, "float32"):
                found.setdefault(op.inputs[0].tensor, []).append(op)
        return found


def named_dtype(op: Op) -> Dtype | None:
    return _floating(dtypes.requested(op))


def model_of(op: Op) -> Tensor | None:
    """The `y` of `x.to(y.dtype)` or `x.type_as(y)`."""
    for value in given(op):
        if isinstance(value, Symbol) and value.describes is not None and value.describes[1] == "dtype":
            return value.describes[0]
    return op.inputs[1].tensor if len(op.inputs) == 2 and op.name == "Tensor.type_as" else None


def only_moves(op: Op) -> bool:
    return op.name == "Tensor.to" and all(map(_is_device, given(op)))


def given(op: Op) -> list[Operand]:
    values = [value for param, value in op.args.items() if param not in ("self", "input", "non_blocking")]
    return [item for value in values for item in (value.items if isinstance(value, Items) else [value])]


def _is_device(value: Operand) -> bool:
    return isinstance(value, str) or (isinstance(value, Symbol) and bool(conventions.DEVICE.search(value.name)))


def _floating(dtype: str | None) -> Dtype | None:
    return cast("Dtype", dtype) if dtype in get_args(Dtype) else None
