"""The result of a call, in a form from which that of a like call can be made."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, TypeAlias

from msgspec import field

from inplace_lint.interp.values import (
    Class,
    Dict,
    Function,
    GuardedElement,
    Instance,
    ProjectModule,
    Seq,
    Unknown,
    Value,
)
from inplace_lint.ops.schema import RESULT
from inplace_lint.tape.events import History, Op, Storage, Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import LITERALS, Choice, External, SliceValue
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel import record, tensors
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries.links import tensor_of

MAX_PARTS = 64
_LASTING = frozenset((*LITERALS, External, Class, ProjectModule, SliceValue, type(Ellipsis)))


class NoOutline(Exception):
    """A result is large, or holds something that cannot be made again."""


class Repeat(Record):
    """A like call, with the parts of its arguments and the one op that stands for it."""

    m: TorchMachine
    parts: list[Value]
    op: Op
    made: dict[Value, Value] = field(default_factory=dict)
    storages: dict[Storage, Storage] = field(default_factory=dict)

    def tensor(self, place: int) -> Tensor:
        part = self.parts[place]
        assert isinstance(part, (Tensor, Unknown))
        return record.as_tensor(self.m, part)


Maker: TypeAlias = Callable[[Repeat], Any]


class Outliner:
    """For a call that began at `time` on the tape's clock and at `began` on that of objects, and has just returned."""

    def __init__(self, m: TorchMachine, parts: list[Value], time: int, began: int) -> None:
        self.sources: set[Op] = set()  # the ops that gradients of the result go to first
        self._guards = m.guards
        self._path = m.path
        self._time, self._began = time, began
        self._places = {id(it): place for place, part in enumerate(parts) for it in (part, tensor_of(part)) if it}
        self._count = 0

    def outline(self, value: Value) -> Maker:
        if type(value) in _LASTING or (type(value) is Function and value.scope.kind == "module"):
            return lambda _: value
        if (place := self._places.get(id(value))) is not None:
            return lambda repeat: repeat.parts[place]
        self._count += 1
        if self._count > MAX_PARTS:
            raise NoOutline
        make = self._new(value)

        def make_once(repeat: Repeat) -> Value:
            if value not in repeat.made:
                repeat.made[value] = make(repeat)
            return repeat.made[value]

        return make_once

    def _new(self, value: Value) -> Maker:
        if type(value) is Tensor:
            return self._tensor(value)
        if type(value) is Unknown:
            return self._unknown(value)
        if type(value) is Choice:
            return self._choice(value)
        if type(value) is GuardedElement:
            guard = self._relative(value.guard)
            inner = self.outline(value.value)
            return lambda repeat: GuardedElement(guard, inner(repeat))
        if not isinstance(value, (Seq, Dict, Instance)):
            raise NoOutline
        if value.born < self._began:
            return lambda _: value
        return self._container(value)

    def _relative(self, guard: Guard) -> Guard:
        """What a guard adds to the path of the call."""
        return ALWAYS if guard == self._path else self._guards.given(guard, self._path)

    def _choice(self, choice: Choice[Value]) -> Maker:
        options = []
        rest = ALWAYS
        for guard, option in choice.options:
            relative = self._guards.both(rest, self._relative(guard))
            rest = self._guards.without(rest, relative)
            if relative:
                options.append((relative, self.outline(option)))
        return lambda repeat: Choice([(guard, make(repeat)) for guard, make in options])

    def _container(self, value: Seq | Dict | Instance) -> Maker:
        exists = self._relative(value.created_under)

        def under(repeat: Repeat) -> Guard:
            return repeat.m.guards.both(repeat.m.path, exists)

        if isinstance(value, Seq):
            items = list(map(self.outline, value.items))
            seq = replace(value, more=None)
            return lambda repeat: replace(seq, items=[make(repeat) for make in items], created_under=under(repeat))
        if isinstance(value, Dict):
            entries = {key: self.outline(it) for key, it in value.entries.items()}
            table = replace(value)
            return lambda repeat: replace(
                table, entries={key: make(repeat) for key, make in entries.items()}, created_under=under(repeat)
            )
        attributes = {name: self.outline(it) for name, it in value.attributes.items()}
        contents = self.outline(value.contents)
        role = value.role and replace(value.role, kind=None)
        if role and role.optimizer:
            raise NoOutline
        return lambda repeat: Instance(
            cls=value.cls,
            created_under=under(repeat),
            site=value.site,
            attributes={name: make(repeat) for name, make in attributes.items()},
            contents=contents(repeat),
            role=role and replace(role),
        )

    def _unknown(self, value: Unknown) -> Maker:
        role = value.role
        if value.scalar or (role and (role.is_module or role.in_module or role.weights or role.optimizer)):
            return lambda _: value
        if value.tensor is not None and (value.tensor.storage.role != "foreign" or value.tensor.base):
            tensor = self.outline(value.tensor)
            return lambda repeat: Unknown(tensor=tensor(repeat))
        if has_origin := value.origin is not None:
            self.sources.add(value.origin)
        name = value.name
        default = value.default
        maybe_needs_grad = value.maybe_needs_grad
        cut = value.cut
        return lambda repeat: Unknown(
            name, default=default, origin=repeat.op if has_origin else None, maybe_needs_grad=maybe_needs_grad, cut=cut
        )

    def _tensor(self, tensor: Tensor) -> Maker:
        if self._is_old(tensor):
            self._require_no_graph(tensor)
            return lambda _: tensor
        history = tensor.history
        if tensor.storage.role == "parameter" and tensor.base is None:
            weight = replace(tensor, history=copy(history))
            return lambda repeat: tensors.duplicate(repeat.m, weight)
        base = tensor.base
        while base is not None and id(base) not in self._places and not self._is_old(base):
            base = base.base
        if base is not None and id(base) not in self._places:
            self._require_no_graph(base)
        shares_history = base is not None and base.history is history
        if history.leaf and not shares_history:
            raise NoOutline
        source = history.op if history.needs_grad and not shares_history else None
        is_tracked = source is not None
        self.sources.update(filter(None, [source]))
        like = replace(tensor)
        storage = tensor.storage
        is_saved = bool(storage.saves)
        role = storage.role
        flag = storage.flag
        place = self._places.get(id(base))

        def make(repeat: Repeat) -> Value:
            m = repeat.m
            op = repeat.op
            if base is None:
                result = record.new_tensor(m, op, len(repeat.made), tracked=is_tracked)
                result.storage.role, result.storage.flag = role, flag
                result.storage = result.counter = repeat.storages.setdefault(storage, result.storage)
                if is_saved:
                    record.record_save(m, op, RESULT, result, op.tracked)
            else:
                result = record.alias(base if place is None else repeat.tensor(place), op)
                if not shares_history:
                    result.history = History(op, op.tracked) if is_tracked else History()
            if like.counter is not storage:
                result.counter = object()
            result.proven = like.proven
            result.is_view = like.is_view
            result.partial = like.partial
            result.layout = like.layout
            result.protection = like.protection
            result.protected_by = like.protection and op
            return result

        return make

    def _require_no_graph(self, older: Tensor) -> None:
        """In `[t[:n] for t in unknown]`, `t` is no part of the arguments, and yet a like call has another."""
        if older.history.needs_grad and older.history.op is not None and not older.history.leaf:
            raise NoOutline

    def _is_old(self, tensor: Tensor) -> bool:
        """One that no op made, and that is no weight, is as good as new."""
        return tensor.made_at <= self._time and (tensor.made_by is not None or tensor.storage.role != "value")
