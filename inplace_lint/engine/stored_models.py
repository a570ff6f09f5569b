"""The summary that a model's entry point leaves for the later ones of its file, as bytes for the cache."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from inplace_lint.interp.values import Seq
from inplace_lint.tape.events import Layout
from inplace_lint.tape.operands import ABSENT, Value
from inplace_lint.torchmodel.summaries.records import OTHER, Model, Output, Ran


class _Tensor(Struct, array_like=True, tag=True):
    layout: Layout
    needs_grad: bool
    is_saved: bool
    is_entangled: bool


class _Items(Struct, array_like=True, tag=True):
    kind: Literal["list", "tuple", "set"]
    items: list[_Plain]
    fields: tuple[str, ...]


class _Mark(Struct, array_like=True, tag=True):
    is_absent: bool


_Plain: TypeAlias = _Tensor | _Items | _Mark | bool | int | float | str | None


class _Model(Struct, array_like=True, kw_only=True):
    result: _Plain
    saves_inputs: bool
    aliases_inputs: bool
    keeps_state: bool
    constructor: dict[str, _Plain]
    forward: dict[str, _Plain]


def encode(model: Model) -> bytes:
    """Empty for a literal that MessagePack cannot hold."""
    stored = _Model(
        result=_plain(model.ran.result),
        saves_inputs=model.ran.saves_inputs,
        aliases_inputs=model.ran.aliases_inputs,
        keeps_state=model.keeps_state,
        constructor={name: _plain(value) for name, value in model.constructor.items()},
        forward={name: _plain(value) for name, value in model.forward.items()},
    )
    try:
        return msgspec.msgpack.encode(stored)
    except (UnicodeError, OverflowError):
        return b""


def decode(data: bytes) -> Model:
    stored = msgspec.msgpack.decode(data, type=_Model)
    return Model(
        ran=Ran(_value(stored.result), stored.saves_inputs, stored.aliases_inputs),
        keeps_state=stored.keeps_state,
        constructor={name: _value(plain) for name, plain in stored.constructor.items()},
        forward={name: _value(plain) for name, plain in stored.forward.items()},
    )


def _plain(value: Value) -> _Plain:
    if isinstance(value, Output):
        return _Tensor(value.layout, value.needs_grad, value.is_saved, value.is_entangled)
    if isinstance(value, Seq):
        return _Items(value.kind, [*map(_plain, value.items)], value.fields)
    return value if value is None or isinstance(value, (int, float, str)) else _Mark(value is ABSENT)


def _value(plain: _Plain) -> Value:
    if isinstance(plain, _Tensor):
        return Output(plain.layout, plain.needs_grad, plain.is_saved, plain.is_entangled)
    if isinstance(plain, _Items):
        return Seq(plain.kind, [*map(_value, plain.items)], fields=plain.fields)
    if isinstance(plain, _Mark):
        return ABSENT if plain.is_absent else OTHER
    return plain
