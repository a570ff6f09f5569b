"""The values of one-element tensors, and tests on them.

Layers keep flags such as `initialized` in buffers, so that they are saved, and loops branch on the size of a loss.
"""

from __future__ import annotations

import operator

from inplace_lint.interp import conditions
from inplace_lint.interp.values import Unknown, Value, alternatives, is_number
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import ABSENT, Items
from inplace_lint.torchmodel.state import TorchMachine

_FILLED: dict[str, Value] = {"zeros": 0, "ones": 1, "zero_": 0}
_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
# The same arguments give the same result, so a test that is spelled twice gets one answer.
_REPEATABLE = frozenset((
    *_TESTS, "any", "all", "sum", "mean", "max", "min", "abs", "norm", "isnan", "isinf", "isfinite", "detach", "cpu",
))  # fmt: skip
MAX_DEPTH = 3


def value_of(m: TorchMachine, tensor: Tensor) -> Value:
    """A number or a choice of numbers, or ABSENT."""
    value = ABSENT if tensor.storage.flag is None else m.narrow(tensor.storage.flag)
    return value if all(is_number(option) for _, option in alternatives(value)) else ABSENT


def truth(m: TorchMachine, value: Value) -> Guard:
    if not isinstance(value, Tensor):
        return ALWAYS
    if value.storage.flag is not None:
        return conditions.truth(m, m.narrow(value.storage.flag))
    op = value.made_by
    name = op.name.rpartition(".")[2] if op is not None and not value.storage.writes else ""
    if op is None or name not in _TESTS or len(op.args) != 2:
        return conditions.truth(m, number_in(m, value, m.time))
    left, right = (number_in(m, it, op.time) if isinstance(it, Tensor) else it for it in op.args.values())
    if name in _ORDERINGS:
        return conditions.ordering(m, _ORDERINGS[name], left, right)
    if not all(is_number(it) or isinstance(it, Unknown) for it in (left, right)):
        return m.guards.fresh()
    if isinstance(left, Unknown) and isinstance(right, Unknown) and left.facts is right.facts:  # a test for NaN
        return conditions.ask(m, left.facts, "is a number") ^ (name == "ne")
    return conditions.equality(m, left, right) ^ (name == "ne")


def number_in(m: TorchMachine, tensor: Tensor, time: int) -> Unknown:
    """What a one-element tensor held at some time."""
    return Unknown(scalar=True, known=m.externals.derive(_identity(tensor, time, MAX_DEPTH)))


def _identity(value: Value, time: int, depth: int) -> object:
    if not isinstance(value, Tensor):
        return value
    op = value.made_by
    writes = sum(write.time <= time for write in value.storage.writes)
    name = "" if op is None else op.name.rpartition(".")[2]
    if op is None or writes or not depth or name not in _REPEATABLE:
        return value, writes
    if name in ("detach", "cpu"):
        return _identity(op.args.get("self"), time, depth - 1)
    return name, value.output, *(_identity(it, op.time, depth - 1) for it in op.args.values())


def follow(m: TorchMachine, op: Op, result: Tensor, *, is_written: bool) -> None:
    """Note the value that an op gives its result."""
    name = op.name.rpartition(".")[2]
    storage = result.storage
    if is_written and storage.flag is not None:
        storage.flag = m.updated(storage.flag, _written(m, op, name), ALWAYS)
    elif not op.inputs and name == "tensor":
        storage.flag = _single(op.args.get("data"))
    elif not op.inputs and name in _FILLED:
        storage.flag = _FILLED[name] if _single(op.args.get("size")) == 1 else None
    elif name in _TESTS and len(op.inputs) == 1 and is_number(other := op.args.get("other")):
        value = value_of(m, op.inputs[0].tensor)
        storage.flag = None if value is ABSENT else m.fork(value, lambda number: _TESTS[name](number, other))


def _single(data: Value) -> Value:
    while isinstance(data, Items) and len(data.items) == 1 and not data.open:
        data = data.items[0]
    return data if is_number(data) else None


def _written(m: TorchMachine, op: Op, name: str) -> Value:
    value: Value = _FILLED.get(name, op.args.get("src" if name == "copy_" else "value"))
    if name not in ("zero_", "fill_", "copy_", "__setitem__"):
        return Unknown()
    value = value_of(m, value) if isinstance(value, Tensor) else value
    return value if is_number(value) else Unknown()
