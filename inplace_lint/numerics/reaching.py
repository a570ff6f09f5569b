"""Find inputs at which a term takes a given value, and what in its construction lets it.

A range says only that a value is not ruled out. The default rules need more: a square that is zero, a clamp at its
bound, a sigmoid that saturates. Where the author has guarded a value, there is no answer.
"""

from __future__ import annotations

import math
from itertools import product

from msgspec import Struct, field
from msgspec.structs import replace

from inplace_lint.numerics import intervals
from inplace_lint.numerics.building import OTHER_SETTING
from inplace_lint.numerics.ranges import Ranges
from inplace_lint.numerics.terms import (
    CASTS,
    CLAMPS,
    CONSTANTS,
    EITHER,
    FREE,
    MASKS,
    MOVES,
    NETWORK,
    NUMBER,
    SETTING,
    Term,
    below,
    dependence,
    nearest,
    unmoved,
)
from inplace_lint.ops.precision import LIMITS, rounded
from inplace_lint.tape.events import Tape
from inplace_lint.tape.guards import Guard

LARGEST_GUARD = 0.011  # a constant this close to a whole number is taken for an epsilon
SATURATING = frozenset(("sigmoid", "softmax", "tanh"))
LABEL = "label"  # a cause: data that is 0 or 1
_SELECTIONS = frozenset(("where", "subset"))


class Cause(Struct, frozen=True):
    """`term` gets to the value because its `subject` is `value`. `kind` is FREE if nothing shows that it ever is."""

    kind: str
    term: Term
    subject: Term
    value: float


class Point(Struct, frozen=True):
    """Inputs that give a value, on the paths of `guard`, where each term in `choices` is the operand given there.

    `through` holds the terms on the way. `lost` pairs the constants that rounding undid with the terms that use
    them. A `patched` point needs elements of a tensor that the author has partly replaced.
    """

    guard: Guard
    causes: tuple[Cause, ...] = ()
    choices: dict[Term, Term] = field(default_factory=dict)
    through: tuple[Term, ...] = ()
    lost: tuple[tuple[Term, Term], ...] = ()
    patched: bool = False

    @property
    def inputs(self) -> dict[Term, float]:
        return {cause.subject: cause.value for cause in self.causes}

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(cause.kind for cause in self.causes)

    @property
    def is_constructed(self) -> bool:
        return bool(self.causes) and FREE not in self.kinds


class PointSearch:
    """The searches on the paths of one guard. They draw on the tape's budget."""

    def __init__(self, tape: Tape, ranges: Ranges, guard: Guard) -> None:
        self.guards = tape.guards
        self.ranges = ranges
        self.start = Point(guard)
        self._budget = tape.budget
        self._known: dict[tuple[Term, float], Point | None] = {}

    def reach(self, term: Term, value: float) -> Point | None:
        if (term, value) not in self._known:
            self._budget.spend()
            low, high = self.ranges.of(term)
            point = self._reach(term, value) if low <= value <= high else None
            self._known[term, value] = point and replace(point, through=(term, *point.through))
        return self._known[term, value]

    def _reach(self, term: Term, value: float) -> Point | None:
        kind = term.kind
        if kind in CONSTANTS:
            return self.start if kind == NUMBER else None
        if kind == "where":
            return self._branch(term, value)
        if kind in _SELECTIONS or kind in ("wave", "normalize", "pattern"):
            return None
        if kind == "part":
            return self._part(term, value)
        if kind == "amax" and unmoved(term.operands[0]).kind == "softmax" and value == 0:
            return None  # the largest probability never is
        if kind in MOVES or kind in CASTS or kind in ("mean", "amax", "amin"):
            return self.reach(term.operands[0], value)
        if kind in (EITHER, "join"):
            return self._either(term, value) if kind == EITHER else self._joined(term, value)
        if kind in SATURATING or _is_written_sigmoid(term):
            return self._saturated(term, value)
        if kind in CLAMPS:
            return self._clamped(term, value)
        if kind in ("add", "sub", "mul", "div"):
            return self._binary(term, value)
        if kind == "neg":
            return self.reach(term.operands[0], -value)
        if kind in MASKS or (kind == "cosine" and abs(value) == 1):
            return self._caused("mask" if kind in MASKS else kind, term, term, value)
        if kind in ("square", "pow", "sqrt") and value == 1 and (point := self.reach(term.operands[0], 1)):
            return point
        return self._zero(term) if value == 0 and term.operands else self._free(term, value)

    def _caused(self, kind: str, term: Term, subject: Term, value: float) -> Point:
        return replace(self.start, causes=(Cause(kind, term, subject, value),))

    def _free(self, term: Term, value: float) -> Point | None:
        return self._caused(FREE, term, term, value) if math.isfinite(value) else None

    def _zero(self, term: Term) -> Point | None:
        kind = term.kind
        operand = term.operands[0]
        if kind in ("var", "std", "spread", "relu"):
            return self._caused(kind, term, operand, 0)
        if kind == "hypot":
            return self._all([self._vanishing(term, each) for each in term.operands])
        is_even = kind == "pow" and term.operands[1].kind == NUMBER and term.operands[1].low % 2 == 0
        if kind in ("square", "abs", "norm") or is_even:
            return self._vanishing(term, operand)
        return self.reach(operand, 0) if kind in ("sum", "prod", "sqrt", "pow") else self._free(term, 0)

    def _vanishing(self, term: Term, operand: Term) -> Point | None:
        inner = self.reach(operand, 0)
        if inner is None or not inner.causes or inner.kinds & SATURATING or inner.lost:
            return inner
        cause = Cause(term.kind if term.kind in ("abs", "norm") else "square", term, operand, 0)
        return replace(self.start, causes=(cause,), guard=inner.guard, choices=inner.choices, patched=inner.patched)

    def _part(self, term: Term, value: float) -> Point | None:
        """Some elements can have a value that the whole tensor cannot."""
        point = self.reach(term.operands[0], value)
        whole = unmoved(term)
        if point is not None and (point.is_constructed or whole.kind not in (FREE, NETWORK)):
            return point
        if point is not None or whole.kind in (*_SELECTIONS, "normalize", "join"):
            free = self._free(term, value)
            return free and replace(free, patched=whole.kind in (*_SELECTIONS, "join"))
        return None

    def _either(self, term: Term, value: float) -> Point | None:
        found = []
        for guard, option in zip(term.guards, term.operands, strict=True):
            point = self.reach(option, value) if self.guards.meet(guard, self.start.guard) else None
            if point and (path := self.guards.both(guard, point.guard)):
                found.append(replace(point, guard=path, choices={**point.choices, term: option}))
        return max(found, key=lambda point: (point.is_constructed, bool(point.causes)), default=None)

    def _branch(self, term: Term, value: float) -> Point | None:
        """A `where` is a guard, unless it picks by something else, as in `where(label == 1, p, 1 - p)`."""
        mask, *branches = term.operands
        if any(branch.kind in CONSTANTS for branch in branches):
            return None
        if any(map(dependence({each for each in below(mask) if each.kind not in CONSTANTS}), branches)):
            return None
        is_probability = _is_complement(*branches) or _is_complement(*reversed(branches))
        for branch in branches:
            if (point := self.reach(branch, value)) and point.causes and (is_probability or point.kinds <= SATURATING):
                return replace(point, choices={**point.choices, term: branch})
        return None

    def _mixed(self, term: Term) -> Point | None:
        """The zero of `p * label + (1 - p) * (1 - label)`, where each product needs a different factor."""
        for factors in product(*(each.operands for each in term.operands)):
            point = self._all([self.reach(factor, 0) for factor in factors])
            if point is not None and point.kinds - SATURATING <= {FREE, "mask"} and point.kinds & SATURATING:
                labels = [replace(cause, kind=LABEL) for cause in point.causes if cause.kind not in SATURATING]
                if not any(cause.subject.kind == NETWORK for cause in labels):
                    return replace(point, causes=(*(each for each in point.causes if each.kind in SATURATING), *labels))
        return None

    def _joined(self, term: Term, value: float) -> Point | None:
        points = [self.reach(operand, value) for operand in term.operands]
        first = points[0]
        if first is None or not all(points):
            return None
        return replace(first, choices={**first.choices, term: term.operands[0]})

    def _saturated(self, term: Term, value: float) -> Point | None:
        limits = LIMITS[term.precision]
        kind = term.kind
        subject = term.operands[0]
        sign = 1
        if kind == "div":
            kind = "sigmoid"
            subject = softplus_exponent(term.operands[1]) or term
            sign = -1
            if subject.kind == "neg":
                subject = subject.operands[0]
                sign = 1
        at = {
            "sigmoid": {0.0: limits.sigmoid_zero, 1.0: limits.sigmoid_one},
            "softmax": {0.0: limits.softmax_zero, 1.0: limits.sigmoid_one},
            "tanh": {-1.0: -limits.tanh_one, 1.0: limits.tanh_one},
        }[kind].get(value)
        return self._free(term, value) if at is None else self._caused(kind, term, subject, sign * at)

    def _clamped(self, term: Term, value: float) -> Point | None:
        x, limit = term.operands
        if limit.kind == EITHER:
            options = zip(limit.guards, limit.operands, strict=True)
            guard, option = next(((g, each) for g, each in options if each.is_number(value)), (None, limit))
            if guard is not None and (path := self.guards.both(guard, self.start.guard)):
                return replace(self._caused("clamp", term, x, value), guard=path, choices={limit: option})
        if limit.kind != NUMBER:
            return None
        bound = rounded(limit.low, term.precision)
        if bound != value:
            return self.reach(x, value)
        subject = x.operands[0] if x.kind in CLAMPS and x.op is term.op else x
        if unmoved(subject, whole=True).kind in _SELECTIONS:
            return None
        inner = self.reach(x, value)
        if _rounds_away(limit, term):
            return replace(self._caused("clamp", term, subject, value), lost=((limit, term),))
        return inner if inner and inner.kinds & SATURATING else self._caused("clamp", term, subject, value)

    def _binary(self, term: Term, value: float) -> Point | None:
        kind, (x, y) = term.kind, term.operands
        if value == 0 and kind in ("mul", "div"):
            points = [point for factor in term.operands[: 1 + (kind == "mul")] if (point := self.reach(factor, 0))]
            return max(points, key=lambda point: (point.is_constructed, "mask" not in point.kinds), default=None)
        if math.isinf(value):
            return self.reach(y, 0) if kind == "div" else None
        if value == 0 and kind == "add" and x.kind == y.kind == "mul" and (mixed := self._mixed(term)):
            return mixed
        ranges = self.ranges.operands_of(term)
        ends = [[end for end in dict.fromkeys(each) if math.isfinite(end)] for each in ranges]
        for pair in ([(0.0, 0.0)] if kind == "add" and value == 0 else []) + list(product(*ends)):
            if intervals.apply(kind, [(end, end) for end in pair], term.precision) == (value, value):
                point = self._at(term, pair, value)
                if point is not None:
                    return point
        low, high = self.ranges.of(term)
        return None if value in (low, high) else self._between(term, x, y, value)

    def _at(self, term: Term, values: tuple[float, ...], result: float) -> Point | None:
        pairs = list(zip(term.operands, values, strict=True))
        variables = [(operand, value) for operand, value in pairs if operand.kind != NUMBER]
        if len(variables) > 1 and any(unmoved(operand).kind in (FREE, NETWORK) for operand, _ in variables):
            return None  # as below, without a search of the whole residual stream
        points = [self.reach(operand, value) for operand, value in variables]
        constants = [(operand, value) for operand, value in pairs if operand.kind == NUMBER]
        point = self._all(points)
        if point is None or any(rounded(operand.low, term.precision) != value for operand, value in constants):
            return None
        is_masked_guard = "mask" in point.kinds and len(point.kinds) > 1  # `x + (x == 0) * eps`
        if len(points) > 1 and (is_masked_guard or FREE in point.kinds):
            return None
        is_unchanged = term.kind in ("add", "sub") and result in values
        lost = [
            (operand, term)
            for operand, value in constants
            if _rounds_away(operand, term) or (is_unchanged and value != result and 0 < abs(value) <= LARGEST_GUARD)
        ]
        return replace(point, lost=(*point.lost, *lost))

    def _between(self, term: Term, x: Term, y: Term, value: float) -> Point | None:
        """A value inside the range."""
        constant, other = (x, y) if x.kind in CONSTANTS else (y, x)
        if constant.kind not in CONSTANTS:
            is_guarded = term.kind == "add" and any(map(_is_guard, term.operands))
            may_cancel = value != 0 and (
                unmoved(x) in nearest(y, 8) or unmoved(y) in nearest(x, 8)
            )  # `x - 2 * relu(x)`
            return None if is_guarded or may_cancel else self._free(term, value)
        if term.kind in ("add", "sub"):
            return self._shifted(term, constant, other, value)
        if constant.kind == SETTING or (term.kind == "div" and constant is x) or not constant.low:
            return self._free(term, value)
        return self.reach(other, value / constant.low if term.kind == "mul" else value * constant.low)

    def _shifted(self, term: Term, constant: Term, other: Term, value: float) -> Point | None:
        """An epsilon, or any positive number added to what must not be zero, counts as the author's guard."""
        amount = rounded(constant.low, term.precision)
        is_lost = _rounds_away(constant, term)
        if constant.kind == SETTING and term.kind == "sub" and value == 0 and constant.low == OTHER_SETTING:
            return self._free(term, value)  # what is subtracted may be a target, which needs no gradient
        if constant.kind == SETTING or not math.isfinite(amount) or 0 < abs(amount - round(amount)) <= LARGEST_GUARD:
            return None
        if term.kind == "add":
            point = None if amount > 0 and value == 0 and not is_lost else self.reach(other, value - amount)
        else:
            point = self.reach(other, amount + value if other is term.operands[0] else amount - value)
        return replace(point, lost=(*point.lost, (constant, term))) if point and is_lost else point

    def _all(self, points: list[Point | None]) -> Point | None:
        merged = self.start
        for point in points:
            if point is None or not (guard := self.guards.both(merged.guard, point.guard)):
                return None
            inputs = merged.inputs
            if any(inputs.get(cause.subject, cause.value) != cause.value for cause in point.causes):
                return None
            merged = Point(
                guard,
                (*merged.causes, *(cause for cause in point.causes if cause.subject not in inputs)),
                {**merged.choices, **point.choices},
                tuple(dict.fromkeys((*merged.through, *point.through))),
                tuple(dict.fromkeys((*merged.lost, *point.lost))),
                merged.patched or point.patched,
            )
        return merged


def _rounds_away(constant: Term, user: Term) -> bool:
    """Whether a constant such as `1 - 1e-8` is a whole number in the precision of the term that uses it."""
    value = rounded(constant.low, user.precision)
    return value != constant.low and value % 1 == 0 and abs(value) <= 1


def _is_complement(term: Term, of: Term) -> bool:
    return term.kind == "sub" and term.operands[0].is_number(1) and term.operands[1] is of


def _is_guard(term: Term) -> bool:
    """A small number, perhaps under a mask or a condition."""
    term = unmoved(term)
    if term.kind in ("mul", EITHER):
        return any(map(_is_guard, term.operands))
    return term.kind in MASKS or term.kind == SETTING or (term.kind == NUMBER and 0 < term.low <= LARGEST_GUARD)


def softplus_exponent(term: Term) -> Term | None:
    """The `x` of `1 + exp(x)`."""
    if term.kind == "add":
        for one, other in (term.operands, term.operands[::-1]):
            if one.is_number(1) and other.kind == "exp":
                return other.operands[0]
    return None


def _is_written_sigmoid(term: Term) -> bool:
    return term.kind == "div" and term.operands[0].is_number(1) and softplus_exponent(term.operands[1]) is not None
