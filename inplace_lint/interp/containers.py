"""Methods of lists, tuples, sets and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from inplace_lint.interp import conditions, iteration, records, registry, subscripts
from inplace_lint.interp.machine import MAX_PLAIN_OPTIONS, Machine
from inplace_lint.interp.values import Args, Dict, GuardedElement, Instance, Native, Seq, Unknown, Value, tuple_of
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, Choice, SliceValue

_ON_SOME_PATHS = frozenset((Choice, GuardedElement, type(ABSENT)))


def attribute(m: Machine, owner: Seq | Dict, name: str) -> Value:
    if isinstance(owner, Seq) and name in owner.fields:
        return subscripts.element(m, owner, owner.fields.index(name))
    method = _SHARED.get(name) or (_OF_SEQUENCES if isinstance(owner, Seq) else _OF_DICTS).get(name)
    if method is not None:
        return Native(lambda m, args: method(m, owner, args))
    if isinstance(owner, Seq) and owner.fields:
        return records.tuple_attribute(m, owner, name)
    if isinstance(owner, Dict) and owner.has_attributes:
        return subscripts.get(m, owner, name)
    is_builtin = any(hasattr(kind, name) for kind in ((list, set) if isinstance(owner, Seq) else (dict,)))
    return Native(m.host.opaque_call) if is_builtin and not name.startswith("_") else ABSENT


def attribute_view(instance: Instance) -> Dict:
    view = Dict(cast("dict[object, Value]", instance.attributes), instance.created_under)
    view.born = instance.born
    return view


def append(m: Machine, owner: Seq, value: Value) -> None:
    if owner.home:
        m.note_global_store(owner.home, "", value)
    if type(value) is not Unknown or not m.is_plain(value):  # a log may be any length
        m.note_change(owner.born)
    owner.items.append(iteration.guarded(m, m.path, value, owner.created_under))
    m.host.note_append(m, owner, value)
    if owner.limit:
        subscripts.remove(m, owner, subscripts.positions(m, owner.items, -owner.limit - 1))


def extend(m: Machine, owner: Seq, values: Value) -> None:
    extra = iteration.as_seq(m, values)
    m.note_change(owner.born)
    owner.items += [iteration.guarded(m, m.path, item, owner.created_under) for item in extra.items]
    owner.open |= extra.open


def _extend(m: Machine, owner: Seq, args: Args) -> None:
    call = m.node
    extra = iteration.as_seq(m, args.get(0))
    extend(m, owner, extra)
    m.host.note_binding(m, extra, call, stored=True)


def length(m: Machine, owner: Seq | Dict) -> Value:
    items = iteration.present(m, owner.items if isinstance(owner, Seq) else keys(m, owner).items)
    optional = [item.guard for item in items if isinstance(item, GuardedElement)]
    if owner.open or len(optional) >= MAX_PLAIN_OPTIONS:
        facts = m.externals.derive((owner, len(items)))
        if len(optional) == len(items) > 0:
            more = conditions.ask(m, facts, "has others") if owner.open else NEVER
            facts.answers["==", 0] = m.guards.negate(m.guards.either(conditions.has_known_elements(m, owner), more))
            facts.answers.pop("truth", None)
        return conditions.pinned_value(Unknown(scalar=True, known=facts))
    counts: dict[int, Guard] = {len(items) - len(optional): ALWAYS}
    for here in optional:
        following: dict[int, Guard] = {}
        for count, guard in counts.items():
            following[count] = m.guards.either(following.get(count, NEVER), m.guards.without(guard, here))
            following[count + 1] = m.guards.both(guard, here)
        counts = dict(sorted(following.items()))
    return m.narrow(m.join([(guard, count) for count, guard in counts.items()], m.path))


def _as_value(key: Value | tuple[Any, ...]) -> Value:
    return tuple_of(*map(_as_value, key)) if isinstance(key, tuple) else key


def _listed(m: Machine, owner: Dict, make: Callable[[Value, Value], Value]) -> Seq:
    result = Seq("list", [], m.path, owner.open)
    m.spend(len(owner.entries) // 8)
    for key, stored in owner.entries.items():
        if (value := m.narrow(stored)) is not ABSENT:
            there = conditions.presence(m, value)
            result.items.append(iteration.guarded(m, there, make(_as_value(key), value), m.path))
    return result


def keys(m: Machine, owner: Dict) -> Seq:
    return _listed(m, owner, lambda key, _: key)


def update(m: Machine, owner: Dict, source: Value) -> None:
    if isinstance(source, Instance) and source.contents is not None:
        source = source.contents
    if isinstance(source, Choice):
        m.fork(source, lambda option: update(m, owner, option))
    elif isinstance(source, Unknown):
        owner.open = True
    elif type(source) is Dict and _takes_plainly(m, owner, source):
        m.spend(len(source.entries) // 8)
        owner.open |= source.open
        owner.entries.update(source.entries)
    elif source is not None:
        pairs = _listed(m, source, tuple_of) if isinstance(source, Dict) else iteration.as_seq(m, source)
        owner.open |= pairs.open
        is_plain_store = m.path == owner.created_under and not owner.home
        for pair in pairs.items:
            if is_plain_store and type(pair) is Seq and len(pair.items) == 2 and {*map(type, pair.items)} == {str}:
                owner.entries[pair.items[0]] = pair.items[1]  # libraries have tables of a thousand names
            else:
                iteration.visit_element(
                    m, pair, lambda item: subscripts.assign(m, owner, *iteration.unpacked(m, item, 2, None))
                )


def _takes_plainly(m: Machine, owner: Dict, source: Dict) -> bool:
    """As the new dict of `f(**options)` does."""
    is_new = m.path == owner.created_under and owner.born > m.frame.scope.born and m.frame.function is not None
    is_certain = _ON_SOME_PATHS.isdisjoint(map(type, source.entries.values()))
    return is_new and is_certain and not owner.home and {*map(type, source.entries)} <= {str}


def _update(m: Machine, owner: Dict, args: Args) -> None:
    update(m, owner, args.get(0))
    if args.keywords:
        update(m, owner, Dict({key: value for key, value in args.keywords.items() if key != "**"}))


def _get(m: Machine, owner: Dict, args: Args) -> Value:
    def find(key: Value) -> Value:
        if subscripts.memoised(m, owner) is not ABSENT:
            conditions.membership(m, key, owner)
        found = subscripts.entry(m, owner, key)
        if found is ABSENT and (owner.open or (isinstance(key, Unknown) and owner.entries)):
            return Unknown(default=args.get(1), known=m.externals.derive(owner).derive(conditions.key_of(key)))
        missing = ALWAYS if found is ABSENT else m.guards.negate(conditions.presence(m, found))
        return m.narrow(m.join([(ALWAYS, found), (missing, args.get(1, "default"))], m.path))

    return m.fork(args.get(0), find)


def _pop_entry(m: Machine, owner: Dict, args: Args) -> Value:
    value = _get(m, owner, args) if len(args.positional) > 1 else subscripts.get(m, owner, args.get(0))
    subscripts.delete(m, owner, args.get(0))
    return value


def _set_default(m: Machine, owner: Dict, args: Args) -> Value:
    value = _get(m, owner, args)
    subscripts.assign(m, owner, args.get(0), value)
    return value


def _pop_element(m: Machine, owner: Seq, index: Value) -> Value:
    value = subscripts.get(m, owner, index)
    subscripts.delete(m, owner, index)
    return value


def _insert(m: Machine, owner: Seq, index: Value, value: Value) -> None:
    place = index if isinstance(index, int) else len(owner.items)
    m.note_change(owner.born)
    owner.items.insert(place, iteration.guarded(m, m.path, value, owner.created_under))
    m.host.note_binding(m, value, m.node, stored=True)


def _clear(m: Machine, owner: Seq | Dict, _: Args) -> None:
    for key in list(owner.entries) if isinstance(owner, Dict) else [SliceValue(None, None, None)]:
        subscripts.delete(m, owner, key)


def copied(m: Machine, owner: Seq | Dict) -> Seq | Dict:
    if isinstance(owner, Seq):
        return Seq(owner.kind, iteration.present(m, owner.items), m.path, owner.open, owner.more, owner.fields)
    return Dict(dict(owner.entries), m.path, owner.open, owner.factory, has_attributes=owner.has_attributes)


def _remove(m: Machine, owner: Seq, args: Args) -> None:
    items = enumerate(map(subscripts.bare, owner.items))
    matches = [(m.path, place) for place, item in items if conditions.equality(m, item, args.get(0)) == ALWAYS]
    subscripts.remove(m, owner, matches[:1])


_Method = Callable[[Machine, Any, Args], Value]
_SHARED: dict[str, _Method] = {
    "clear": _clear,
    "copy": lambda m, owner, _: copied(m, owner),
    "__len__": lambda m, owner, _: length(m, owner),
    "__getitem__": lambda m, owner, args: subscripts.get(m, owner, args.get(0)),
    "__setitem__": lambda m, owner, args: subscripts.assign(m, owner, args.get(0), args.get(1)),
}
_OF_SEQUENCES: dict[str, _Method] = {
    "append": lambda m, owner, args: append(m, owner, args.get(0)),
    "add": lambda m, owner, args: append(m, owner, args.get(0)),
    "extend": _extend,
    "update": lambda m, owner, args: extend(m, owner, args.get(0)),
    "insert": lambda m, owner, args: _insert(m, owner, args.get(0), args.get(1)),
    "appendleft": lambda m, owner, args: _insert(m, owner, 0, args.get(0)),
    "pop": lambda m, owner, args: _pop_element(m, owner, args.get(0, default=-1)),
    "popleft": lambda m, owner, _: _pop_element(m, owner, 0),
    "reverse": lambda _, owner, __: owner.items.reverse(),
    "remove": _remove,
    "index": lambda *_: Unknown(scalar=True),
    "count": lambda *_: Unknown(scalar=True),
}
_OF_DICTS: dict[str, _Method] = {
    "keys": lambda m, owner, _: keys(m, owner),
    "values": lambda m, owner, _: _listed(m, owner, lambda _, value: value),
    "items": lambda m, owner, _: _listed(m, owner, tuple_of),
    "get": _get,
    "pop": _pop_entry,
    "setdefault": _set_default,
    "update": _update,
}


@registry.implements(
    "dict", "collections.OrderedDict", "typing.OrderedDict", "weakref.WeakKeyDictionary", "weakref.WeakValueDictionary"
)
def make_dict(m: Machine, args: Args) -> Dict:
    result = Dict({}, m.path)
    _update(m, result, args)
    return result


@registry.implements("easydict.EasyDict", "addict.Dict", "munch.Munch", "omegaconf.OmegaConf.create")
def _make_attribute_dict(m: Machine, args: Args) -> Dict:
    result = make_dict(m, args)
    result.has_attributes = True
    return result


@registry.implements("collections.defaultdict")
def _make_default_dict(m: Machine, args: Args) -> Dict:
    result = make_dict(m, args.after(1))
    result.factory = args.get(0)
    return result


def _initialise_dict(m: Machine, args: Args) -> None:
    if isinstance(instance := args.get(0), Instance) and isinstance(instance.contents, Dict):
        _update(m, instance.contents, args.after(1))


def _initialise_list(m: Machine, args: Args) -> None:
    if isinstance(instance := args.get(0), Instance) and isinstance(instance.contents, Seq):
        extend(m, instance.contents, args.get(1, default=tuple_of()))


DICT, LIST = registry.known_class("dict"), registry.known_class("list")
registry.known_class("collections.OrderedDict", DICT)
registry.method(DICT, "__init__")(_initialise_dict)
registry.method(LIST, "__init__")(_initialise_list)
