"""What becomes of each gradient: it arrives, and is then clipped, cleared or used by a step that moves the weight."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from msgspec import Struct

from inplace_lint.trace import measures
from inplace_lint.trace.flow import Values
from inplace_lint.trace.stacks import Stack, is_torch
from inplace_lint.trace.storages import Histories
from inplace_lint.trace.tensors import is_readable
from inplace_lint.trace.weights import Weight, Weights

FEWEST_STEPS = 3  # for a finding
MOST_BACKWARDS_A_STEP = 1024  # beyond any real accumulation
_RECENT_PASSES = 8
_STEPS_BETWEEN_LOOKS = 8  # at the gradient of a weight that trains
_NO_REAL_LIMIT = 1000  # a clip to more than this only measures the norm, or allows for the scale


@dataclass(eq=False)
class Pass:
    """One backward. Its gradients `reached` some weights, and those `stepped` were then updated with them."""

    stack: Stack
    loss: Values
    is_scaled: bool
    reached: int = 0
    stepped: int = 0
    is_read: bool = False  # by the program, an optimizer or a GradScaler, which may then rightly drop them
    cleared: Stack | None = None


@dataclass
class Gradient:
    """The `.grad` of one weight. `stamp` changes whenever it is written."""

    pending: list[Pass] = field(default_factory=list)
    stamp: object = None
    is_spent: bool = False  # a step has used it, and nothing has cleared it since
    is_read_by_step: bool = False  # likewise, by a step that goes on to call its closure again
    is_piled_in_step: bool = False
    is_scaled: bool = False
    piled_steps: int = 0
    leftovers: list[tuple[Pass, Pass]] = field(default_factory=list)  # another optimizer's backward, and a step's own
    is_clipped_in_time: bool = False
    clipped_late: Stack | None = None
    clipped_scaled: Stack | None = None
    read: Stack | None = None  # by the program, for the first time


class _Entry(Struct):
    weight: Weight
    tensor: torch.Tensor
    rate: float | torch.Tensor
    before: torch.Tensor | None


class Updates:
    def __init__(self, weights: Weights, histories: Histories, stack: Callable[[], Stack]) -> None:
        self.passes: list[Pass] = []
        self.gradients: defaultdict[Weight, Gradient] = defaultdict(Gradient)
        self.steps_by_hand = 0  # in a program with no optimizer
        self.wasted_passes = 0  # since the last step: their gradients were cleared, read at most by a GradScaler
        self._read_by_hand: dict[Weight, torch.Tensor | None] = {}  # since the last backward, with samples of then
        self._weights = weights
        self._histories = histories
        self._stack = stack

    def before_backward(self, leaves: Iterable[torch.Tensor]) -> bool:
        """Gives whether the program has updated its weights by hand since the last."""
        for weight, tensor in self._weights.held().items():
            gradient = self.gradients[weight]
            stamp = self._stamp(tensor)
            gradient.is_spent &= stamp == gradient.stamp
            gradient.is_read_by_step &= stamp == gradient.stamp
            gradient.stamp = stamp
        for last in self.passes[-1:]:
            is_wasted = last.cleared and not last.stepped and (last.is_scaled or not last.is_read)
            self.wasted_passes += bool(is_wasted)
        moved = self._moved_by_hand(leaves) if self._read_by_hand else {}
        for weight, tensor in moved.items():
            gradient = self.gradients[weight]
            gradient.piled_steps += gradient.stamp is not None and self._stamp(tensor) == gradient.stamp
        self.steps_by_hand += bool(moved)
        return bool(moved)

    def _moved_by_hand(self, leaves: Iterable[torch.Tensor]) -> dict[Weight, torch.Tensor]:
        tensors = {weight: each for each in leaves if (weight := self._weights.by_id.get(id(each)))}
        changes = {
            weight: measures.has_changed(before, after)
            for weight, before in self._read_by_hand.items()
            if before is not None and weight in tensors and (after := measures.sample_of(tensors[weight])) is not None
        }
        self._read_by_hand.clear()
        answers = measures.fetched(list(changes.values()))
        return {weight: tensors[weight] for weight, has_changed in zip(changes, answers, strict=True) if has_changed}

    def after_backward(self, backward: Pass, leaves: Iterable[torch.Tensor]) -> None:
        """A held weight's `.grad` tells the truth even where a wrapper such as FSDP2 fills it."""
        self.passes.append(backward)
        reached = [weight for each in leaves if (weight := self._weights.by_id.get(id(each))) and not weight.optimizer]
        for weight, tensor in self._weights.held().items():
            gradient = self.gradients[weight]
            stamp = self._stamp(tensor)
            if stamp not in (None, gradient.stamp):
                gradient.pending.append(backward)
                gradient.is_scaled = backward.is_scaled
                gradient.is_piled_in_step |= gradient.is_read_by_step
                reached.append(weight)
            gradient.stamp = stamp
        for weight in reached:
            backward.reached |= weight.bit
            weight.arrived = backward
            weight.is_trainable = True

    def _stamp(self, tensor: torch.Tensor) -> object:
        if (gradient := tensor.grad) is None:
            return None
        values = measures.local_part(gradient)
        history = self._histories.find(values)  # it shows a write through `.data`, which the version does not
        return values._cdata, values._version, history.latest if history else 0

    def note_read(self, tensor: torch.Tensor, reader: FrameType) -> None:
        """Clearing, clipping and unscaling all begin by reading `.grad`, and the `reader` tells them apart."""
        weight = self._weights.by_id.get(id(tensor))
        if weight is None and self.passes:  # an attack reads its input's gradient, and drops those of the weights
            self.passes[-1].is_read |= not isinstance(tensor, torch.nn.Parameter) and tensor.grad is not None
        if weight is None or weight.arrived is None:
            return
        gradient = self.gradients[weight]
        code = reader.f_code
        if code.co_name == "zero_grad":
            self.note_cleared(tensor)
        elif code.co_filename.endswith("clip_grad.py") and is_torch(code):
            self._note_clip(gradient, reader)
        elif (is_scaler := code.co_filename.endswith("grad_scaler.py")) or _may_use_it(code):
            gradient.is_scaled &= not is_scaler
            weight.is_skipped |= is_scaler
            gradient.read = gradient.read or self._stack()
            gradient.is_read_by_step |= is_torch(code) and not is_scaler
            if not self._weights.optimizers and weight not in self._read_by_hand:
                self._read_by_hand[weight] = measures.sample_of(tensor)
                gradient.stamp = self._stamp(tensor)
            for backward in gradient.pending[-1:] if is_scaler else gradient.pending or [weight.arrived]:
                backward.is_read = True

    def note_cleared(self, tensor: torch.Tensor) -> None:
        if (weight := self._weights.by_id.get(id(tensor))) is None:
            return
        gradient = self.gradients[weight]
        for backward in gradient.pending:
            backward.cleared = backward.cleared or self._stack()
            weight.cleared = weight.cleared or self._stack()
        gradient.pending.clear()
        gradient.is_spent = False
        gradient.is_read_by_step = False

    def _note_clip(self, gradient: Gradient, reader: FrameType) -> None:
        if reader.f_code.co_name == "<listcomp>" and reader.f_back:
            reader = reader.f_back
        limit = reader.f_locals.get("max_norm", reader.f_locals.get("clip_value"))
        if not isinstance(limit, (int, float)) or limit >= _NO_REAL_LIMIT:
            return
        if not gradient.pending:
            gradient.clipped_late = gradient.clipped_late or self._stack()
            return
        gradient.is_clipped_in_time = True
        if gradient.is_scaled:
            gradient.clipped_scaled = gradient.clipped_scaled or self._stack()

    def begin_step(self, optimizer: Any, only: Container[Weight] | None) -> Step:
        entries = []
        for group in optimizer.param_groups:
            rate = _measurable(group.get("lr"))
            for tensor in group["params"]:
                weight = self._weights.by_id.get(id(tensor))
                if weight and tensor.requires_grad and (only is None or weight in only):
                    before = None if weight.moves else measures.sample_of(tensor)
                    entries.append(_Entry(weight, tensor, rate, before))
        return Step(entries, getattr(optimizer, "found_inf", None) is not None)

    def end_step(self, step: Step) -> None:
        self.wasted_passes = 0
        of_others = {backward for backward in self.passes[-_RECENT_PASSES:] if backward.stepped}
        for entry in step.entries:
            weight = entry.weight
            gradient = self.gradients[weight]
            if len(gradient.pending) > 1 and gradient.pending[0] in of_others:
                gradient.leftovers.append((gradient.pending[0], gradient.pending[-1]))
            for backward in gradient.pending if weight in step.measured else ():
                backward.stepped |= weight.bit
            weight.steps_in_vain += weight.awaits_backward and weight not in step.measured
            weight.awaits_backward = False
            gradient.piled_steps += gradient.is_piled_in_step or (gradient.is_spent and bool(gradient.pending))
            gradient.is_piled_in_step = False
            gradient.is_read_by_step = False
            gradient.pending.clear()
            gradient.is_spent = True
            gradient.stamp = self._stamp(entry.tensor)


class _Measured(NamedTuple):
    extremes: list[torch.Tensor] | None
    sample: torch.Tensor | None


_NOT_LOOKED_AT = _Measured(None, None)


@dataclass
class Step:
    """One step of one optimizer. `may_skip` is for a fused one, to which a GradScaler leaves the skipping."""

    entries: list[_Entry]
    may_skip: bool
    measured: dict[Weight, _Measured] = field(default_factory=dict)

    def measure_gradients(self) -> None:
        """Weights that train take turns. Only a NaN is left to look for in those, and that stays and spreads."""
        is_all_finite = not any(entry.weight.is_non_finite for entry in self.entries)
        pushed = [(entry, gradient) for entry in self.entries if (gradient := entry.tensor.grad) is not None]
        for place, (entry, gradient) in enumerate(pushed):
            weight = entry.weight
            before = entry.before
            is_settled = is_all_finite and before is None and weight.steps_with_gradient >= FEWEST_STEPS
            if is_settled and (place + weight.steps_with_gradient) % min(len(pushed), _STEPS_BETWEEN_LOOKS):
                self.measured[weight] = _NOT_LOOKED_AT
            else:
                sample = None if before is None else measures.sample_of(gradient)
                self.measured[weight] = _Measured(measures.extremes_of(gradient), sample)

    def conclude(self) -> None:
        figures = {entry.weight: self._figures(entry) for entry in self.entries if entry.weight in self.measured}
        on_device = [each for row in figures.values() for each in row if not isinstance(each, float)]
        numbers = iter(measures.fetched(on_device))
        rows = [[each if isinstance(each, float) else next(numbers) for each in row] for row in figures.values()]
        if self.may_skip and not all(math.isfinite(low + high) for low, high, _, _ in rows):
            return
        for weight, row in zip(figures, rows, strict=True):
            _record(weight, *row)

    def _figures(self, entry: _Entry) -> list[torch.Tensor | float]:
        """The gradient's extremes, the share of the weight that moved, and the rate."""
        extremes, gradient = self.measured[entry.weight]
        moved: torch.Tensor | float = math.nan
        if (
            entry.before is not None
            and gradient is not None
            and (after := measures.sample_of(entry.tensor)) is not None
        ):
            moved = measures.share_moved(entry.before, after, gradient)
        return [*(extremes or (1.0, 1.0)), moved, entry.rate]


def _may_use_it(reader: CodeType) -> bool:
    """L-BFGS reads the gradients of many backward passes in one step, and its closure clears each."""
    return not is_torch(reader) or os.path.basename(os.path.dirname(reader.co_filename)) == "optim"


def _measurable(rate: float | torch.Tensor | None) -> float | torch.Tensor:
    """Adafactor may have no rate, and one that is a tensor cannot be read while a CUDA graph is captured."""
    if isinstance(rate, torch.Tensor):
        return rate.reshape(()) if is_readable(rate) else math.nan
    return math.nan if rate is None else float(rate)


def _record(weight: Weight, low: float, high: float, moved: float, rate: float) -> None:
    weight.rates = [*weight.rates[-1:], rate]
    weight.has_rate_fallen |= rate < weight.rates[0]
    weight.steps_at_rate_zero = 0 if rate else weight.steps_at_rate_zero + 1
    weight.is_trainable = True
    weight.is_non_finite = not math.isfinite(low + high)
    if low == high == 0:
        weight.steps_with_zeros += 1
    elif not weight.is_non_finite:
        weight.steps_with_gradient += 1
        # Where no sampled value shows it, a gradient and a rate are taken to move the weight.
        weight.moved = max(weight.moved, float(rate != 0) if math.isnan(moved) else moved)
