"""The records of `--non-finite`: plain numbers and stacks, never tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch

from inplace_lint.trace.progress import Moment
from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.tensors import is_readable, unobserved

_MEASURABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Range(NamedTuple):
    """Both ends are NaN if any element is."""

    low: float
    high: float
    dtype: str
    shape: tuple[int, ...]
    device: str

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.low)

    @property
    def is_mask_like(self) -> bool:
        return self.low == -math.inf and self.high != math.inf

    @property
    def fault(self) -> str:
        return "NaN" if self.has_nan else "infinity" if self.high == math.inf else "-infinity"

    def __str__(self) -> str:
        values = "with NaN" if self.has_nan else f"in [{self.low:.4g}, {self.high:.4g}]"
        return f"{self.dtype}{list(self.shape)} {values}"


def range_of(tensor: torch.Tensor) -> Range | None:
    """None for a tensor that cannot hold a NaN, or cannot be read."""
    with unobserved():
        values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() and is_readable(tensor) else tensor
        if values.dtype not in _MEASURABLE or not is_readable(values) or not values.numel():
            return None
        low, high = torch.stack(torch.aminmax(values.detach())).tolist()
        return Range(low, high, _dtype_of(tensor), tuple(tensor.shape), tensor.device.type)


def describe_if_never_nan(tensor: torch.Tensor) -> str | None:
    if tensor.is_nested or (tensor.numel() and (tensor.is_floating_point() or tensor.is_complex())):
        return None
    return f"{_dtype_of(tensor)}{list(tensor.shape)}{'' if tensor.numel() else ', which is empty'}"


def _dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_mask(tensor: torch.Tensor) -> bool:
    with unobserved():
        return not tensor.requires_grad and bool(((tensor == 0) | (tensor == 1)).all())


@dataclass(frozen=True, slots=True)
class Lineage:
    """The last few ops behind a value, latest first, and the stack of an epsilon among them that rounded away."""

    ops: tuple[str, ...]
    stack: Stack
    lost_eps: Stack | None = None


@dataclass(frozen=True, slots=True)
class Operand:
    range: Range
    lineage: Lineage | None
    is_parameter: bool
    is_mask: bool


@dataclass(frozen=True, slots=True)
class Step:
    """One op and what it read. `op` is the name without the marks of an operator or an in-place form."""

    op: str
    called: str
    stack: Stack
    operands: tuple[Operand, ...]
    scalars: tuple[float, ...]
    moment: Moment | None = None
    unmeasured: tuple[str, ...] = ()  # the tensors among its inputs that cannot hold a NaN, in words
    inherited: list[Taint] = field(default_factory=list)  # of its operands, while it runs

    @property
    def source(self) -> Lineage | None:
        """That of the operand in which the op is most likely singular: the divisor, or else the first."""
        return self.operands[-1 if self.op in ("div", "addcdiv") else 0].lineage if self.operands else None


@dataclass(slots=True, eq=False)
class Taint:
    """Why a storage holds non-finite values: `step` made them, or was the first to be given them.

    A "fault" came from finite inputs. A "mask" was asked for. "data" came from outside. The "ignored" ones are
    uninitialised memory, and the overflows that a gradient scaler expects.
    """

    kind: Literal["fault", "mask", "data", "ignored"]
    step: Step
    range: Range
    mask: Taint | None = None  # the mask that this fault turned into NaN
    is_repaired: bool = False
