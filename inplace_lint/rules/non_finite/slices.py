"""The user's expression at one input: evaluated here to make sure of a finding, and written out as its witness."""

from __future__ import annotations

import math
from collections.abc import Mapping

from inplace_lint.numerics.ranges import Ranges
from inplace_lint.numerics.reaching import Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CLAMPS, CONSTANTS, EITHER, Term, below, dependence, unmoved
from inplace_lint.ops.arithmetic import kind_of, plain_name
from inplace_lint.witness import Argument, Constant, Either, Place, Result, Step, Witness, number, sequence

_ORDINARY = (0.5, 2.0, -0.5, 0.25, 1.0, -2.0, 30.0, 1000.0)
_OF_PAIRS = frozenset(("softmax", "var", "std", "spread"))
CLOSED = frozenset(("where", "detach", "sum", "prod", "mean"))  # past these, no element has its own gradient
_NOT_REPLAYED = frozenset(("test", "wave", "normalize"))
# Their backward puts zero where their result is zero, whatever comes in.
_ABSORBING = frozenset(("relu", "relu6", "std", "cdist"))


class Slice:
    """The terms from a point's inputs up to `root`. Whatever else they use gets an ordinary value."""

    def __init__(
        self, numerics: Numerics, sink: Sink, point: Point, root: Term | None = None, *, needs_whole_row: bool = True
    ) -> None:
        self.sink = sink
        self.point = point
        self.root = root or sink.term
        self.choices = dict(point.choices)
        self.needs_whole_row = needs_whole_row  # of a softmax, so that the control can keep a part of the row
        self.ordinary: dict[Term, float] = {}
        self._inputs = point.inputs
        self._ranges = numerics.ranges
        self._needed = {self.root, sink.term, *point.through}
        self._depends_on_input = dependence(self._inputs)
        self._order: dict[Term, None] = {}
        self._visit(self.root)
        self.values = self._at(self._inputs)

    def _visit(self, term: Term) -> None:
        if term in self._order:
            return
        if term not in self._inputs and term.kind not in CONSTANTS:
            if term.kind in (EITHER, "join") and term not in self.choices:
                self.choices[term] = max(term.operands, key=self._depends_on_input)
            is_needed = term in self._needed or term in self.choices or self._depends_on_input(term)
            if is_needed and term.operands and term.kind not in _NOT_REPLAYED:
                for operand in self._operands(term):
                    self._visit(operand)
            else:
                low, high = self._ranges.of(term)
                self.ordinary[term] = min(max(1.0, low), high)
        self._order[term] = None

    def _operands(self, term: Term) -> tuple[Term, ...]:
        return (self.choices[term],) if term in self.choices else term.operands

    def _at(self, inputs: Mapping[Term, float]) -> Ranges:
        return Ranges({**self.ordinary, **inputs}, self.choices)

    @property
    def argument(self) -> float | None:
        return self.values.value_of(self.sink.argument)

    @property
    def is_at_the_bound_of_a_clamp(self) -> bool:
        """From torch 2.14, a clamp to a number passes no gradient there. `maximum` still does."""
        clamps = (term for term in self.point.through if _own_kind(term).startswith("clamp"))
        return any(self.values.of(term) == self.values.operands_of(term)[1] for term in clamps)

    def is_finite_up_to(self, term: Term) -> bool:
        computed = (each for each in below(term) if each in self._order and each.kind not in CONSTANTS)
        return all(math.isfinite(end) for each in computed for end in self.values.of(each))

    def feeds(self, term: Term) -> bool:
        """Whether a term takes the sink's result elementwise, with nothing between that stops its gradient."""
        fed = {self.sink.term}
        for each in self._order:
            if each not in self.ordinary and each.kind not in CLOSED and not fed.isdisjoint(self._operands(each)):
                fed.add(each)
        return term in fed

    def passes_gradient(self, *, all_tracked: bool = False) -> bool:
        """Whether a NaN that the sink sends backwards gets to something that needs a gradient."""
        passing: set[Term] = set()
        for term in self._order:
            if term.kind in CONSTANTS or term.kind == "detach" or not (term.tracked or all_tracked):
                continue
            if self.values.value_of(term) == 0 and _absorbs(term):
                continue
            operands = self._operands(term)
            if term in self._inputs or term in self.ordinary:
                passes = True
            elif term.kind == "where" and term not in self.choices:
                mask = self.values.value_of(operands[0])
                passes = mask is not None and operands[1 if mask else 2] in passing
            elif term.kind in CLAMPS and self.values.of(term) != self.values.of(operands[0]):
                passes = operands[1] in passing
            else:
                passes = not passing.isdisjoint(operands)
            if passes:
                passing.add(term)
        return self.sink.term in passing

    def witness(self, *, of_gradient: bool, notes: tuple[str, ...] = ()) -> Witness:
        control = self._control()
        if control is None:
            return Witness(obstacle="no input was found at which the expression is finite")
        results: dict[Term, Argument] = {}
        steps: list[Step] = []

        def add(step: Step) -> Result:
            steps.append(step)
            return Result(len(steps) - 1)

        for term in self._order:
            if term in self._inputs or term in self.ordinary:
                results[term] = add(self._source(term, control))
                if of_gradient and (term.tracked or self.sink.term.library == "TensorFlow"):
                    add(Step("leaf", args=(results[term],)))
            elif term.kind in CONSTANTS:
                results[term] = number(term.low)
            elif term in self.choices or term.kind in ("view", "part"):
                results[term] = results[self._operands(term)[0]]
            else:
                place = Place("primary") if term is self.sink.term else None
                operands = tuple(results[operand] for operand in term.operands)
                results[term] = add(Step("arithmetic", _own_kind(term), operands, place=place))
        if of_gradient:
            loss = add(Step("call", "Tensor.sum", (results[self.root],)))
            steps += [Step("call", "Tensor.backward", (loss,)), Step("observe", "gradient")]
        else:
            steps.append(Step("observe", "value", (results[self.root],)))
        return Witness(pattern=tuple(steps), expects="non_finite", notes=notes)

    def _source(self, term: Term, control: Mapping[Term, float]) -> Step:
        """A row of two equal elements, or of one beside a zero for an op that compares them."""
        sink = self.sink
        kinds = {cause.kind for cause in self.point.causes if cause.subject is term}
        value = float(self._inputs[term] if term in self._inputs else self.ordinary[term])
        mild = float(control.get(term, value))
        if "single" in kinds:
            values = [1.0]
            controls = [1.0, 2.0]
        elif kinds & _OF_PAIRS:
            values = [value, 0.0]
            controls = [mild, 0.0]
        else:
            values = [value, value]
            controls = [mild, value if sink.family == "softmax" and self.needs_whole_row else mild]
        data, control_data = (sequence(sequence(*map(number, row))) for row in (values, controls))
        dtype = term.dtype or ("float64" if sink.term.library == "NumPy" else "float32")
        keywords = (("dtype", Constant(dtype)), ("device", Constant("device")))
        return Step("call", "torch.tensor", (data if data == control_data else Either(data, control_data),), keywords)

    def _control(self) -> dict[Term, float] | None:
        sink = self.sink
        if sink.family == "softmax":
            return {term: 1 - value for term, value in self._inputs.items()}
        for ordinary in _ORDINARY:
            inputs = dict.fromkeys(self._inputs, ordinary)
            values = self._at(inputs)
            value = values.value_of(sink.argument)
            is_inside = value is not None and value not in sink.poles and not sink.is_outside_domain(value)
            computed = (term for term in self._order if term.kind not in CONSTANTS)
            if is_inside and all(math.isfinite(end) for term in computed for end in values.of(term)):
                return inputs
        return None


def _own_kind(term: Term) -> str:
    """The ranges know a limit only as `maximum` or `minimum`, but each way to write one has its own gradient."""
    if term.kind not in CLAMPS or term.op is None:
        return term.kind
    if kind_of(term.op.name) == "clamp":
        return "clamp_min" if term.kind == "maximum" else "clamp_max"
    return name if (name := plain_name(term.op.name)) in ("fmax", "fmin") else term.kind


def _absorbs(term: Term) -> bool:
    term = unmoved(term)
    while term.kind in ("mul", "div") and term.operands[1].kind in CONSTANTS:
        term = unmoved(term.operands[0])
    return term.op is not None and (term.kind in _ABSORBING or plain_name(term.op.name) in _ABSORBING)
