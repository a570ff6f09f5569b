"""Reading, assigning and deleting items."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from inplace_lint.interp import attributes, calls, conditions, iteration, registrations, unknowns
from inplace_lint.interp.machine import MAX_PLAIN_OPTIONS, Machine
from inplace_lint.interp.values import (
    Args,
    Class,
    Dict,
    GuardedElement,
    Instance,
    LazySequence,
    ProjectModule,
    Seq,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, External, SliceValue

MAX_SHADOWED_KEYS = 3
MAX_DATA_DEPTH = 6


def get(m: Machine, owner: Value, index: Value) -> Value:
    index = conditions.pinned_value(index)
    if type(owner) is Choice:
        return m.fork(owner, lambda option: ABSENT if _rejects(m, option, index) else get(m, option, index))
    if m.host.owns(owner) and type(owner) is not Unknown:
        if type(index) is str:
            return m.host.opaque_call(m, Args([owner]))
        return m.host.operate(m, "getitem", owner, index)
    if type(index) is Choice:
        return m.fork(index, lambda option: get(m, owner, option))
    if type(owner) is Unknown:
        item = unknowns.item(m, owner, index)
        if isinstance(owner.default, str) and isinstance(text := get(m, owner.default, index), str):
            unknowns.with_default(item, text)  # `mode[:-1]`, with `mode="CBR"`
        return item
    if type(owner) is Seq:
        return _of_sequence(m, owner, index)
    if type(owner) is Dict:
        value = entry(m, owner, index)
        return _missing_entry(m, owner, index) if value is ABSENT else value
    if type(owner) is Instance:
        return _of_instance(m, owner, index)
    if type(owner) is ProjectModule and isinstance(index, str):  # `globals()` or a module's `__dict__`
        return attributes.get(m, owner, index)
    if isinstance(owner, LazySequence) and not isinstance(index, SliceValue):
        return owner.element(index, index) if isinstance(index, int) and index >= 0 else Unknown(scalar=True)
    if isinstance(owner, (LazySequence, str)):
        picked = _of_sequence(m, iteration.as_seq(m, owner), index)
        if isinstance(owner, str) and type(picked) is Seq:
            return Unknown(scalar=True) if picked.open else "".join(map(str, picked.items))
        return picked
    if type(owner) is External and owner.name.endswith(".__dict__") and isinstance(index, str):
        return m.host.external(m, owner.name.removesuffix("__dict__") + index)
    if type(owner) is External and isinstance(index, LITERALS):
        return Unknown(known=m.externals.derive((owner.name, index)))
    return owner if type(owner) is Class else Unknown()


def _rejects(m: Machine, option: Value, index: Value) -> bool:
    """Whether indexing would raise, so that some test must keep this option away."""
    return option is None or (type(index) is str and m.host.owns(option) and not isinstance(option, Unknown))


def _of_instance(m: Machine, owner: Instance, index: Value) -> Value:
    if owner.cls.is_record and isinstance(owner.contents, Dict):
        if isinstance(index, str):
            return get(m, owner.contents, index)
        fields: list[Value] = [value for value in owner.contents.entries.values() if value is not None]
        return fields[0] if index == 0 and fields and _is_never_none(fields[0]) else m.host.opaque_call(m, Args(fields))
    method = attributes.find(m, owner, "__getitem__")
    if method is not ABSENT:
        return calls.call_with(m, method, index)
    return attributes.get(m, owner, index) if isinstance(index, str) else Unknown()


def _is_never_none(value: Value) -> bool:
    return all(option is not None for _, option in alternatives(value))


def _of_sequence(m: Machine, owner: Seq, index: Value) -> Value:
    if isinstance(index, int):
        return element(m, owner, index)
    if isinstance(index, SliceValue):
        bounds: tuple[Any, ...] = (index.lower, index.upper, index.step)
        items = iteration.present(m, owner.items)
        if all(bound is None or isinstance(bound, int) for bound in bounds) and index.step != 0:
            is_exact = not any(isinstance(item, GuardedElement) for item in items)
            if is_exact or (index.lower in (None, 0) and index.upper is None):
                return Seq(owner.kind, items[slice(*bounds)], m.path, owner.open, owner.more)
        return m.host.opaque_call(m, Args(items))
    if isinstance(index, Unknown) and owner.items and not owner.open and _is_worth_choosing_from(m, owner):
        places = _places(m, index, len(owner.items))
        return _or_unknown(m.narrow(m.join([(guard, element(m, owner, k)) for k, guard in places], m.path)))
    return owner.more(0) if owner.more else Unknown()


def _is_worth_choosing_from(m: Machine, owner: Seq) -> bool:
    return len(owner.items) <= MAX_PLAIN_OPTIONS or not is_plain_data(m, owner)


def _places(m: Machine, index: Unknown, count: int) -> list[tuple[int, Guard]]:
    return [(place, conditions.equals(m, index.facts, place)) for place in range(count)]


def _or_unknown(value: Value) -> Value:
    return Unknown() if value is ABSENT else value


def positions(m: Machine, items: list[Value], place: int) -> list[tuple[Guard, int]]:
    """Which stored elements can be at a place, given that those before it may be absent."""
    order = range(len(items)) if place >= 0 else range(len(items) - 1, -1, -1)
    wanted = place if place >= 0 else -place - 1
    guards = m.guards
    counts: dict[int, Guard] = {0: m.path}  # how many elements have been passed, and when
    found = []
    for position in order:
        item = items[position]
        here = item.guard if isinstance(item, GuardedElement) else ALWAYS
        following: dict[int, Guard] = {}
        for count, guard in counts.items():
            if taken := guards.both(guard, here):
                if count == wanted:
                    found.append((taken, position))
                else:
                    following[count + 1] = guards.either(following.get(count + 1, NEVER), taken)
            if skipped := guards.without(guard, here):
                following[count] = guards.either(following.get(count, NEVER), skipped)
        m.spend(len(following) // 2)
        if not (counts := following):
            break
    return found


def bare(item: Value) -> Value:
    return item.value if type(item) is GuardedElement else item


def element(m: Machine, owner: Seq, place: int) -> Value:
    items = owner.items
    if owner.more is not None and not 0 <= place < len(items):
        return owner.more(place)
    if optional := sum(type(item) is GuardedElement for item in items):
        if optional > MAX_PLAIN_OPTIONS and all(type(it) is External or m.is_plain(it) for it in map(bare, items)):
            return Unknown()
        return _or_unknown(m.join([(guard, bare(items[k])) for guard, k in positions(m, items, place)], m.path))
    return _or_unknown(m.narrow(items[place])) if -len(items) <= place < len(items) else Unknown()


def entry(m: Machine, owner: Dict, index: Value) -> Value:
    """A dict's value for a key, or ABSENT."""
    key = conditions.key_of(index)
    if (
        owner.open
        and (is_there := conditions.asked_for(m, owner, key))
        and (kept := memoised(m, owner, key)) is not ABSENT
    ):
        own = owner.entries.get(key, ABSENT)
        elsewhere = m.guards.without(
            is_there, conditions.across(m, own, lambda it: conditions.certain(it is not ABSENT))
        )
        return m.narrow(m.join([(ALWAYS, own), (elsewhere, kept)], m.path))
    if owner.home and isinstance(key, str) and key not in owner.entries:
        registrations.fill(m, owner, key)
    if key in owner.entries or not isinstance(index, Unknown):
        return m.narrow(owner.entries.get(key, ABSENT))
    keys = [key for key in owner.entries if isinstance(key, LITERALS)]
    m.spend(len(keys) // 8)
    if len(keys) > MAX_PLAIN_OPTIONS or (len(keys) > 2 and all(m.host.is_helper(m, owner.entries[it]) for it in keys)):
        keys = _representative_keys(m, owner, keys, index.default)
    elif len(keys) < len(owner.entries):
        keys = []
    if keys:
        return _one_of(m, owner, index, keys)
    return entry(m, owner, index.default) if isinstance(index.default, str) else ABSENT


def _one_of(m: Machine, owner: Dict, index: Unknown, keys: list[Any]) -> Value:
    guards = {key: conditions.equality(m, index, key) for key in keys}
    value = m.narrow(m.join([(guard, owner.entries[key]) for key, guard in guards.items()], m.path))
    if index.default is ABSENT and any(m.host.is_computed(it) for _, it in alternatives(value)):
        m.tape.guesses.picks.append((m.site(), guards))
    return value


def memoised(m: Machine, owner: Dict, besides: object = None) -> Value:
    """The one result that a dict holds under a key that is not known, or ABSENT."""
    others = [(key, it) for key, it in owner.entries.items() if key != besides] if len(owner.entries) <= 2 else []
    if len(others) != 1 or not m.host.is_computed(others[0][1]):
        return ABSENT
    key, value = others[0]
    return value if any(isinstance(it, Unknown) for it in (key if isinstance(key, tuple) else (key,))) else ABSENT


def _representative_keys(m: Machine, table: Dict, keys: list[Any], default: Value) -> list[Any]:
    """One key for each way in which the entries of a large table behave. A table of plain data needs none."""
    found: dict[object, object] = {}
    for key in sorted(keys, key=lambda key: key != default):
        if not is_plain_data(m, value := table.entries[key]):
            found.setdefault(m.host.behaviour(m, value), key)
    if len(found) > m.limits.alternatives:
        message = f"this table has more than {m.limits.alternatives} different entries, and its key is not known"
        m.leave_gap("choices", message, [])
        return []
    return list(found.values())


def is_plain_data(m: Machine, value: Value, depth: int = 0) -> bool:
    """Whether a value is only numbers, text and unknowns, perhaps in containers."""
    if isinstance(value, (Seq, Dict)):
        parts = value.items if isinstance(value, Seq) else value.entries.values()
        return depth < MAX_DATA_DEPTH and _are_plain_data(m, parts, depth + 1)
    if isinstance(value, Choice):
        return _are_plain_data(m, [option for _, option in value.options], depth)
    return value is ABSENT or m.is_plain(value)


def _are_plain_data(m: Machine, parts: Iterable[Value], depth: int) -> bool:
    return all(is_plain_data(m, bare(part), depth) for part in parts if type(part) not in LITERALS)


def _missing_entry(m: Machine, owner: Dict, index: Value) -> Value:
    if owner.factory is None:
        return Unknown(known=m.externals.derive(owner).derive(conditions.key_of(index)))
    value = calls.call_with(m, owner.factory)
    assign(m, owner, index, value)
    return value


def assign(m: Machine, owner: Value, index: Value, value: Value) -> None:
    index = conditions.pinned_value(index)
    if type(owner) is Choice:
        m.fork(owner, lambda option: assign(m, option, index, value))
    elif m.host.owns(owner) and type(owner) is not Unknown:
        if type(index) is not str:
            m.host.operate(m, "setitem", owner, index, value)
    elif type(index) is Choice:
        m.fork(index, lambda option: assign(m, owner, option, value))
    elif type(owner) is Unknown:
        unknowns.assign_item(m, owner, index, value)
    elif type(owner) is Dict:
        _assign_entry(m, owner, index, value)
    elif type(owner) is Seq:
        _assign_element(m, owner, index, value)
    elif type(owner) is ProjectModule and isinstance(index, str):
        attributes.assign(m, owner, index, value)
    elif type(owner) is Instance and (method := attributes.find(m, owner, "__setitem__")) is not ABSENT:
        calls.call_with(m, method, index, value)
        if owner.cls.managed:
            m.host.adopt(m, owner, "", value)


def _assign_entry(m: Machine, owner: Dict, index: Value, value: Value) -> None:
    key = conditions.key_of(index)
    if owner.born < m.frame.scope.born or m.frame.function is None:
        name = key if type(key) is str else ""
        m.note_store(m.changes.attributes, name, owner.entries.get(key, ABSENT), value, owner.born)
    if owner.home:
        m.note_global_store(owner.home, "", value)
    owner.open |= isinstance(key, tuple) and any(isinstance(part, Unknown) for part in key)
    if isinstance(index, Unknown) and key not in owner.entries:
        # The key may be any that is there. Following that is affordable in a small dict only.
        owner.open = True
        for other in list(owner.entries) if len(owner.entries) <= MAX_SHADOWED_KEYS else ():
            if isinstance(other, LITERALS):
                m.under(conditions.equality(m, index, other), partial(_assign_entry, m, owner, other, value))
    owner.entries[key] = m.updated(owner.entries.get(key, ABSENT), value, owner.created_under)
    if owner.entries[key] is ABSENT:
        del owner.entries[key]


def _assign_element(m: Machine, owner: Seq, index: Value, value: Value) -> None:
    m.note_change(owner.born)
    items = owner.items
    targets: list[tuple[Guard, int]] = []
    if isinstance(index, int):
        targets = positions(m, items, index)
    elif isinstance(index, Unknown) and len(items) <= MAX_PLAIN_OPTIONS:
        targets = [(guard, place) for place, guard in _places(m, index, len(items))]
    elif (
        isinstance(index, SliceValue)
        and index.lower is index.upper is None
        and m.guards.implies(owner.created_under, m.path)
    ):
        items[:] = iteration.as_seq(m, value).items
    else:
        items[:] = [Unknown() for _ in items]
    entry = m.path
    for guard, position in targets:
        m.path = m.guards.both(entry, guard)
        if m.path:
            old = items[position]
            if isinstance(old, GuardedElement):
                items[position] = GuardedElement(old.guard, m.updated(old.value, value, old.guard))
            else:
                items[position] = m.updated(old, value, owner.created_under)
    m.path = entry


def delete(m: Machine, owner: Value, index: Value) -> None:
    if isinstance(owner, Instance):
        owner = owner.contents
    if isinstance(owner, Choice):
        m.fork(owner, lambda option: delete(m, option, index))
    elif isinstance(owner, Dict) and conditions.key_of(index) in owner.entries:
        _assign_entry(m, owner, index, ABSENT)
    elif isinstance(owner, Seq):
        # Dropping too much is the safe error: what is left behind could seem to carry an old graph.
        whole = [(m.path, position) for position in range(len(owner.items))]
        remove(m, owner, positions(m, owner.items, index) if isinstance(index, int) else whole)
        owner.open |= isinstance(index, Unknown)


def remove(m: Machine, owner: Seq, targets: list[tuple[Guard, int]]) -> None:
    m.note_change(owner.born)
    for guard, position in sorted(targets, key=lambda target: -target[1]):
        item = owner.items[position]
        left = m.guards.without(item.guard if isinstance(item, GuardedElement) else owner.created_under, guard)
        if left:
            owner.items[position] = GuardedElement(left, bare(item))
        else:
            del owner.items[position]
