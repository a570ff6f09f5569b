"""When two calls in one run are alike: objects are the same ones, and data is of the same sort."""

from __future__ import annotations

from inplace_lint.interp.values import (
    Args,
    Dict,
    Function,
    Generator,
    GuardedElement,
    Instance,
    Partial,
    Seq,
    Unknown,
    Value,
)
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import LITERALS, Choice, SliceValue
from inplace_lint.torchmodel.summaries.shapes import NoShape, of_guard

MAX_PARTS = 48


class Given:
    """The arguments of a call. Calls with equal keys have corresponding parts at each place."""

    def __init__(self, args: Args) -> None:
        self.parts: list[Value] = []
        self.key = args.is_open, *args.keywords, *map(self._key_of, args.values)

    def _key_of(self, value: Value) -> object:
        if type(value) in LITERALS:
            return type(value), value
        if len(self.parts) > MAX_PARTS:
            raise NoShape
        self.parts.append(value)
        if type(value) is Tensor:
            return _of_tensor(value)
        if type(value) is Unknown:
            return _of_unknown(value)
        if type(value) is Choice:
            return Choice, *(self._key_of(option) for _, option in value.options)
        if type(value) is GuardedElement:
            return GuardedElement, self._key_of(value.value)
        if type(value) is Seq:
            return self._of_container(value, value.items, (value.kind, value.open))
        if type(value) is Dict:
            return self._of_container(value, list(value.entries.values()), (value.open, *value.entries))
        if type(value) is Instance and not value.cls.managed and (value.cls.is_record or value.contents is not None):
            return self._of_container(value, [*value.attributes.values(), value.contents], value.cls)
        if type(value) is Function:
            return value.node, value.scope
        if type(value) is Partial:
            return self._key_of(value.function), *map(self._key_of, value.args.values)
        if type(value) is Generator:
            raise NoShape
        return SliceValue if type(value) is SliceValue else value

    def _of_container(self, container: Value, items: list[Value], kind: object) -> object:
        is_long = len(self.parts) + len(items) > MAX_PARTS // 2
        return (container, len(items)) if is_long else (kind, *map(self._key_of, items))


def _of_tensor(tensor: Tensor) -> object:
    if tensor.superseded:  # whether the changed values are read is a finding of its own
        raise NoShape
    history = tensor.history
    graph = of_guard(history.needs_grad), of_guard(history.leaf), bool(tensor.storage.inference)
    return graph, tensor.layout, tensor.protection, tensor.proven


def _of_unknown(value: Unknown) -> object:
    role = value.role
    tensor = value.tensor
    if role is not None and (role.is_module or role.in_module or role.weights or role.optimizer):
        return value
    if value.scalar:
        return value.default if type(value.default) in LITERALS else ...
    if tensor is not None and tensor.superseded:
        raise NoShape
    has_graph = value.origin is not None or (tensor is not None and tensor.history.op is not None)
    return has_graph, value.maybe_needs_grad
