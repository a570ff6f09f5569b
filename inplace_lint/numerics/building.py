"""Make terms in one canonical form, so that `x * x`, `x ** 2` and `x.square()` are the same term."""

from __future__ import annotations

from inplace_lint.numerics import intervals
from inplace_lint.numerics.terms import CASTS, CLAMPS, CONSTANTS, EITHER, MASKS, NUMBER, SETTING, Term, unmoved
from inplace_lint.ops.spellings import Library, Spelling
from inplace_lint.tape.events import SPELLING, Op
from inplace_lint.witness import Dtype

# What an unknown number is taken to be. Neither is a value at which anything is singular.
SMALL_SETTING = 1e-3
OTHER_SETTING = 0.37


class Builder:
    def __init__(self) -> None:
        self._terms: dict[object, Term] = {}
        self.folded: set[Term] = set()  # constants that TensorFlow can make out of two

    def number(self, value: float) -> Term:
        value = int(value) if isinstance(value, bool) else value
        return self._terms.setdefault(value, Term(NUMBER, low=value, high=value))

    def setting(self, key: object, *, is_small: bool) -> Term:
        value = SMALL_SETTING if is_small else OTHER_SETTING
        return self._terms.setdefault((SETTING, id(key)), Term(SETTING, low=value, high=value))

    def apply(self, kind: str, operands: tuple[Term, ...], op: Op | None, options: object = None) -> Term:
        library = _library(operands, op)
        if kind in CLAMPS and operands[0].kind in CONSTANTS:
            operands = operands[::-1]
        if kind != EITHER and all(operand.kind in CONSTANTS for operand in operands):
            return self._constant(kind, operands, op)
        if simpler := self._simplified(kind, operands, op, library):
            return simpler
        tracked = bool(op.tracked) if op else any(operand.tracked for operand in operands)
        key = (kind, operands, options, tracked)
        if key not in self._terms:
            dtype = _dtype(kind, operands)
            self._terms[key] = Term(kind, operands, op, tracked=tracked, dtype=dtype, library=library)
        return self._terms[key]

    def is_unit(self, term: Term) -> bool:
        """Whether a term holds vectors of length one."""
        term = unmoved(term)
        if term.kind == "div":
            length = unmoved(term.operands[1])
            length = unmoved(length.operands[0]) if length.kind in ("maximum", "add") else length
            return length.kind == "norm" and length.operands[0] is term.operands[0]
        return term.kind == "normalize"

    def _constant(self, kind: str, operands: tuple[Term, ...], op: Op | None) -> Term:
        ranges = [(operand.low, operand.high) for operand in operands]
        low, high = intervals.apply(kind, ranges, "float64", elementwise=kind not in ("sum", "prod"))
        if low == high and all(operand.kind == NUMBER for operand in operands):
            return self.number(low)
        value = low if low == high and low else OTHER_SETTING
        return Term(SETTING, op=op, low=value, high=value)

    def _simplified(self, kind: str, operands: tuple[Term, ...], op: Op | None, library: Library | None) -> Term | None:
        x, y = operands[0], operands[-1]
        if (kind == "mul" and x is y) or (kind == "pow" and y.is_number(2)):
            return self.apply("square", (x,), op)
        if kind == "sub" and (x.kind, y.kind) == ("amax", "amin") and x.operands == y.operands:
            return self.apply("spread", x.operands, op)
        if kind == "sum" and x.kind == "mul" and all(map(self.is_unit, x.operands)):
            return Term("cosine", op=op, tracked=x.tracked, library=library)
        if kind == "add" and library == "TensorFlow":
            return self._regrouped(x, y, op) or self._regrouped(y, x, op)
        return None

    def _regrouped(self, inner: Term, guard: Term, op: Op | None) -> Term | None:
        """TensorFlow's graph optimizer can turn `1 - p + eps` into `(1 + eps) - p`."""
        if guard.kind != NUMBER or inner.kind != "sub" or inner.operands[0].kind != NUMBER:
            return None
        total = inner.operands[0].low + guard.low
        constant = Term(NUMBER, low=total, high=total)
        self.folded.add(constant)
        return self.apply("sub", (constant, inner.operands[1]), op)


def _library(operands: tuple[Term, ...], op: Op | None) -> Library | None:
    if op is not None and isinstance(spelling := op.args.get(SPELLING), Spelling):
        return spelling.library
    if op is not None and op.name.startswith("torch."):
        return None
    return next((operand.library for operand in operands if operand.library), None)


def _dtype(kind: str, operands: tuple[Term, ...]) -> Dtype | None:
    if kind in CASTS:
        return kind  # type: ignore[return-value]
    dtypes = {operand.dtype for operand in operands[kind == "where" :] if operand.kind not in CONSTANTS | MASKS}
    if "float64" in dtypes:
        return "float64"
    return dtypes.pop() if len(dtypes) == 1 else None
