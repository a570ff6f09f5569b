"""The names from outside the project that the interpreter implements."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from inplace_lint.interp.values import Class, Native, NativeFunction, Value
from inplace_lint.tape.operands import External

F = TypeVar("F", bound=NativeFunction)

FUNCTIONS: dict[str, NativeFunction] = {}
CLASSES: dict[str, Class] = {}
HOST_TYPES: dict[str, str] = {}  # each spelling of a type of the host's objects, with its main one


def implements(*names: str) -> Callable[[F], F]:
    """Register a function under its dotted names. A builtin's name has no dot."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def external_class(name: str, base: Class | None = None, *, opaque: bool = False) -> Class:
    """A class from outside the project. It holds no state, so entry points can share it."""
    cls = Class(name.rpartition(".")[2], external=name, opaque=opaque)
    cls.mro = [cls, *(base.mro if base else ())]
    cls.managed = bool(base and base.managed)
    cls.lineage = frozenset(ancestor.external for ancestor in cls.mro)
    return cls


def known_class(name: str, base: Class | None = None) -> Class:
    cls = CLASSES[name] = external_class(name, base)
    return cls


def method(cls: Class, *names: str) -> Callable[[F], F]:
    """Register a method of a known class. Its first argument is the receiver."""

    def register(function: F) -> F:
        native: Value = Native(function, binds=True)
        cls.natives.update(dict.fromkeys(names, native))
        return function

    return register


def as_base(value: Value) -> Class | None:
    """A base class, however little is known about it."""
    if isinstance(value, Class):
        return value
    name = value.name if isinstance(value, External) else "unknown"
    if name in ("object", "abc.ABC", "typing.Generic", "typing.Protocol"):
        return None
    return CLASSES.get(name) or external_class(name, opaque=True)
