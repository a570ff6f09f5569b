"""Unknown values. Unknown code is harmless: it writes nothing and returns a fresh value that gradients flow through."""

from __future__ import annotations

import re

from inplace_lint.interp import conditions
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Function, Seq, SymbolicInfo, Unknown
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import unparse
from inplace_lint.tape.events import UNKNOWN_CALL
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, LITERALS, External, SliceValue, Value
from inplace_lint.torchmodel import duck_typing, record, tensors

# By convention these hold masks, labels, indices or sizes, none of which can need a gradient.
_NEVER_DIFFERENTIABLE = re.compile(
    r"(^|_)(\w*masks?|labels?|targets?|gts?|true|ids?|idxs?|inds?|index|indices|lengths?|lens?|sizes?|shapes?|dims?"
    r"|configs?|cfg|args|opts?|eps|n|num|timesteps?)(_|\d*$)"
)
_PURE_METHODS = re.compile(r"_?(is_|has_|startswith$|endswith$|find$|get$|dim$|size$|numel$|keys$)")
_DETACHING = re.compile(r"detach|repackage|stop_grad|no_grad|inference_mode|numpy|to_np|^Variable$|deepcopy")
_SAME_TEXT = ("lower", "upper", "strip")


def argument(name: str) -> Unknown:
    return Unknown(name, maybe_needs_grad=not _NEVER_DIFFERENTIABLE.search(name.lower()))


def part(owner: Unknown, key: object, name: str) -> Value:
    """An attribute or an element. It is the same value each time, and carries its owner's gradient."""
    if owner.members is None:
        owner.members = {}
    value = owner.members.get(key, ABSENT)
    if value is ABSENT:
        value = owner.members[key] = _fresh_part(owner, name)
        if owner.field_defaults:
            with_default(value, owner.field_defaults.get(name, ABSENT))
    return value


def _fresh_part(owner: Unknown, name: str) -> Unknown:
    maybe_needs_grad = owner.maybe_needs_grad and not _NEVER_DIFFERENTIABLE.search(name.lower())
    return Unknown(name, owner.scalar, ABSENT, owner.origin, maybe_needs_grad, parent=owner, in_module=owner.in_module)


def attribute(m: Machine, owner: Unknown, name: str) -> Value:
    if owner.members is not None and name in owner.members:
        value = m.narrow(owner.members[name])
        return Unknown(name) if value is ABSENT else value
    value = duck_typing.attribute(m, owner, name)
    return part(owner, name, name) if value is ABSENT else value


def assign_attribute(m: Machine, owner: Unknown, name: str, value: Value) -> None:
    if name in ("requires_grad", "data", "grad"):
        tensors.assign_attribute(m, record.as_tensor(m, owner), name, value)
    else:
        _assign_part(m, owner, name, name, value)


def _assign_part(m: Machine, owner: Unknown, key: object, name: str, value: Value) -> None:
    old = part(owner, key, name)
    assert owner.members is not None
    owner.members[key] = m.updated(old, value, ALWAYS)


def item(m: Machine, owner: Unknown, index: Value) -> Value:
    if record.is_tensor(owner) or (_is_array_index(index) and not owner.scalar):
        return tensors.index(m, owner, index)
    if isinstance(index, SliceValue):
        return _sliced(owner, index)
    key = conditions.key_of(index)
    value = m.narrow(part(owner, ("item", key), key if isinstance(key, str) else owner.name))
    return Unknown() if value is ABSENT else value


def _sliced(owner: Unknown, index: SliceValue) -> Unknown:
    result = _fresh_part(owner, owner.name)
    lower, upper = index.lower or 0, index.upper or 0
    if isinstance(lower, int) and isinstance(upper, int) and lower >= 0 >= upper and index.step is None:
        whole = owner.facts.derive("len")
        result.facts.derived["len"] = SymbolicInfo(base=whole.base or whole, offset=whole.offset + upper - lower)
    return result


def _is_array_index(index: Value) -> bool:
    if isinstance(index, Seq) and index.kind == "tuple":
        return any(isinstance(part, SliceValue) or part is Ellipsis or part is None for part in index.items)
    return index is None or index is Ellipsis or record.is_tensor(index)


def assign_item(m: Machine, owner: Unknown, index: Value, value: Value) -> None:
    if record.is_tensor(owner) or _is_array_index(index):
        tensors.assign_index(m, owner, index, value)
    else:
        m.may_have_written |= owner.origin is not None and not isinstance(index, str)
        _assign_part(m, owner, ("item", conditions.key_of(index)), owner.name, value)


def length(owner: Unknown) -> Value:
    return conditions.pinned_value(Unknown(scalar=True, known=owner.facts.derive("len")))


def may_detach(m: Machine, args: Args, function: ir.Function | None = None) -> bool:
    """Whether a call that is not followed shows any sign of cutting the graph."""
    names = [unparse(m.node.func, 200).rpartition(".")[2]] if isinstance(m.node, ir.Call) else []
    names += [function.name, *function.calls, *map(unparse, function.decorators)] if function else []
    for value in args.positional:  # as in `tree_map(lambda t: t.detach(), state)`
        names += (
            value.node.calls if isinstance(value, Function) else [value.name] if isinstance(value, External) else []
        )
    return any(map(_DETACHING.search, names))


def opaque_call(m: Machine, args: Args, function: ir.Function | None = None) -> Unknown:
    """The result of code that was not interpreted."""
    result = Unknown()
    inputs = record.carriers(m, args)
    if inputs and not may_detach(m, args, function):
        result.origin = record.record_op(m, UNKNOWN_CALL, None, {}, inputs)
    duck_typing.note_optimizer(m, result, args)
    return result


def call_unknown(m: Machine, callee: Unknown, args: Args) -> Value:
    owner, name = callee.parent, callee.name
    if owner is not None and owner.members is not None and owner.members.get(name) is callee:
        if (value := duck_typing.call_method(m, owner, name, args)) is not ABSENT:
            return value
        if name in _SAME_TEXT and not args.positional:
            return owner
        if name in ("get", "pop") and isinstance(key := args.get(0), str):
            return with_default(item(m, owner, key), args.get(1, default=ABSENT))
        if name in ("items", "values", "keys") and not args.positional:
            return part(owner, ("view", name), owner.name)
        if _PURE_METHODS.match(name) and all(isinstance(value, LITERALS) for value in args.positional):
            return Unknown(scalar=True, known=callee.facts.derive(tuple(args.positional)))
    return duck_typing.call_as_module(m, callee, args)


def with_default(value: Value, default: Value) -> Value:
    if isinstance(value, Unknown) and value.default is ABSENT:
        value.default = default
    return value
