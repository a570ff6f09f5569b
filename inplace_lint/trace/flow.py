"""Follow values from the weights to the losses: where they are cut off, what is added up, and what is kept.

Each weight and each cut has a bit, and each storage has the bits of those that its values came from.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import nn

from inplace_lint.trace import clues, graph, measures
from inplace_lint.trace.progress import running_modules
from inplace_lint.trace.stacks import Stack, sites_of
from inplace_lint.trace.tensors import is_readable, storage_of, tensors_in
from inplace_lint.trace.weights import Weights

_EXITS = frozenset({"item", "numpy", "tolist", "float", "array"})
_SUBTRACTS = frozenset({"sub", "isub", "subtract"})
_SUMS = frozenset({"add", "radd", "iadd", "rsub", "stack"}) | _SUBTRACTS
_SCALES = frozenset({"mul", "rmul", "imul", "div", "truediv", "itruediv"})
_LINEAR = frozenset({"neg", "mean", "sum", "to", "float", "clone"}) | _SUMS | _SCALES
_COMPARES = frozenset({"kl_div", "cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "sub"})
_FROM_NUMBERS = frozenset({"tensor", "as_tensor"})
_MOST_TERMS = 64


class Call(Struct, frozen=True):
    """An op that has run. `sources` say what each of its tensor `operands` brought to it."""

    op: str
    args: Sequence[Any]
    operands: list[torch.Tensor]
    sources: list[Values]
    result: Any


@dataclass(eq=False)
class Cut:
    """An op that took values from the `weights` and gave them no graph. `clock` is when it last ran."""

    bit: int
    stack: Stack
    op: str
    weights: int = 0
    clock: int = 0


class Term(NamedTuple):
    """A part of a sum whose values came through `cuts`. It reaches the `weights`; with none, it has a `value`."""

    stack: Stack
    op: str
    weights: int
    cuts: int
    value: torch.Tensor | float = 1.0


@dataclass(eq=False)
class Total:
    """A sum that holds the graphs of `passes` passes. Its values have a bit, as those of a cut do."""

    bit: int
    stack: Stack
    op: str
    in_eval_mode: bool = False
    passes: int = 0


class Values(Struct, frozen=True):
    """What is known of one storage. Without `has_graph`, no gradient goes from it to any weight."""

    has_graph: bool = False
    weights: int = 0
    cuts: int = 0
    detached: int = 0  # the cut that made an alias of it with no graph
    terms: tuple[Term, ...] = ()
    corrects: bool = False  # it holds a trick such as `x - x.detach()`, whose constants are meant
    is_weighted: bool = False  # it was just multiplied by a number, as a term is and a baseline is not
    passes: int = 0  # whose graphs it sums
    last_pass: int = 0


_NOTHING = Values()
_NOT_USED_YET = Values()
_FROM_UNSEEN_CODE = Values(has_graph=True)


@dataclass
class Flow:
    weights: Weights
    stack: Callable[[], Stack]
    cuts: dict[object, Cut] = field(default_factory=dict)
    totals: dict[object, Total] = field(default_factory=dict)
    in_losses: int = 0  # the cuts and totals whose values reached a loss
    in_layers: int = 0  # those whose values were the input of a trainable weight
    in_numbers: dict[object, tuple[Stack, int]] = field(default_factory=dict)  # those whose values left torch, by place
    targets: Values = _NOTHING  # what the targets of losses came from
    compared_by_owner: int = 0  # weights in a target that their own layer makes, as in `x - self.centers`
    _values: weakref.WeakKeyDictionary[Any, Values] = field(default_factory=weakref.WeakKeyDictionary)
    _exits: deque[tuple[int, float | None]] = field(default_factory=lambda: deque(maxlen=_MOST_TERMS))
    _numbers: dict[object, tuple[float, dict[int, float | None]]] = field(default_factory=dict)
    _leads: dict[tuple[Cut, object], bool] = field(default_factory=dict)
    _grad_off: Stack | None = None
    _is_evaluating: bool = False
    _backwards: int = 0
    _passes: int = 0
    _clock: int = 0

    def note_grad_mode(self, is_enabled: bool) -> None:
        if is_enabled or torch.is_grad_enabled():
            self._grad_off = None if is_enabled else self.stack()

    def behind(self, roots: Sequence[object]) -> Values:
        sources = [self.source(root) for root in tensors_in(roots)]
        weights, cuts = _joined(sources)
        return Values(weights=weights, cuts=cuts, terms=tuple(term for source in sources for term in source.terms))

    def note_gradient_of(self, roots: Sequence[object]) -> None:
        """By `autograd.grad`, which uses a total as a backward does."""
        self.in_losses |= self.behind(roots).cuts & sum(total.bit for total in self.totals.values())

    def note_backward(self, roots: Sequence[object]) -> Values:
        loss = self.behind(roots)
        self.in_losses |= loss.cuts
        self._backwards += 1
        self._passes += 1
        self._exits.clear()
        return loss

    def close(self) -> None:
        self._values.clear()

    def cuts_among(self, bits: int) -> list[Cut]:
        """The last to run comes first: it is the nearest to the loss, and an earlier one may be for a log."""
        return sorted((cut for cut in self.cuts.values() if cut.bit & bits), key=lambda cut: -cut.clock)

    def source(self, tensor: torch.Tensor) -> Values:
        """What an operand brings to an op. Ask before the op runs, since it may write to the operand."""
        if type(tensor) is nn.Parameter:
            return self._use(tensor, is_in_graph=False)
        try:
            is_leaf = tensor.is_leaf
        except RuntimeError:  # a view that torch will refuse if the op needs its graph
            return _NOTHING
        is_weight = is_leaf and tensor.requires_grad and id(tensor) in self.weights.by_id
        if is_weight or (type(tensor) is not torch.Tensor and isinstance(tensor, nn.Parameter)):
            return self._use(tensor, is_in_graph=False)
        storage = storage_of(tensor)
        values = None if storage is None else self._values.get(storage)
        if not is_leaf:
            return values or _FROM_UNSEEN_CODE
        if values is None:
            return _NOTHING
        return Values(
            cuts=values.cuts | values.detached,
            detached=values.detached,
            corrects=values.corrects,
            is_weighted=values.is_weighted,
        )

    def note_op(self, call: Call) -> None:
        name = call.op.strip("_")
        if name.endswith("_like") or name.startswith("new_"):
            return
        if name in ("grad", "to") or name.endswith("_as"):  # the other operands give no values
            call = replace(call, sources=call.sources[:1])
        outputs = tensors_in((call.args[0] if name == "setitem" else call.result,))
        if not outputs and name not in _EXITS:
            return
        if name == "DDPSink":  # DDP passes copies of a model's results on, and one of them may be the loss
            for output, source in zip(outputs, call.sources, strict=False):
                self._store(output, source, 0, call)
            return
        needs_grad = name != "tensor" and torch.is_grad_enabled() and any(output.requires_grad for output in outputs)
        for index, operand in enumerate(call.operands[: len(call.sources)] if needs_grad else ()):
            if call.sources[index] is _NOT_USED_YET and operand is not outputs[0]:
                call.sources[index] = self._use(operand, is_in_graph=True)
        weights, cuts = _joined(call.sources)
        if name in _FROM_NUMBERS and call.args:
            cuts |= self._cuts_behind(call.args[0])
        if needs_grad and cuts and any(isinstance(each, nn.Parameter) and each.requires_grad for each in call.operands):
            self.in_layers |= cuts
        if needs_grad and len(call.sources) > 1 and (name in _COMPARES or name.endswith("_loss")):
            self._note_target(*call.sources[:2])
        cut = self._cut(call, weights) if weights and not needs_grad else 0
        if not outputs:
            if cuts | cut:
                stack = self.stack()
                self.in_numbers[stack.key] = stack, cuts | cut | self.in_numbers.get(stack.key, (stack, 0))[1]
            self._exits.append((cuts | cut, call.result if type(call.result) is float else None))
            return
        has_graph = needs_grad and any(source.has_graph for source in call.sources)
        values = Values(has_graph, weights if has_graph else 0, cuts | cut)
        if has_graph and name in _LINEAR:
            values = self._through_linear_op(name, call, values)
        elif name in ("mul", "rmul") and any(type(each) is float and each not in (0, 1, -1) for each in call.args):
            values = replace(values, is_weighted=not call.sources[0].detached)  # `0.9 * x.detach()` scales a gradient
        for output in outputs if needs_grad or values.cuts else ():
            self._store(output, values, cut, call)

    def _note_target(self, prediction: Values, target: Values) -> None:
        """The `teacher(x)` of `mse_loss(student(x), teacher(x))`."""
        if prediction.weights and not prediction.weights & target.weights:
            weights, cuts = _joined([self.targets, target])
            self.targets = Values(weights=weights, cuts=cuts)
            for module in running_modules()[-1:] if target.weights else ():
                own = (self.weights.by_id.get(id(each)) for each in module._parameters.values())
                self.compared_by_owner |= sum({weight.bit for weight in own if weight}) & target.weights

    def _store(self, output: torch.Tensor, values: Values, cut: int, call: Call) -> None:
        if (storage := storage_of(output)) is None:
            return
        old = self._values.get(storage)
        is_alias = bool(call.operands) and storage is storage_of(call.operands[0])
        if not is_alias:  # a custom Function's result has been seen before, in its forward, with gradients off
            inner = old.cuts if old and not values.has_graph else 0
            self._values[storage] = replace(values, cuts=values.cuts | inner) if inner else values
        elif cut and output is not call.operands[0]:
            node = call.operands[0].grad_fn
            corrects = node is not None and graph.name_of(node) == "Sub"  # `rough + (exact - rough).detach()`
            self._values[storage] = replace(old or call.sources[0], detached=cut, corrects=corrects)
        elif old is None and not cut:
            self._values[storage] = values
        elif old and call.op.endswith("_") and call.op != "__getitem__":
            self._values[storage] = replace(
                values,
                has_graph=values.has_graph or old.has_graph,
                weights=values.weights | old.weights,
                cuts=values.cuts | old.cuts,
            )

    def _use(self, tensor: torch.Tensor, *, is_in_graph: bool) -> Values:
        """Outside a forward, only an op that builds a graph uses a weight. Others set it up, move it or save it."""
        weight = self.weights.by_id.get(id(tensor))
        has_graph = tensor.requires_grad and torch.is_grad_enabled()
        if weight is None or weight.used is None:
            if not (is_in_graph or running_modules()):
                return _NOT_USED_YET
            weight = self.weights.note_first_use(tensor, self.stack())
        weight.is_trainable |= tensor.requires_grad
        weight.awaits_backward |= has_graph
        if weight.model and weight.model.first_used is weight and has_graph:
            self._is_evaluating = any(not module.training for module in running_modules()[:1])
            self._passes += self._is_evaluating
        if not tensor.requires_grad:
            return _NOTHING
        has_begun = self._backwards or self.weights.optimizers
        if has_begun and not weight.steps_with_gradient and weight.sampled_at != self._backwards:
            weight.sampled_at = self._backwards
            if (sample := measures.sample_of(tensor)) is not None:
                weight.samples[1:] = [sample]
        return Values(True, weight.bit)

    def _cut(self, call: Call, weights: int) -> int:
        """A loss that has had its backward has nothing left to lose."""
        if call.operands[0].numel() == 1 and call.op != "grad" and graph.is_spent(call.operands[0].grad_fn):
            return 0
        has_grad = torch.is_grad_enabled()
        stack = self.stack() if has_grad or self._grad_off is None else self._grad_off
        op = call.op if has_grad else "no_grad"
        cut = self.cuts.setdefault((stack.key, op), Cut(self._next_bit(), stack, op))
        self._clock += 1
        cut.clock = self._clock
        cut.weights |= weights
        return cut.bit

    def _next_bit(self) -> int:
        return 1 << (len(self.cuts) + len(self.totals))

    def _through_linear_op(self, name: str, call: Call, values: Values) -> Values:
        live = [source for source in call.sources if source.has_graph]
        if name in _SCALES and (len(live) > 1 or ("div" in name and not call.sources[0].has_graph)):
            return values
        terms = [term for source in live for term in source.terms]
        corrects = any(source.corrects for source in call.sources)
        if name in _SUBTRACTS and len(call.sources) == 2 and not call.sources[1].has_graph:
            constant = call.sources[1]
            is_baseline = not constant.is_weighted and all(
                cut.op == "no_grad" for cut in self.cuts_among(constant.cuts)
            )
            corrects |= bool(constant.detached)
            terms += [] if is_baseline else self._terms_of(call)
        elif name in _SUMS:
            terms += self._terms_of(call)
        longest = max(live, key=lambda source: source.passes)
        values = replace(
            values,
            terms=() if corrects else tuple(terms[-_MOST_TERMS:]),
            corrects=corrects,
            passes=longest.passes,
            last_pass=longest.last_pass,
        )
        return self._with_total(call, values) if name in _SUMS and call.result.numel() == 1 else values

    def _terms_of(self, call: Call) -> list[Term]:
        """A constant that is added to each element, as in `logp - old_logp`, is a target or a baseline.

        One with a coefficient of its own, as in `losses - 0.01 * entropies`, is a term.
        """
        parts: list[tuple[int, int, torch.Tensor | float]] = []
        for operand, source in zip(call.operands, call.sources, strict=True):
            if source.cuts and source.weights:
                parts.append((source.weights, source.cuts, 1.0))
            elif source.cuts and not source.has_graph and operand.shape in ((), (1,)):
                parts.append((0, source.cuts, measures.copy_of(operand)))
            elif source is _NOTHING and operand.shape == (1,) and (cuts := self._cuts_copied_into(operand)):
                parts.append((0, cuts, 1.0))
        if call.result.numel() == 1:
            numbers = [each for each in call.args if isinstance(each, Real)]
            parts += [(0, cuts, float(number)) for number in numbers if (cuts := self._cuts_behind(number))]
        elif call.op != "stack":
            parts = [part for part in parts if part[0]]
            constants = (source for source in call.sources if source.is_weighted and not source.has_graph)
            parts += [(0, source.cuts, 1.0) for source in constants]
        return [Term(self.stack(), call.op, *part) for part in parts]

    def _cuts_copied_into(self, tensor: torch.Tensor) -> int:
        """No mode sees the constructor in `torch.Tensor([loss])`, but only that it takes the number."""
        if not (self._exits and tensor.is_cpu and tensor.is_floating_point() and is_readable(tensor)):
            return 0
        number = tensor.item()
        return next((cuts for cuts, value in self._exits if cuts and value == number and number % 1), 0)

    def _cuts_behind(self, number: Any) -> int:
        """A Python number has no identity to follow. One that changes from step to step is taken to come from a value
        that left torch in this pass, if it keeps in proportion to that, or if the source leads from one to the other.
        """
        if isinstance(number, list) and number:
            number = number[0]
        if not isinstance(number, Real) or isinstance(number, Integral):
            return 0
        exits = {cuts: value for cuts, value in self._exits if cuts}
        if not exits:
            return 0
        stack = self.stack()
        key = stack.key
        before, exits_before = self._numbers.get(key, (float(number), {}))
        self._numbers[key] = float(number), exits
        if number == before:
            return 0
        for cuts, value in exits.items():
            earlier = exits_before.get(cuts)
            if value and earlier and math.isclose(float(number) / value, before / earlier, rel_tol=1e-5):
                return cuts
        for cut in (cut for cuts in reversed(exits) for cut in self.cuts_among(cuts)[:1]):
            if (cut, key) not in self._leads:
                self._leads[cut, key] = clues.leads_to(sites_of(cut.stack, cut.op)[0], sites_of(stack)[0])
            if self._leads[cut, key]:
                return cut.bit
        return 0

    def _with_total(self, call: Call, values: Values) -> Values:
        if values.last_pass == self._passes:
            return values
        is_spent = graph.is_spent(call.operands[-1].grad_fn) or graph.sums_spent(call.result.grad_fn)
        if not (self._is_evaluating or is_spent):
            return values
        stack = self.stack()
        total = self.totals.setdefault(stack.key, Total(self._next_bit(), stack, call.op))
        total.passes = max(total.passes, values.passes + 1)
        total.in_eval_mode = not is_spent
        return replace(values, cuts=values.cuts | total.bit, passes=values.passes + 1, last_pass=self._passes)


def _joined(sources: list[Values]) -> tuple[int, int]:
    weights = 0
    cuts = 0
    for source in sources:
        weights |= source.weights
        cuts |= source.cuts
    return weights, cuts
