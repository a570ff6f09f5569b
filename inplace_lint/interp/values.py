"""The interpreter's values. Numbers, strings, booleans and None stand for themselves.

No value has a `repr` of its own. Values share their parts, so printing one, as `str(key)` would, can take gigabytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import msgspec

from inplace_lint.syntax import ir
from inplace_lint.tape.events import Site
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import Atom, Choice, Items, SliceValue, Symbol
from inplace_lint.tape.record import Record

now = itertools.count(1).__next__  # only the order of two times within one run means anything


@dataclass(slots=True, eq=False, repr=False)
class GuardedElement:
    """An element that its sequence holds only under a guard."""

    guard: Guard
    value: Value


class SymbolicInfo(Record):
    """What the program has asked about an unknown, so that the same question gets the same guard.

    An unknown integer may be `base` plus `offset`. It is `pinned` once a loop has assumed a value for it.
    `made_from` is an operator between its operands, for a difference, a multiple, a remainder or one end of a text.
    """

    answers: dict[object, Guard] = msgspec.field(default_factory=dict)
    derived: dict[object, SymbolicInfo] = msgspec.field(default_factory=dict)
    equal_to_any: Guard = NEVER
    base: SymbolicInfo | None = None
    offset: int = 0
    at_least: int | None = None
    pinned: int | None = None
    made_from: tuple[object, str, object] | None = None
    prefix: str = ""  # of a text such as `f"noise{i}"`
    is_whole: bool = False
    is_result: bool = False  # of an operator
    is_counter: bool = False  # of a loop, on a pass that stands for all from `at_least` on

    def derive(self, key: object) -> SymbolicInfo:
        facts = self.derived.get(key)
        if facts is None:
            facts = self.derived[key] = SymbolicInfo()
        return facts


@dataclass(slots=True, eq=False, repr=False)
class Unknown(Symbol):
    """A symbol that grows attributes and items on first use. `role` is for the host to fill."""

    parent: Unknown | None = None
    members: dict[object, Value] | None = None
    known: SymbolicInfo | None = None
    field_defaults: dict[str, Value] | None = None  # from the class that it is annotated with
    role: Any = None

    @property
    def facts(self) -> SymbolicInfo:
        if self.known is None:
            self.known = SymbolicInfo()
        return self.known


@dataclass(slots=True, eq=False, repr=False)
class Seq:
    """A list, tuple or set, made under `created_under`. An `open` one has more elements, which `more` may supply."""

    kind: Literal["list", "tuple", "set"]
    items: list[Value]
    created_under: Guard = ALWAYS
    open: bool = False
    more: Callable[[int], Value] | None = None
    fields: tuple[str, ...] = ()
    home: str = ""  # the module whose variable it is
    cursor: int = 0  # for `next`
    is_iterator: bool = False  # it stands for one, so the program can go through it only once
    limit: int = 0  # a bounded queue's `maxlen`
    born: int = field(default_factory=now, init=False)


@dataclass(slots=True, eq=False, repr=False)
class Dict:
    """Keys are literals, tuples of keys, or other values by identity. An `open` one has keys that are not known."""

    entries: dict[Any, Value]
    created_under: Guard = ALWAYS
    open: bool = False
    factory: Value = None
    home: str = ""  # the module whose variable it is
    has_attributes: bool = False
    born: int = field(default_factory=now, init=False)


@dataclass(slots=True, eq=False, repr=False)
class LazySequence:
    """An iterable whose elements are made on demand, from the pass's number and its index, which may be unknown."""

    element: Callable[[int, Value], Value]
    length: Value
    cursor: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Generator:
    """A generator runs when it is consumed, and hands each value to the consumer."""

    run: Callable[[Callable[[Value], None]], object]
    rest: Seq | None = None  # what `next` has left


class Scope(Record):
    """Variables. A module's or class's `pending` statements run only when a name that they bind is wanted."""

    path: str
    parent: Scope | None = None
    variables: dict[str, Value] = msgspec.field(default_factory=dict)
    created_under: Guard = ALWAYS
    kind: Literal["module", "class", "function"] = "function"
    pending: Mapping[str, tuple[ir.Stmt, ...]] | None = None
    outer_names: dict[str, bool] | None = None
    owner: Class | None = None
    is_model: bool = False  # one of our models of third-party code
    is_captured: bool = False  # by a function that was defined in it
    born: int = msgspec.field(default_factory=now)
    started: set[object] | None = None  # the pending names and statements that have begun to run

    def start(self, pending: object) -> bool:
        """False if it has begun before."""
        if self.started is None:
            self.started = set()
        is_new = pending not in self.started
        self.started.add(pending)
        return is_new


@dataclass(slots=True, eq=False, repr=False)
class Function:
    node: ir.Function
    scope: Scope
    owner: Class | None = None
    defaults: dict[str, Value] = field(default_factory=dict)
    attributes: dict[str, Value] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Descriptor:
    kind: Literal["static", "class", "property"]
    function: Value
    setter: Value = None


class Args(Record):
    positional: list[Value]
    keywords: dict[str, Value] = msgspec.field(default_factory=dict)
    is_open: bool = False  # a `*` or `**` may have given more

    def get(self, index: int, name: str = "", default: Value = None) -> Value:
        if index < len(self.positional):
            value = self.positional[index]
            return value.value if type(value) is GuardedElement else value
        return self.keywords.get(name, default)

    @property
    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]

    def after(self, count: int) -> Args:
        return Args(self.positional[count:], self.keywords)


NativeFunction: TypeAlias = Callable[[Any, Args], "Value"]  # takes the machine


@dataclass(slots=True, eq=False, repr=False)
class Native:
    """A callable that the interpreter implements. `binds` makes it a method when a class holds it."""

    call: NativeFunction
    binds: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Partial:
    """A callable with leading arguments: a bound method, or `functools.partial`."""

    function: Value
    args: Args


@dataclass(slots=True, eq=False, repr=False)
class Context:
    """A context manager, which also works as a decorator. `around` runs the body that it is given."""

    around: Callable[[Callable[[Value], None]], object]
    methods: dict[str, Value] = field(default_factory=dict)  # `__enter__` and `__exit__`, if it can be taken apart


@dataclass(slots=True, eq=False, repr=False)
class Class:
    """A class of the project, with a `scope`, or one from outside, with its `external` name and `natives`.

    `lineage` holds the external names in the whole MRO. An `opaque` class has a base that is not modelled.
    """

    name: str
    node: ir.ClassDef | None = None
    scope: Scope | None = None
    external: str = ""
    natives: dict[str, Value] = field(default_factory=dict)
    mro: list[Class] = field(default_factory=list)
    lineage: frozenset[str] = frozenset()
    opaque: bool = False
    managed: bool = False  # the host builds its instances, and is told what they hold
    is_record: bool = False  # a dataclass or a NamedTuple
    keeps_own_attributes: bool = False  # a managed class with both `__setattr__` and `__getattr__`


@dataclass(slots=True, eq=False, repr=False)
class Instance:
    """`guessed` holds attributes that were read but never seen assigned. `contents` is a container's elements."""

    cls: Class
    created_under: Guard
    site: Site
    attributes: dict[Any, Value] = field(default_factory=dict)  # `__dict__` may be given an unknown key
    guessed: dict[str, Value] | None = None
    contents: Seq | Dict | None = None
    role: Any = None  # for the host to fill
    born: int = field(default_factory=now, init=False)


@dataclass(slots=True, eq=False, repr=False)
class Super:
    after: Class
    receiver: Value


@dataclass(frozen=True, slots=True)
class ProjectModule:
    path: str


@dataclass(slots=True, eq=False, repr=False)
class Deferred:
    """A variable or an attribute that is worked out when it is first read, such as an import."""

    resolve: Callable[[], Value]


Container: TypeAlias = Seq | Dict | GuardedElement | LazySequence | Generator
Code: TypeAlias = Function | Descriptor | Native | Partial | Context | Class | ProjectModule | Deferred
Value: TypeAlias = Atom | Symbol | Items | Instance | Super | Container | Code | Choice["Value"] | SliceValue["Value"]


def bound(function: Value, receiver: Value) -> Partial:
    return Partial(function, Args([receiver]))


def tuple_of(*items: Value) -> Seq:
    return Seq("tuple", list(items))


def alternatives(value: Value) -> list[tuple[Guard, Value]]:
    """A value as guarded options, whether or not it is a choice."""
    if type(value) is Choice:
        return value.options
    if type(value) is GuardedElement and type(value.value) is not Choice:
        return [(value.guard, value.value)]
    return [(ALWAYS, value)]


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float))
