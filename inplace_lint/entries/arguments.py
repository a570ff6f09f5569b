"""The arguments that an entry point is given."""

from __future__ import annotations

import re
from collections.abc import Callable

from inplace_lint.entries.candidates import is_flag
from inplace_lint.interp import conditions, scopes, unknowns
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Class, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.operands import ABSENT, Value
from inplace_lint.torchmodel import record

_SCALAR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(int|float|bool|str|None|\|)+\]?")
_TENSOR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(None\|)?(torch\.)?(Float)?Tensor(\|None)?\]?")
# Callers pass these when they want no gradients, so they keep their defaults.
_FOR_INFERENCE = re.compile(r"inplace|cache|past_key|layer_past|inference|incremental")
_SETTINGS_TYPE = re.compile(r"\w*(Config|Cfg|Args|Arguments|Options|Params|Settings)")
_NO_GRADIENT_TYPE = re.compile(r"(Long|Bool|Int)Tensor|ndarray|Config")


def named(params: tuple[ir.Param, ...], value_for: Callable[[ir.Param], Value]) -> Args:
    named = ((param.name, value_for(param)) for param in params if param.kind in ("positional", "keyword"))
    return Args([], {name: value for name, value in named if value is not ABSENT})


def option(m: Machine, param: ir.Param, unknown_defaults: bool) -> Value:
    """A constructor's argument, or ABSENT to take its default."""
    is_scalar = bool(param.annotation and _SCALAR_TYPE.fullmatch(param.annotation))
    if param.default is None:
        return Unknown(param.name, scalar=is_scalar)
    if not (unknown_defaults and isinstance(param.default, ir.Const) and is_flag(param)):
        return ABSENT
    default = param.default.value
    value = Unknown(param.name, scalar=is_scalar or default is not None, default=default)
    m.tape.defaults[conditions.equality(m, value, default)] = f"`{param.name}` is not {default!r}"
    return value


def argument(m: Machine, param: ir.Param, unknown_defaults: bool = False) -> Value:
    annotation, default = param.annotation or "", param.default
    if default is not None and _FOR_INFERENCE.search(param.name):
        return ABSENT
    if default is not None and not (isinstance(default, ir.Const) and default.value is None):
        return option(m, param, unknown_defaults)
    if _SCALAR_TYPE.fullmatch(annotation):
        return Unknown(param.name, scalar=True)
    value = unknowns.argument(param.name)
    value.field_defaults = _field_defaults(m, annotation)
    value.maybe_needs_grad &= not _NO_GRADIENT_TYPE.search(annotation)
    if default is None and "None" not in annotation and "Optional" not in annotation:
        if _TENSOR_TYPE.fullmatch(annotation):
            record.prove(m, record.as_tensor(m, value))
        value.facts.answers["==", None] = NEVER
    return value


def _field_defaults(m: Machine, annotation: str) -> dict[str, Value] | None:
    """The literal defaults of a dataclass or a pydantic model."""
    cls = scopes.member(m, m.frame.scope, annotation) if _SETTINGS_TYPE.fullmatch(annotation) else None
    if not isinstance(cls, Class):
        return None
    defaults: dict[str, Value] = {}
    for statement in (statement for ancestor in reversed(cls.mro) if ancestor.node for statement in ancestor.node.body):
        match statement:
            case ir.Declare(
                target=ir.Name(id=name), value=ir.Const(value=default) | ir.Call(args=(ir.Const(value=default),))
            ):
                defaults[name] = default
            case ir.Declare(target=ir.Name(id=name), value=ir.Call(keywords=keywords)):
                given = next((keyword.value for keyword in keywords if keyword.name == "default"), None)
                defaults[name] = given.value if isinstance(given, ir.Const) else ABSENT
    return defaults


def is_data(value: Value) -> bool:
    if (
        not isinstance(value, Unknown)
        or value.is_module
        or value.optimizer
        or value.weights
        or value.default is not ABSENT
    ):
        return False
    return value.maybe_needs_grad and all(map(_is_plain_part, (value.members or {}).values()))


def _is_plain_part(value: Value) -> bool:
    return not isinstance(value, Unknown) or not (value.is_module or value.optimizer or value.weights)
