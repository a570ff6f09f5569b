"""The arguments that an entry point is given."""

from __future__ import annotations

import re
from collections.abc import Callable

from inplace_lint import conventions
from inplace_lint.entries.candidates import Entry, is_flag
from inplace_lint.interp import calls, conditions, scopes
from inplace_lint.interp.values import Args, Class, Unknown, Value, alternatives
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.operands import ABSENT
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine

MAX_HOLDER_DEPTH = 3


def named(params: tuple[ir.Param, ...], value_for: Callable[[ir.Param], Value]) -> Args:
    named = ((param.name, value_for(param)) for param in params if param.kind in ("positional", "keyword"))
    return Args([], {name: value for name, value in named if value is not ABSENT})


def option(m: TorchMachine, param: ir.Param, is_varied: bool) -> Value:
    """A constructor's argument, or ABSENT to take its default."""
    is_scalar = bool(param.annotation and conventions.SCALAR_TYPE.fullmatch(param.annotation))
    if param.default is None:
        return Unknown(param.name, scalar=is_scalar)
    if not (is_varied and isinstance(param.default, ir.Const)):
        return ABSENT
    default = param.default.value
    value = Unknown(param.name, scalar=is_scalar or default is not None, default=default)
    as_default = conditions.equality(m, value, default)
    m.tape.defaults[as_default] = f"`{param.name}` is not {default!r}"
    if isinstance(default, bool) and param.name != "inplace" and conventions.FOR_INFERENCE.search(param.name):
        m.tape.guesses.for_inference.add(as_default)
    return value


def argument(m: TorchMachine, param: ir.Param, entry: Entry) -> Value:
    annotation = param.annotation or ""
    default = param.default
    varies_flags = entry.varies_flags or entry.is_alone
    if param.name == "inplace" and default is not None:  # as in torch, a caller who passes it asks for the write
        return ABSENT
    if default is not None and not (isinstance(default, ir.Const) and default.value is None):
        return option(m, param, varies_flags and is_flag(param))
    has_callers = entry.was_passed_over or not entry.is_alone
    if default is not None and conventions.CACHE.search(param.name) and has_callers:
        cache = _cache_class(m, annotation) if varies_flags else None
        return ABSENT if cache is None else calls.instantiate(m, cache, Args([]))
    if conventions.SCALAR_TYPE.fullmatch(annotation):
        return Unknown(param.name, scalar=True)
    value = Unknown(param.name, maybe_needs_grad=not conventions.NEVER_DIFFERENTIABLE.search(param.name))
    value.field_defaults = _field_defaults(m, annotation)
    value.maybe_needs_grad &= not conventions.NO_GRADIENT_TYPE.search(annotation)
    if default is None and "None" not in annotation and "Optional" not in annotation:
        if conventions.TENSOR_TYPE.fullmatch(annotation):
            record.prove(m, record.as_tensor(m, value))
        if not entry.was_passed_over:
            value.facts.answers["==", None] = NEVER
    return value


def assume_a_prediction(args: Args) -> None:
    """A loss has something to train. If every argument is named like a label, that is the first, as in torch's own."""
    data = [value for value in args.keywords.values() if isinstance(value, Unknown) and not value.scalar]
    if len(data) > 1 and not any(value.maybe_needs_grad for value in data):
        data[0].maybe_needs_grad = True
    for value in data if any(conventions.PREDICTION.fullmatch(it.name) for it in data) else ():
        value.maybe_needs_grad &= value.name != "y"  # beside `y_pred`, it is the label


def _cache_class(m: TorchMachine, annotation: str) -> Class | None:
    """The class that an optional argument is annotated with, if this file defines it."""
    scope = m.frame.scope
    for name in re.findall(r"\w+", annotation):
        if scope.pending and isinstance(scope.pending.get(name, (None,))[-1], ir.ClassDef):
            cls = scopes.member(m, scope, name)
            if isinstance(cls, Class) and not cls.managed and not cls.opaque:
                return cls
    return None


def _field_defaults(m: TorchMachine, annotation: str) -> dict[str, Value] | None:
    """The literal defaults of a dataclass or a pydantic model."""
    cls = scopes.member(m, m.frame.scope, annotation) if conventions.SETTINGS_TYPE.fullmatch(annotation) else None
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
    if not isinstance(value, Unknown) or value.default is not ABSENT or not value.maybe_needs_grad:
        return False
    return not any(map(_lasts, (value, *(value.members or {}).values())))


def _lasts(value: Value) -> bool:
    known = value.role if isinstance(value, Unknown) else None
    return known is not None and bool(known.is_module or known.optimizer or known.weights)


def forget_data(holder: Unknown, *, with_results: bool, depth: int = 0) -> None:
    """Drop the tensors that the caller put on an object, and perhaps also those that were computed from them."""
    for key, member in list((holder.members or {}).items()):
        options = [option for _, option in alternatives(member)]
        tensors = [it.tensor if isinstance(it, Unknown) else it for it in options]
        if holder.members is None or any(map(_lasts, options)):
            continue
        if any(isinstance(it, Tensor) and (it.history.doubt or (with_results and it.history.op)) for it in tensors):
            del holder.members[key]
        elif isinstance(member, Unknown) and depth < MAX_HOLDER_DEPTH:
            forget_data(member, with_results=with_results, depth=depth + 1)


def keeps_default_flag(m: TorchMachine, param: ir.Param) -> bool:
    """Whether `argument` gives a parameter another value when defaults are unknown."""
    is_none = isinstance(param.default, ir.Const) and param.default.value is None
    if is_none and conventions.CACHE.search(param.name):
        return _cache_class(m, param.annotation or "") is not None
    return is_flag(param) and not is_none and param.name != "inplace"
