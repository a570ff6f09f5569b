"""Unknown values, which keep their identity and grow attributes and items on first use."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.interp import conditions, text_tests
from inplace_lint.interp.changes import EVERYTHING
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Seq, SymbolicInfo, Unknown, Value
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, LITERALS, SliceValue

_SAME_TEXT = ("lower", "upper", "strip")


def part(m: Machine, owner: Unknown, key: object, name: str) -> Value:
    """An attribute or an element. It is the same value each time."""
    if owner.members is None:
        owner.members = {}
    value = owner.members.get(key, ABSENT)
    if value is ABSENT:
        value = owner.members[key] = fresh_part(m, owner, name)
        if owner.field_defaults:
            with_default(value, owner.field_defaults.get(name, ABSENT))
    return value


def fresh_part(m: Machine, owner: Unknown, name: str) -> Unknown:
    value = Unknown(name, owner.scalar, parent=owner)
    m.host.inherit(owner, value)
    return value


def attribute(m: Machine, owner: Unknown, name: str) -> Value:
    if owner.members is not None and name in owner.members:
        value = m.narrow(owner.members[name])
        return Unknown(name) if value is ABSENT else value
    value = m.host.attribute(m, owner, name)
    return part(m, owner, name, name) if value is ABSENT else value


def assign_part(m: Machine, owner: Unknown, key: object, name: str, value: Value) -> None:
    old = part(m, owner, key, name)
    assert owner.members is not None
    m.note_store(m.changes.attributes, name, old, value, EVERYTHING)
    owner.members[key] = m.updated(old, value, ALWAYS)


def item(m: Machine, owner: Unknown, index: Value) -> Value:
    if type(index) is not str and (value := m.host.operate(m, "getitem", owner, index)) is not ABSENT:
        return value
    if isinstance(index, SliceValue):
        return _sliced(m, owner, index)
    key = conditions.key_of(index)
    value = m.narrow(part(m, owner, ("item", key), key if isinstance(key, str) else owner.name))
    return Unknown() if value is ABSENT else value


def _sliced(m: Machine, owner: Unknown, index: SliceValue[Value]) -> Unknown:
    result = fresh_part(m, owner, owner.name)
    lower = index.lower or 0
    upper = index.upper or 0
    if isinstance(lower, int) and isinstance(upper, int) and lower >= 0 >= upper and index.step is None:
        whole = owner.facts.derive("len")
        result.facts.derived["len"] = SymbolicInfo(base=whole.base or whole, offset=whole.offset + upper - lower)
    elif isinstance(lower, int) and isinstance(upper, int) and index.step is None and not lower * upper:
        result.facts.made_from = owner.facts, "startswith" if upper else "endswith", upper - lower
    return result


def assign_item(m: Machine, owner: Unknown, index: Value, value: Value) -> None:
    is_field = type(index) is str and m.host.owns(owner)  # a batch of named tensors has their methods too
    if is_field or m.host.operate(m, "setitem", owner, index, value) is ABSENT:
        assign_part(m, owner, ("item", conditions.key_of(index)), owner.name, value)


def call_method(m: Machine, owner: Unknown, method: Unknown, args: Args) -> Value:
    """A call of a method that strings and dicts have, or ABSENT."""
    name = method.name
    if name in _SAME_TEXT and not args.positional:
        return owner
    if name in ("get", "pop") and isinstance(key := args.get(0), str):
        return with_default(item(m, owner, key), args.get(1, default=ABSENT))
    if name in ("items", "values", "keys") and not args.positional:
        return part(m, owner, ("view", name), owner.name)
    if name in ("startswith", "endswith") and len(args.positional) == 1:
        texts = first.items if isinstance(first := args.get(0), Seq) else [first]
        if all(isinstance(text, str) for text in texts):
            return m.boolean(m.guards.any_of([text_tests.has_text(m, owner.facts, name, str(it)) for it in texts]))
    if conventions.QUERY_METHOD.match(name) and all(isinstance(value, LITERALS) for value in args.positional):
        return Unknown(scalar=True, known=method.facts.derive(tuple(args.positional)))
    return ABSENT


def length(owner: Unknown) -> Value:
    facts = owner.facts.derive("len")
    facts.is_whole = True
    return conditions.pinned_value(Unknown(scalar=True, known=facts))


def with_default(value: Value, default: Value) -> Value:
    if isinstance(value, Unknown) and value.default is ABSENT:
        value.default = default
    return value
