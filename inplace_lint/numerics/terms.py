"""Terms: the arithmetic behind a tensor, with its shapes and spellings removed."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator
from functools import cache
from itertools import islice

from msgspec import Struct

from inplace_lint.ops import arithmetic
from inplace_lint.ops.spellings import Library
from inplace_lint.tape.events import GRADIENT, Op, Tensor
from inplace_lint.tape.guards import Guard
from inplace_lint.witness import Dtype

# Besides the kinds of `ops.arithmetic`, a term may be one of these.
NUMBER = "number"
SETTING = "setting"  # a number that is not known, and is taken to be harmless
FREE = "free"  # any values from `low` to `high`
NETWORK = "network"  # the output of a layer with weights
EITHER = "either"  # one of its operands, each under its guard

CONSTANTS = frozenset((NUMBER, SETTING))
MOVES = frozenset(("view", "part", "detach"))  # they rearrange or drop elements, and change none
CASTS = frozenset(("float16", "bfloat16", "float32", "float64"))
COMPARISONS = frozenset(("gt", "ge", "lt", "le", "eq", "ne"))
MASKS = COMPARISONS | {"not", "and", "or", "test"}
CLAMPS = frozenset(("maximum", "minimum"))
_REDUCTIONS = CLAMPS | {"sum", "prod", "mean", "norm", "var", "std", "amax", "amin"}


class Term(Struct, eq=False):
    """Equal arithmetic on equal operands is one term, and `op` is the first op that computed it.

    A constant's value is `low`. A leaf keeps its `tensor`. `dtype` is None unless the code names it.
    """

    kind: str
    operands: tuple[Term, ...] = ()
    op: Op | None = None
    low: float = -math.inf
    high: float = math.inf
    tracked: bool = False
    dtype: Dtype | None = None
    library: Library | None = None
    tensor: Tensor | None = None
    guards: tuple[Guard, ...] = ()

    @property
    def precision(self) -> Dtype:
        return self.dtype or ("float64" if self.library == "NumPy" else "float32")

    def is_number(self, value: float) -> bool:
        return self.kind == NUMBER and self.low == value


def unmoved(term: Term, *, whole: bool = False) -> Term:
    """The term whose values this one holds: all of them if `whole`."""
    while (term.kind in MOVES or term.kind in CASTS) and not (whole and term.kind == "part"):
        term = term.operands[0]
    return term


def below(term: Term, *, until: Callable[[Term], bool] = lambda _: False) -> Iterator[Term]:
    """A term and those that it is computed from, nearest first, but none from under one that `until` holds of."""
    found = [term]
    seen = {term}
    for current in found:
        yield current
        for operand in () if until(current) else current.operands:
            if operand not in seen:
                seen.add(operand)
                found.append(operand)


def nearest(term: Term, count: int) -> list[Term]:
    """For a pattern that is a few ops long."""
    return list(islice(below(term), count))


def dependence(sources: Container[Term]) -> Callable[[Term], bool]:
    """A test of whether a term is one of the sources, or is computed from one."""

    @cache
    def depends(term: Term) -> bool:
        return term in sources or any(map(depends, term.operands))

    return depends


def is_total(term: Term) -> bool:
    """Whether a term is one number for the whole batch."""

    def is_fixed(each: Term) -> bool:
        if each.kind in CONSTANTS or _reduces_all(each.op):
            return True
        makers = [edge.tensor.made_by for edge in each.op.inputs] if each.op and each.op.name != GRADIENT else []
        return bool(each.operands) or (each.kind == FREE and bool(makers) and all(map(_reduces_all, makers)))

    return all(map(is_fixed, below(term, until=lambda each: _reduces_all(each.op))))


def _reduces_all(op: Op | None) -> bool:
    if op is None or op.form is None:
        return False
    kind = arithmetic.kind_of(op.name)
    if kind == "mse":
        return op.args.get("reduction") != "none"
    is_reduction = kind in _REDUCTIONS and "pool" not in op.name.lower() and "other" not in op.args
    return is_reduction and op.args.get("dim") is None and op.args.get("axis") is None
