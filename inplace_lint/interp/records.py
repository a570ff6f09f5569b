"""Named tuples and dataclasses, and the functions that take them apart."""

from __future__ import annotations

from inplace_lint.interp import (
    attributes,
    calls,
    iteration,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import (
    Args,
    Class,
    Descriptor,
    Dict,
    Instance,
    Native,
    Partial,
    Seq,
    Unknown,
    Value,
    tuple_of,
)
from inplace_lint.tape.operands import ABSENT


@implements("collections.namedtuple")
def _named_tuple(m: Machine, args: Args) -> Value:
    names = args.get(1, "field_names")
    listed = names.replace(",", " ").split() if isinstance(names, str) else iteration.as_seq(m, names).items
    return tuple_class(tuple(map(str, listed)))


def tuple_class(fields: tuple[str, ...]) -> Native:
    def make(m: Machine, values: Args) -> Value:
        return Seq("tuple", [values.get(i, name, Unknown()) for i, name in enumerate(fields)], m.path, fields=fields)

    return Native(make)


@implements("dataclasses.field")
def _field(m: Machine, args: Args) -> Value:
    if "default_factory" in args.keywords:
        return Descriptor("property", Native(lambda m, _: calls.call_with(m, args.keywords["default_factory"])))
    return args.keywords.get("default", Unknown())


def _fields_of(m: Machine, record: Value) -> dict[str, Value] | None:
    if isinstance(record, Seq) and record.fields:
        return dict(zip(record.fields, record.items, strict=False))
    if isinstance(record, Instance) and (names := calls.record_fields(record.cls)):
        return {name: attributes.get(m, record, name) for name in names}
    return None


@implements("dataclasses.fields", "attr.fields", "attrs.fields")
def _describe_fields(m: Machine, args: Args) -> Value:
    def describe(record: Value) -> Value:
        cls = record.cls if isinstance(record, Instance) else record
        if not isinstance(cls, Class) or not (names := calls.record_fields(cls)):
            return Unknown()
        return Seq("tuple", [Unknown(members={"name": name}) for name in names], m.path)

    return m.fork(args.get(0), describe)


@implements("dataclasses.replace", "attr.evolve", "attrs.evolve")
def replaced(m: Machine, args: Args) -> Value:
    def copy(record: Value) -> Value:
        if (fields := _fields_of(m, record)) is None:
            return Unknown()
        fields.update(args.keywords)
        if isinstance(record, Instance):
            return calls.instantiate(m, record.cls, Args([], fields))
        return Seq("tuple", list(fields.values()), m.path, fields=tuple(fields))

    return m.fork(args.get(0), copy)


@implements("dataclasses.asdict")
def as_dict(m: Machine, args: Args) -> Value:
    return m.fork(
        args.get(0), lambda it: Dict(dict(fields.items()), m.path) if (fields := _fields_of(m, it)) else Unknown()
    )


@implements("dataclasses.astuple")
def _as_tuple(m: Machine, args: Args) -> Value:
    return m.fork(args.get(0), lambda it: tuple_of(*fields.values()) if (fields := _fields_of(m, it)) else Unknown())


def tuple_attribute(m: Machine, record: Seq, name: str) -> Value:
    """The attributes that every named tuple has."""
    if name == "_fields":
        return tuple_of(*record.fields)
    if name == "__class__":
        return tuple_class(record.fields)
    method = {"_replace": replaced, "_asdict": as_dict}.get(name)
    return ABSENT if method is None else Partial(Native(method), Args([record]))
