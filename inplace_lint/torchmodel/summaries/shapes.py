"""Keys that are equal for arguments with which a module does the same."""

from __future__ import annotations

from inplace_lint.interp.values import (
    Args,
    Class,
    Dict,
    Function,
    GuardedElement,
    Instance,
    Partial,
    Seq,
    Unknown,
    Value,
)
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import LITERALS, Choice, External

MAX_DEPTH = 5


class NoShape(Exception):
    """An argument has a state of its own."""


def of_arguments(args: Args) -> dict[object, object]:
    return {place: of(value) for place, value in (*enumerate(args.positional), *args.keywords.items())}


def of(value: Value, depth: int = 0) -> object:
    if isinstance(value, LITERALS):
        return type(value), value
    if isinstance(value, Tensor):
        return of_guard(value.history.needs_grad), value.layout, value.protection, bool(value.storage.inference)
    if depth > MAX_DEPTH:
        raise NoShape
    if isinstance(value, Unknown):
        return _of_unknown(value, depth + 1)
    if isinstance(value, External):
        return value
    if isinstance(value, (Class, Function)) and (value.scope is None or _is_top_level(value)):
        return value.node or value
    if isinstance(value, Choice):
        return frozenset(of(option, depth + 1) for _, option in value.options)
    if isinstance(value, GuardedElement):
        return "guarded", of(value.value, depth)
    if isinstance(value, Seq):
        return value.kind, value.open, *(of(item, depth + 1) for item in value.items)
    if isinstance(value, Dict):
        return value.open, *((key, of(item, depth + 1)) for key, item in value.entries.items())
    if isinstance(value, Partial):
        return of(value.function, depth + 1), *of_arguments(value.args).items()
    if isinstance(value, Instance) and not value.cls.managed and value.contents is None:
        return value.cls.node, *((name, of(item, depth + 2)) for name, item in value.attributes.items())
    raise NoShape


def of_guard(guard: Guard) -> int:
    """Never, always, or sometimes."""
    return min(guard, ALWAYS + 1)


def _is_top_level(value: Class | Function) -> bool:
    scope = value.scope.parent if isinstance(value, Class) and value.scope else value.scope
    return scope is not None and scope.kind == "module"


def _of_unknown(value: Unknown, depth: int) -> object:
    if value.role is not None and (value.role.is_module or value.role.weights or value.role.optimizer):
        raise NoShape
    if value.tensor is not None:
        return value.tensor.proven, of(value.tensor)
    assigned = [(name, of(it, depth)) for name, it in (value.members or {}).items() if not isinstance(it, Unknown)]
    default = value.default if isinstance(value.default, LITERALS) else ...
    return value.scalar, default, bool(value.origin), value.maybe_needs_grad, frozenset(assigned)
