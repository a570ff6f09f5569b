"""`--non-finite`: follow each NaN and infinity back to the op that made it, and decide when to stop."""

from __future__ import annotations

import math
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from inplace_lint.findings import Finding
from inplace_lint.trace import explain_non_finite, graph
from inplace_lint.trace.graph import Built, Node
from inplace_lint.trace.numerics import Lineage, Operand, Range, Step, Taint, describe_if_never_nan, is_mask, range_of
from inplace_lint.trace.progress import Moment, running_modules
from inplace_lint.trace.session import NonFiniteError, Session
from inplace_lint.trace.stacks import Stack, innermost_site
from inplace_lint.trace.storages import Histories
from inplace_lint.trace.tensors import is_parameter, storage_of, tensors_in

_LINEAGE = 4
_LINES_TO_REPAIR = 3
_REPAIR = re.compile(r"isnan|isinf|isfinite|nan_to_num|\bwhere\b|[=!]= *-?(float\(.-?inf|\w+\.inf\b)")
_MASKED_AFTERWARDS = re.compile(r"softmax.*masked_fill", re.DOTALL)

_UNINITIALISED = re.compile(r"(new_)?empty|resize|new$")
_OVERWRITES = frozenset({"copy", "fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential"})
_READS_OUT = frozenset({"item", "tolist", "numpy", "array", "float_of", "repr", "format"})
_LAYERS = re.compile(r"linear|conv|matmul|embedding|lstm|gru")
_SINGULAR_NODES = frozenset({"Sqrt", "Acos", "Asin"})
_OPERATORS = {"__float__": "float_of", "__rdiv__": "rdiv", "__rtruediv__": "rdiv", "__truediv__": "div"}


class NonFiniteWatch:
    def __init__(self, session: Session, histories: Histories) -> None:
        self._backwards = 0
        self._session = session
        self._histories = histories
        self._awaiting_repair: dict[tuple[int, ...], Taint] = {}
        self._is_repaired_nearby: dict[tuple[int, ...], bool] = {}
        self._has_stopped = False

    def before(self, called: str, args: Sequence[Any], kwargs: Mapping[str, Any], stack: Stack) -> Step:
        """Inputs are measured first, because the op may overwrite them."""
        op = _OPERATORS.get(called) or called.partition(".")[0].removeprefix("_foreach_").strip("_")
        values = [*args, *(value for name, value in kwargs.items() if name != "out")]
        if op in _OVERWRITES or op.endswith("_like") or op.startswith("new_"):
            values = values[1:]
        scalars = tuple(float(value) for value in values if type(value) in (int, float))
        operands = []
        unmeasured = []
        taints = []
        for tensor in tensors_in(values):
            if (span := range_of(tensor)) is not None:
                history = self._histories.get(tensor)
                operands.append(Operand(span, history.lineage, is_parameter(tensor), op == "log" and is_mask(tensor)))
                if not span.is_finite:
                    taints.append((history, span))
            elif described := describe_if_never_nan(tensor):
                unmeasured.append(described)
        steps = self._session.checkup.steps if self._session.checkup else 0
        moment = Moment(steps, self._backwards, tuple(map(weakref.ref, running_modules())))
        step = Step(
            op=op,
            called=called,
            stack=stack,
            operands=tuple(operands),
            scalars=scalars,
            moment=moment,
            unmeasured=tuple(unmeasured),
        )
        for history, span in taints:
            history.taint = history.taint or Taint("data", step, span)
            if op in _READS_OUT and history.taint.kind == "fault":
                self._stop(explain_non_finite.forward(history.taint))
        step.inherited.extend(history.taint for history, _ in taints if history.taint)
        return step

    def after(self, step: Step, operands: list[torch.Tensor], written: list[torch.Tensor], result: object) -> None:
        inherited = step.inherited[:]
        step.inherited.clear()  # or a chain of steps would keep every earlier one alive
        given = {id(storage_of(tensor)) for tensor in operands}
        outputs = written + [tensor for tensor in tensors_in((result,)) if id(storage_of(tensor)) not in given]
        for tensor in outputs:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                for taint in inherited if tensor.dtype != torch.bool else ():
                    taint.is_repaired = True  # as far as can be told: an integer cannot be followed
                continue
            history = self._histories.get(tensor)
            if _UNINITIALISED.match(step.op):
                history.taint = Taint("ignored", step, Range(math.nan, math.nan, "", (), ""))
            elif (span := range_of(tensor)) is not None:
                history.lineage = _lineage(step, span)
                if span.is_finite:
                    for taint in inherited:
                        taint.is_repaired = True
                    if tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes():
                        history.taint = None
                else:
                    history.taint = self._judge(step, inherited, tensor, span)

    def _judge(self, step: Step, inherited: list[Taint], output: torch.Tensor, span: Range) -> Taint:
        """Explain a non-finite output, and stop unless the program may still mean it or mend it."""
        has_parameter = any(operand.is_parameter for operand in step.operands)
        worst = min(inherited, key=lambda taint: ("ignored", "fault", "data", "mask").index(taint.kind), default=None)
        if worst is None:
            if any(math.isinf(scalar) for scalar in step.scalars) and not span.has_nan:
                return Taint("mask", step, span)
            if any(math.isnan(scalar) for scalar in step.scalars) or not (
                step.operands or step.scalars or step.unmeasured
            ):
                return Taint("data", step, span)
            if span.is_mask_like and _makes_mask(step):
                return Taint("mask", step, span)
            return self._fault(Taint("fault", step, span))
        if worst.kind == "ignored":
            return worst
        if worst.kind == "fault":
            if is_parameter(output):
                self._stop(explain_non_finite.forward(worst))
            return worst
        feeds_layer = has_parameter and _LAYERS.match(step.op) is not None
        is_masking = worst.kind == "mask" or worst.range.is_mask_like
        if is_masking and not feeds_layer:
            return self._fault(Taint("fault", step, span, mask=worst)) if span.has_nan else worst
        if (output.requires_grad or has_parameter) and not self._is_mended_nearby(step):
            self._stop(explain_non_finite.data(worst, step))
        return worst

    def _fault(self, taint: Taint) -> Taint:
        """Code such as `d = deg.pow(-0.5); d[d.isinf()] = 0` means it. Such a value is followed, not stopped at."""
        if not self._is_mended_nearby(taint.step):
            self._stop(explain_non_finite.forward(taint))
        earlier = self._awaiting_repair.get(taint.step.stack.offsets)
        if earlier is None or earlier.is_repaired:
            self._awaiting_repair[taint.step.stack.offsets] = taint
        return taint

    def _is_mended_nearby(self, step: Step) -> bool:
        known = self._is_repaired_nearby.get(step.stack.offsets)
        if known is None:
            site = innermost_site(step.stack, step.called)
            text = site.text_from_here(_LINES_TO_REPAIR)
            known = any(map(_REPAIR.search, (text, *site.later_uses())))
            known |= "softmax" in step.op and _MASKED_AFTERWARDS.search(text) is not None
            self._is_repaired_nearby[step.stack.offsets] = known
        return known

    def finish(self) -> None:
        for taint in self._awaiting_repair.values():
            if not taint.is_repaired and not self._has_stopped:
                self._session.add(explain_non_finite.forward(taint), silent=True)

    def watch_backward(
        self, outputs: Sequence[Any], nodes: list[Node], inputs: Sequence[Any], cleanup: ExitStack
    ) -> None:
        """A later node can mask a non-finite gradient, as in `relu(x).sqrt()`. It counts once it reaches a leaf."""
        is_scaled = any(graph.built_of(node).stack.is_in("grad_scaler.py") for node in nodes)
        for output in tensors_in(outputs):
            span = range_of(output)
            taint = self._histories.get(output).taint
            if span and not span.is_finite and taint and taint.kind != "ignored":
                self._stop(explain_non_finite.loss(taint))
        cleanup.callback(setattr, self, "_backwards", self._backwards + 1)
        wanted = {each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in inputs}
        flow = _GradientFlow(wanted, is_scaled)
        for node in nodes:
            cleanup.callback(node.register_hook(partial(self._after_node, node, flow)).remove)
        cleanup.callback(self._excuse_scaled_gradients, flow, nodes)

    def _after_node(self, node: Node, flow: _GradientFlow, computed: Sequence[Any], given: Sequence[Any]) -> None:
        with self._session.shielded():
            for gradient, (receiver, _) in zip(computed, node.next_functions, strict=False):
                span = None if gradient is None or receiver is None else range_of(gradient)
                if span is None or span.is_finite:
                    continue
                incoming = [each for each in map(range_of, tensors_in(given)) if each]
                culprit = flow.culprits.get(node) if not all(each.is_finite for each in incoming) else None
                culprit = culprit or _Culprit(node, span, flow.wheres.get(node) if span.has_nan else None)
                flow.culprits.setdefault(receiver, culprit)
                if not (graph.is_leaf(receiver) or receiver in flow.wanted):
                    continue
                if not flow.is_scaled or graph.name_of(culprit.node) in _SINGULAR_NODES:
                    built = graph.built_of(culprit.node)
                    self._stop(explain_non_finite.gradient(built, culprit.range, culprit.where))
            is_where = graph.name_of(node) == "Where"
            if where := graph.built_of(node) if is_where else flow.wheres.get(node):
                for receiver, _ in node.next_functions:
                    if receiver is not None and not graph.is_leaf(receiver) and _is_branch(receiver, where):
                        flow.wheres.setdefault(receiver, where)

    def _excuse_scaled_gradients(self, flow: _GradientFlow, nodes: list[Node]) -> None:
        step = next((built.step for built in map(graph.built_of, nodes) if built.step), None)
        with self._session.shielded(), torch._C.DisableTorchFunction():
            for node, culprit in flow.culprits.items():
                if flow.is_scaled and step and graph.is_leaf(node) and node.variable.grad is not None:
                    self._histories.get(node.variable.grad).taint = Taint("ignored", step, culprit.range)

    def _stop(self, finding: Finding) -> None:
        if self._session.is_silenced(finding):
            return
        self._has_stopped = True
        self._session.add(finding)
        raise NonFiniteError(finding)


class _Culprit(NamedTuple):
    node: Node
    range: Range
    where: Built | None


@dataclass
class _GradientFlow:
    """One backward's state. For each node: who made the non-finite gradient that it gets, and the `where` above it."""

    wanted: set[Node]
    is_scaled: bool
    culprits: dict[Node, _Culprit] = field(default_factory=dict)
    wheres: dict[Node, Built] = field(default_factory=dict)


def _is_branch(node: Node, where: Built) -> bool:
    """An op counts as a branch of a `where` if it was called from the same function."""
    caller = next(code for code in where.stack.codes if os.path.dirname(code.co_filename) != os.path.dirname(__file__))
    return any(code is caller for code in graph.built_of(node).stack.codes)


def _makes_mask(step: Step) -> bool:
    """The log of zeros and ones, or the most negative number pushed over the edge."""
    if step.op == "log":
        return all(each.is_mask and each.range.high == 1 for each in step.operands)
    lowest = min((*step.scalars, *(each.range.low for each in step.operands)), default=0)
    return (
        step.op in ("add", "mul", "to", "half", "type", "type_as", "baddbmm") and lowest <= -1e4 and _is_round(lowest)
    )


def _is_round(value: float) -> bool:
    limits = (torch.finfo(dtype).min for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64))
    return value in limits or math.isclose(math.log10(-value), round(math.log10(-value)), abs_tol=1e-6)


def _lineage(step: Step, span: Range) -> Lineage:
    earlier = step.source
    lost_eps = earlier.lost_eps if earlier and step.op in ("to", "float", "neg", "sub", "rsub", "sqrt") else None
    if step.op in ("add", "radd", "sub", "rsub", "clamp", "clip", "clamp_min", "clamp_max") and any(
        _rounds_away(scalar, span.dtype) for scalar in step.scalars
    ):
        lost_eps = step.stack
    return Lineage((step.op, *(earlier.ops if earlier else ()))[:_LINEAGE], step.stack, lost_eps)


def _rounds_away(scalar: float, dtype: str) -> bool:
    """Whether a number that is a hair away from 0 or 1 is exactly that in `dtype`."""
    limits = torch.finfo(getattr(torch, dtype))
    size = abs(scalar)
    return 0 < size < limits.tiny * limits.eps / 2 or 0 < 1 - size < limits.eps / 4 or 0 < size - 1 < limits.eps / 2
