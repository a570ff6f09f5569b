"""The values of one-element tensors. Layers keep flags such as `initialized` in buffers, so that they are saved."""

from __future__ import annotations

import operator

from inplace_lint.interp.values import Unknown, alternatives, is_number
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, Items, Value
from inplace_lint.torchmodel.state import TorchMachine

_FILLED = {"zeros": 0, "ones": 1, "zero_": 0}
_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def value_of(m: TorchMachine, tensor: Tensor) -> Value:
    """A number or a choice of numbers, or ABSENT."""
    value = ABSENT if tensor.storage.flag is None else m.narrow(tensor.storage.flag)
    return value if all(is_number(option) for _, option in alternatives(value)) else ABSENT


def follow(m: TorchMachine, op: Op, result: Tensor, *, is_written: bool) -> None:
    """Note the value that an op gives its result."""
    name, storage = op.name.rpartition(".")[2], result.storage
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
    value = _FILLED.get(name, op.args.get("src" if name == "copy_" else "value"))
    if name not in ("zero_", "fill_", "copy_", "__setitem__"):
        return Unknown()
    value = value_of(m, value) if isinstance(value, Tensor) else value
    return value if is_number(value) else Unknown()
