"""Builtins and standard-library functions that inspect, convert or wrap objects."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from inplace_lint.interp import attributes, calls, conditions, containers, imports, iteration, scopes, unknowns
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import FUNCTIONS, HOST_TYPES, implements
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Descriptor,
    Dict,
    Function,
    Generator,
    Instance,
    LazySequence,
    Native,
    NativeFunction,
    Partial,
    ProjectModule,
    Seq,
    Super,
    Unknown,
)
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, External, SliceValue, Value

_ABSTRACT_TYPES: dict[str, tuple[str, ...]] = {
    "Sequence": ("list", "tuple", "str"),
    "Iterable": ("list", "tuple", "set", "dict", "str"),
    "Mapping": ("dict",),
    "MutableMapping": ("dict",),
    "OrderedDict": ("dict",),
    "Dict": ("dict",),
    "List": ("list",),
    "Tuple": ("tuple",),
    "Number": ("int", "float", "bool"),
    "Real": ("int", "float", "bool"),
    "Integral": ("int", "bool"),
    "int": ("int", "bool"),
    "Callable": ("function", "type", "functools.partial"),
    "FunctionType": ("function",),
}


def _type_of(m: Machine, value: Value) -> Value:
    if isinstance(value, Instance):
        return value.cls
    if isinstance(value, LITERALS):
        return External(type(value).__name__)
    if m.host.owns(value):
        return m.host.operate(m, "type", value)
    if isinstance(value, Seq):
        return External(value.kind)
    if isinstance(value, Partial) and (value.args.keywords or isinstance(value.function, Class)):
        return External("functools.partial")
    for kinds, name in ((Dict, "dict"), (Class, "type"), ((Function, Native, Partial), "function")):
        if isinstance(value, kinds):
            return External(name)
    return Unknown(known=value.facts.derive("type")) if isinstance(value, Unknown) else Unknown()


def _is_subclass(m: Machine, cls: Value, parent: Value) -> Guard:
    if isinstance(parent, Choice):
        return conditions.across(m, parent, lambda option: _is_subclass(m, cls, option))
    if isinstance(parent, Seq):
        misses = (m.guards.negate(_is_subclass(m, cls, item)) for item in parent.items)
        return m.guards.negate(m.guards.all_of(*misses))
    if isinstance(cls, Unknown):
        # The builtin types exclude each other, which `equals` provides.
        if isinstance(parent, External) and ("." not in parent.name or HOST_TYPES.get(parent.name) == parent.name):
            return conditions.equals(m, cls.facts, parent)
        return conditions.ask(m, cls.facts, parent)
    if isinstance(parent, Class):
        is_known = isinstance(cls, Class) and (parent in cls.mro or parent.external in cls.lineage)
        return conditions.certain(is_known)
    if not isinstance(parent, External):
        return m.guards.fresh() if isinstance(cls, Class) else NEVER
    names = cls.lineage if isinstance(cls, Class) else {cls.name} if isinstance(cls, External) else set()
    last = parent.name.rpartition(".")[2]
    accepted = _ABSTRACT_TYPES.get(last, (HOST_TYPES.get(parent.name, parent.name),))
    accepted += tuple(HOST_TYPES) if last == "Iterable" else ()
    if last == "Callable" and isinstance(cls, Class):
        return conditions.certain(any(attributes.defines(ancestor, "__call__") for ancestor in cls.mro))
    return conditions.certain(parent.name == "object" or not names.isdisjoint(accepted))


@implements("isinstance")
def _isinstance(m: Machine, args: Args) -> Value:
    parent = args.get(1)

    def check(value: Value) -> Guard:
        if (known := m.host.operate(m, "isinstance", value, parent)) is not ABSENT:
            return conditions.truth(m, known)
        if isinstance(value, External):
            return conditions.ask(m, m.externals.derive(value.name), parent)
        answer = _is_subclass(m, _type_of(m, conditions.pinned_value(value)), parent)
        return conditions.agreeing_with_default(m, value, answer, check) if isinstance(value, Unknown) else answer

    return m.boolean(conditions.across(m, args.get(0), check))


FUNCTIONS["inspect.isclass"] = lambda m, args: _isinstance(m, Args([args.get(0), External("type")]))
FUNCTIONS["callable"] = lambda m, args: _isinstance(m, Args([args.get(0), External("typing.Callable")]))
FUNCTIONS["type"] = lambda m, args: (
    m.fork(args.get(0), lambda it: _type_of(m, it)) if len(args.positional) == 1 else Unknown()
)
FUNCTIONS["bool"] = lambda m, args: m.boolean(conditions.truth(m, args.get(0)))
FUNCTIONS["typing.cast"] = lambda _, args: args.get(1)
FUNCTIONS["slice"] = lambda _, a: SliceValue(
    *([None, a.get(0), None] if len(a.positional) < 2 else map(a.get, range(3)))
)
FUNCTIONS["staticmethod"] = lambda _, args: Descriptor("static", args.get(0))
FUNCTIONS["classmethod"] = lambda _, args: Descriptor("class", args.get(0))
FUNCTIONS["property"] = FUNCTIONS["functools.cached_property"] = lambda _, a: Descriptor("property", a.get(0), a.get(1))
FUNCTIONS["functools.partial"] = lambda _, args: Partial(args.get(0), args.after(1))
FUNCTIONS["functools.wraps"] = lambda *_: Native(lambda _, args: args.get(0))
FUNCTIONS["globals"] = lambda m, _: ProjectModule(m.frame.scope.path)
FUNCTIONS["vars"] = lambda m, args: attributes.get(m, args.get(0), "__dict__")
FUNCTIONS["locals"] = lambda m, _: Dict(dict(m.frame.scope.variables.items()), m.path)


@implements("issubclass")
def _issubclass(m: Machine, args: Args) -> Value:
    return m.boolean(conditions.across(m, args.get(0), lambda cls: _is_subclass(m, cls, args.get(1))))


@implements("len")
def _len(m: Machine, args: Args) -> Value:
    def measure(value: Value) -> Value:
        if isinstance(value, (Seq, Dict)):
            return containers.length(m, value)
        if isinstance(value, Instance) and (method := attributes.find(m, value, "__len__")) is not ABSENT:
            return calls.call_with(m, method)
        if (size := m.host.operate(m, "len", value)) is not ABSENT:
            return size
        if isinstance(value, (LazySequence, str)):
            return len(value) if isinstance(value, str) else value.length
        return unknowns.length(value if isinstance(value, Unknown) else Unknown())

    return m.fork(args.get(0), measure)


def _converter(convert: Callable[..., Any], keeps_facts: bool = False) -> NativeFunction:
    def apply(m: Machine, args: Args) -> Value:
        def of(value: Value) -> Value:
            value, rest = conditions.pinned_value(value), args.positional[1:]
            if m.host.owns(value):
                m.host.operate(m, "float", value)
            elif isinstance(value, Unknown) and keeps_facts:
                return Unknown(scalar=True, known=value.facts, default=value.default)
            elif all(isinstance(item, LITERALS) for item in (value, *rest)):
                try:
                    return convert(value, *rest)
                except (TypeError, ValueError, ArithmeticError):
                    pass
            return Unknown(scalar=True)

        return m.fork(args.get(0, default=0), of)

    return apply


FUNCTIONS.update({kind.__name__: _converter(kind, keeps_facts=True) for kind in (int, float, str)})
FUNCTIONS["round"] = _converter(lambda value, *digits: round(value, *(min(abs(d), 20) for d in digits)))
for _name in ("sqrt", "log", "log2", "log10", "exp", "ceil", "floor", "cos", "sin", "pow"):
    FUNCTIONS[f"math.{_name}"] = _converter(getattr(math, _name))


@implements("abs")
def _abs(m: Machine, args: Args) -> Value:
    value = args.get(0)
    if (result := m.host.operate(m, "abs", value)) is not ABSENT:
        return result
    return abs(value) if isinstance(value, (int, float)) else Unknown()


def _attribute_name(name: Value) -> str | None:
    """An unknown name is still the same name when it is built from the same parts."""
    if isinstance(name, Unknown):
        return name.default if isinstance(name.default, str) else f"<{id(name.facts)}>"
    return name if isinstance(name, str) else None


@implements("getattr")
def _getattr(m: Machine, args: Args) -> Value:
    owner, default = args.get(0), args.get(2, default=ABSENT)

    def fetch(key: Value) -> Value:
        name = _attribute_name(key)
        if name is None or (name.startswith("<") and not isinstance(owner, Instance)):
            return Unknown()
        if default is ABSENT or isinstance(owner, Unknown) or name.startswith("<"):
            return unknowns.with_default(attributes.get(m, owner, name), default)
        there = attributes.exists(m, owner, name)
        found = m.under(there, lambda: attributes.get(m, owner, name))
        return m.narrow(m.join([(there, found), (m.guards.negate(there), default)], m.path))

    return m.fork(args.get(1), fetch)


@implements("setattr", "object.__setattr__")
def _setattr(m: Machine, args: Args) -> Value:
    def store(key: Value) -> None:
        if (name := _attribute_name(key)) is not None:
            attributes.assign(m, args.get(0), name, args.get(2))

    m.fork(args.get(1), store)
    return None


@implements("hasattr")
def _hasattr(m: Machine, args: Args) -> Value:
    name = args.get(1)
    return m.boolean(attributes.exists(m, args.get(0), name) if isinstance(name, str) else m.guards.fresh())


@implements("super")
def _super(m: Machine, args: Args) -> Value:
    frame = m.frame
    owner = args.get(0, default=frame.function.owner if frame.function else None)
    return Super(owner, args.get(1, default=frame.receiver)) if isinstance(owner, Class) else Unknown()


@implements("eval")
def _eval(m: Machine, args: Args) -> Value:
    """Only a dotted name is followed. Nothing is ever evaluated for real."""
    text = args.get(0)
    if not isinstance(text, str) or not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)*", text):
        return Unknown()
    first, *rest = text.split(".")
    value = scopes.lookup(m, first)
    for name in rest:
        value = attributes.get(m, value, name)
    return value


@implements("importlib.import_module")
def _import_module(m: Machine, args: Args) -> Value:
    name = args.get(0)
    if not isinstance(name, str) or not re.fullmatch(r"\.*\w+(\.\w+)*", name):
        return Unknown()
    return imports.find_module(m, m.frame.scope, name.lstrip("."), len(name) - len(name.lstrip(".")))


@implements("contextlib.contextmanager")
def _context_manager(m: Machine, args: Args) -> Value:
    def make(m: Machine, inner: Args) -> Value:
        generator = calls.call(m, args.get(0), inner)
        return Context(generator.run) if isinstance(generator, Generator) else Unknown()

    return Native(make, binds=True)


@implements("collections.namedtuple")
def _named_tuple(m: Machine, args: Args) -> Value:
    names = args.get(1, "field_names")
    listed = names.replace(",", " ").split() if isinstance(names, str) else iteration.as_seq(m, names).items
    fields = tuple(map(str, listed))

    def make(m: Machine, values: Args) -> Value:
        return Seq("tuple", [values.get(i, name, Unknown()) for i, name in enumerate(fields)], m.path, fields=fields)

    return Native(make)


@implements("dataclasses.field")
def _field(m: Machine, args: Args) -> Value:
    if "default_factory" in args.keywords:
        return Descriptor("property", Native(lambda m, _: calls.call_with(m, args.keywords["default_factory"])))
    return args.keywords.get("default", Unknown())


@implements("inplace_lint.unknown")
def _unknown(m: Machine, args: Args) -> Value:
    """For the models: a value that the user chooses, with an optional name and default."""
    name = args.get(0, default="")
    return Unknown(name if isinstance(name, str) else "", default=args.get(1, default=ABSENT))


@implements("inplace_lint.takes")
def _takes(m: Machine, args: Args) -> Value:
    """For the models: whether a method has a parameter of some name."""
    method = args.get(0)
    function = method.function if isinstance(method, Partial) else method
    return isinstance(function, Function) and any(param.name == args.get(1) for param in function.node.params)


@implements("inplace_lint.is_known")
def _is_known(m: Machine, args: Args) -> Value:
    """For the models: whether an object's class is known."""
    return isinstance(args.get(0), Instance)
