"""The objects and tensors that code can reach from some values."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.interp.values import Class, Dict, Function, GuardedElement, Instance, Partial, Seq, Unknown, Value
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import Choice

_OBJECTS = frozenset((Tensor, Instance, Unknown, Seq, Dict, Choice, GuardedElement, Partial, Function))


def everything(values: list[Value]) -> list[Value]:
    """Each once. Literals and classes are left out."""
    found = dict.fromkeys(value for value in values if type(value) in _OBJECTS)
    pending = list(found)
    while pending:
        for part in _parts(pending.pop()):
            if type(part) in _OBJECTS and part not in found:
                found[part] = None
                is_bare = type(part) is Unknown and not (part.members or part.tensor or part.role)
                if type(part) is not Tensor and not is_bare:
                    pending.append(part)
    return list(found)


def _parts(value: Value) -> list[Value]:
    if type(value) is Instance:
        return [*value.attributes.values(), value.contents]
    if type(value) is Unknown:
        return [value.tensor, value.role and value.role.weights, *(value.members or {}).values()]
    if type(value) is Seq:
        return value.items
    if type(value) is Choice:
        return [option for _, option in value.options]
    if type(value) is Dict:
        return list(value.entries.values())
    if type(value) is GuardedElement:
        return [value.value]
    if type(value) is Partial:
        return [value.function, *value.args.positional, *value.args.keywords.values()]
    return list(value.scope.variables.values()) if type(value) is Function and value.scope.kind == "function" else []


def callables(value: Value) -> Iterator[Function | Class]:
    """The functions and classes that a value is, or holds as a table does."""
    if isinstance(value, (Function, Class)):
        yield value
    elif isinstance(value, Instance):
        yield value.cls
    elif isinstance(value, (Dict, Seq, Choice, Partial)):
        for part in _parts(value):
            yield from callables(part) if isinstance(part, (Function, Class, Partial)) else ()
