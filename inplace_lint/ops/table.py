"""Look up what an op saves, aliases and writes. `python -m tools.op_table` generates the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

import msgspec

from inplace_lint.ops.records import lines_by_name
from inplace_lint.ops.schema import IS_GIVEN, IS_NUMBER, IS_TENSOR, MISSING, UNKNOWN, Form, Row, Scalar

DATA_FILE = "table.jsonl"


@cache
def row(name: str) -> Row | None:
    """The row of `torch.relu`, `Tensor.add_`, `torch.nn.Conv2d` and so on. Each public spelling has its own."""
    line = lines_by_name(DATA_FILE).get(name)
    return None if line is None else msgspec.json.decode(line, type=Row)


def names() -> Iterable[str]:
    return lines_by_name(DATA_FILE).keys()


def select_form(row: Row, describe: Callable[[str], object]) -> Form:
    """The form for a call. `describe` maps a parameter to its literal value, IS_TENSOR, MISSING or UNKNOWN."""
    for form in row.forms:
        for param, wanted in form.when.items():
            value = describe(param)
            if not _satisfies(row.defaults.get(param) if value == MISSING else value, wanted):
                break
        else:
            return form
    return row.forms[-1]


def _satisfies(value: object, wanted: Scalar) -> bool:
    if wanted == IS_GIVEN:
        return value is not None
    if wanted == IS_NUMBER:
        return value == UNKNOWN or isinstance(value, int | float)
    if isinstance(wanted, bool) and value not in (UNKNOWN, IS_TENSOR):
        return bool(value) is wanted  # torch tests flags for truth, so `nn.ReLU(0.2)` works in place
    if isinstance(value, tuple | list) and isinstance(wanted, int):
        return set(map(repr, value)) == {repr(wanted)}  # a size of (1, 1) is a size of 1
    return value == wanted
