"""Terms: the arithmetic behind a tensor, with its shapes and spellings removed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from inplace_lint.ops.spellings import Library
from inplace_lint.tape.events import Op, Tensor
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


@dataclass(slots=True, eq=False)
class Term:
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


def below(term: Term, limit: int = 64) -> Iterator[Term]:
    """A term and those that it is computed from, nearest first."""
    found = [term]
    seen = {term}
    for current in found:
        yield current
        for operand in current.operands:
            if operand not in seen and len(found) < limit:
                seen.add(operand)
                found.append(operand)
