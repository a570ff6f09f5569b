"""Choose the literal arguments of an op that a pattern keeps."""

from __future__ import annotations

import re

from inplace_lint.ops.schema import Row
from inplace_lint.tape.operands import Items, Operand
from inplace_lint.witness import Argument, Sample, number, sequence

# These belong to the user's machine and shapes, as do strings other than the `WORD_PARAMETERS`.
IGNORED = frozenset((
    "bidirectional", "device", "dtype", "generator", "layout", "memory_format", "non_blocking", "pin_memory",
))  # fmt: skip
WORD_PARAMETERS = frozenset({"approximate", "mode", "nonlinearity", "ord", "p", "reduce", "reduction", "rounding_mode"})
LARGEST_OPERAND = 2**31
LARGEST_SIZE = 8  # a larger integer is a size of the user's tensors, and could make a replay allocate gigabytes
MAX_AXES = 5


def kept_or_made_up(name: str, value: Operand, row: Row) -> Argument:
    takes_sizes = name not in row.tensors and row.layer is None  # a layer's are those of the user's weights
    match value:
        case None | bool():
            return value
        case float():
            return number(value)
        case int() if name in row.tensors and abs(value) <= LARGEST_OPERAND:
            return value
        case int() if takes_sizes and abs(value) <= LARGEST_SIZE:
            return value
        case str() if name in WORD_PARAMETERS and re.fullmatch(r"[a-z_-]{1,24}", value):
            return value
        case Items(items=(Items() as inner,)):  # `permute((1, 0))` is `permute(1, 0)`
            return kept_or_made_up(name, inner, row)
        case Items(items=items, open=False) if takes_sizes and 0 < len(items) <= MAX_AXES:
            sizes = [item for item in items if type(item) is int and abs(item) <= LARGEST_SIZE]
            if len(sizes) == len(items):
                return sequence(*sizes)
    return Sample()
