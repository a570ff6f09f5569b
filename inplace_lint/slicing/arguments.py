"""Choose the literal arguments of an op that a replay keeps."""

from __future__ import annotations

import math
import re

from inplace_lint.ops.schema import Row
from inplace_lint.tape.events import Op
from inplace_lint.tape.operands import Items
from inplace_lint.witness import OPTIMIZER_OPTIONS, Literals, Value

# Other strings name devices, files or equations, which belong to the user's machine and shapes.
WORD_PARAMETERS = frozenset({"approximate", "mode", "nonlinearity", "ord", "p", "reduce", "reduction", "rounding_mode"})
IGNORED = frozenset({"device", "dtype", "generator", "layout", "memory_format", "non_blocking", "pin_memory"})
LARGEST_SIZE = 8  # a larger integer is a size of the user's tensors, and could make a replay allocate gigabytes


def call_arguments(op: Op, row: Row) -> tuple[Literals, tuple[str, ...]]:
    """The literals that matter, and the names of the other arguments that the user passed."""
    literals: list[tuple[str, Value]] = []
    unknown: list[str] = []
    tensors = {each.param for each in op.inputs}
    for name, given in op.args.items():
        value = _flattened(given)
        if name in tensors or name in IGNORED or not name.isidentifier():
            continue
        is_size = row.layer is not None and type(value) in (int, tuple) and not _decides_form(name, row)
        if is_size or not _is_plain(name, value, is_operand=name in row.tensors):
            unknown.append(name)
        elif name not in row.defaults or value != row.defaults[name] or _decides_form(name, row) or not row.layer:
            literals.append((name, _stored(value)))
    return tuple(literals), tuple(unknown)


def optimizer_options(op: Op) -> Literals:
    """A tiny learning rate would round away in the replay, so it is kept only when it is zero."""
    return tuple(
        (name, _stored(value))
        for name, value in sorted(op.args.items())
        if name in OPTIMIZER_OPTIONS
        and isinstance(value, int | float)
        and _is_plain(name, value, is_operand=True)
        and (name != "lr" or value == 0)
    )


def _flattened(value: object) -> object:
    """A sequence as a tuple. Starred parameters take `view(2, 3)` and `view((2, 3))` alike."""
    if not isinstance(value, Items) or value.open:
        return value
    items = value.items
    return tuple(items[0].items if len(items) == 1 and isinstance(items[0], Items) and not items[0].open else items)


def _decides_form(name: str, row: Row) -> bool:
    return name == "training" or any(name in form.when for form in row.forms)


def _is_plain(name: str, value: object, is_operand: bool) -> bool:
    if type(value) is int:
        return abs(value) <= (2**31 if is_operand else LARGEST_SIZE)
    if type(value) is str:
        return name in WORD_PARAMETERS and re.fullmatch(r"[a-z_-]{1,24}", value) is not None
    if type(value) is tuple:
        return 0 < len(value) <= 5 and all(type(item) is int and abs(item) <= LARGEST_SIZE for item in value)
    return value is None or type(value) in (bool, float)


def _stored(value: object) -> Value:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    assert value is None or isinstance(value, int | float | str | tuple)
    return value
