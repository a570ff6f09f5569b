"""The range of a term: over all inputs, or at chosen ones."""

from __future__ import annotations

from collections.abc import Mapping

from inplace_lint.numerics import intervals
from inplace_lint.numerics.intervals import Interval
from inplace_lint.numerics.terms import CONSTANTS, Term, unmoved
from inplace_lint.ops.precision import rounded


class Ranges:
    """With `inputs`, those terms have one value each, and each term in `choices` is the operand given there."""

    def __init__(self, inputs: Mapping[Term, float] | None = None, choices: Mapping[Term, Term] | None = None) -> None:
        self._known: dict[Term, Interval] = {term: (value, value) for term, value in (inputs or {}).items()}
        self._choices = choices or {}
        self._elementwise = inputs is not None

    def of(self, term: Term) -> Interval:
        found = self._known.get(term)
        if found is None:
            found = self._known[term] = self._compute(term)
        return found

    def operands_of(self, term: Term) -> list[Interval]:
        """A Python number takes the precision of the tensor that it meets."""
        return [
            (rounded(operand.low, term.precision),) * 2 if operand.kind in CONSTANTS else self.of(operand)
            for operand in term.operands
        ]

    def value_of(self, term: Term) -> float | None:
        low, high = self.of(term)
        return low if low == high else None

    def _compute(self, term: Term) -> Interval:
        if term in self._choices:
            return self.of(self._choices[term])
        if not term.operands and term.kind != "cosine":
            return term.low, term.high
        low, high = intervals.apply(term.kind, self.operands_of(term), term.precision, elementwise=self._elementwise)
        if term.kind == "sub":  # `x - x.max()` is at most zero, whatever `x` is
            x, y = map(unmoved, term.operands)
            if y.kind in ("amax", "maximum") and x in map(unmoved, y.operands):
                return min(low, 0.0), min(high, 0.0)
            if y.kind in ("amin", "minimum") and x in map(unmoved, y.operands):
                return max(low, 0.0), max(high, 0.0)
        return low, high
