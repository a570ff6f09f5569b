"""Builtins and standard-library functions that inspect, convert or wrap objects."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from inplace_lint.interp import attributes, calls, conditions, containers, records, unknowns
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
    Value,
)
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, External, SliceValue

_ABSTRACT_TYPES: dict[str, tuple[str, ...]] = {
    "Sequence": ("list", "tuple", "str"),
    "Iterable": ("list", "tuple", "set", "dict", "str", "generator"),
    **dict.fromkeys(("Iterator", "Generator", "GeneratorType"), ("generator",)),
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
        return External("generator" if value.is_iterator else value.kind)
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
    return m.boolean(conditions.across(m, args.get(0), partial(_is_instance, m, args.get(1))))


def _is_instance(m: Machine, parent: Value, value: Value) -> Guard:
    if (known := m.host.operate(m, "isinstance", value, parent)) is not ABSENT:
        return conditions.truth(m, known)
    if isinstance(value, External):
        return conditions.ask(m, m.externals.derive(value.name), parent)
    answer = _is_subclass(m, _type_of(m, conditions.pinned_value(value)), parent)
    if isinstance(value, Unknown):
        return conditions.agreeing_with_default(m, value, answer, partial(_is_instance, m, parent))
    return answer


@implements("type")
def _type(m: Machine, args: Args) -> Value:
    def class_of(value: Value) -> Value:
        """`type(batch)(*map(detach, batch))` makes another named tuple."""
        return records.tuple_class(value.fields) if isinstance(value, Seq) and value.fields else _type_of(m, value)

    return m.fork(args.get(0), class_of) if len(args.positional) == 1 else Unknown()


FUNCTIONS["inspect.isclass"] = lambda m, args: _isinstance(m, Args([args.get(0), External("type")]))
FUNCTIONS["callable"] = lambda m, args: _isinstance(m, Args([args.get(0), External("typing.Callable")]))
FUNCTIONS["bool"] = lambda m, args: m.boolean(conditions.truth(m, args.get(0)))
FUNCTIONS["typing.cast"] = lambda _, args: args.get(1)
FUNCTIONS["slice"] = lambda _, a: SliceValue(
    *([None, a.get(0), None] if len(a.positional) < 2 else map(a.get, range(3)))
)
FUNCTIONS["staticmethod"] = lambda _, args: Descriptor("static", args.get(0))
FUNCTIONS["classmethod"] = lambda _, args: Descriptor("class", args.get(0))
FUNCTIONS["property"] = FUNCTIONS["functools.cached_property"] = lambda _, a: Descriptor("property", a.get(0), a.get(1))
FUNCTIONS["functools.wraps"] = lambda *_: Native(lambda _, args: args.get(0))
FUNCTIONS["globals"] = lambda m, _: ProjectModule(m.frame.scope.path)
FUNCTIONS["vars"] = lambda m, args: attributes.get(m, args.get(0), "__dict__")
FUNCTIONS["locals"] = lambda m, _: Dict(dict(m.frame.scope.variables.items()), m.path)


@implements("functools.partial")
def _partial(m: Machine, args: Args) -> Value:
    """Python merges a partial of a partial, so that `func` is the callable itself."""
    inner = args.get(0)
    given = args.after(1)
    if isinstance(inner, Partial) and _type_of(m, inner) == External("functools.partial"):
        return Partial(
            inner.function, Args(inner.args.positional + given.positional, inner.args.keywords | given.keywords)
        )
    return Partial(inner, given)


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


def _converter(convert: Callable[..., Value], keeps_facts: bool = False) -> NativeFunction:
    def apply(m: Machine, args: Args) -> Value:
        def of(value: Value) -> Value:
            value = conditions.pinned_value(value)
            rest = args.positional[1:]
            if m.host.owns(value):
                number = m.host.operate(m, "float", value)
                return number if convert is float and number is not ABSENT else Unknown(scalar=True)
            if isinstance(value, Unknown) and keeps_facts:
                return Unknown(scalar=True, known=value.facts, default=value.default)
            if all(isinstance(item, LITERALS) for item in (value, *rest)):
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


@implements("super")
def _super(m: Machine, args: Args) -> Value:
    frame = m.frame
    owner = args.get(0, default=frame.function.owner if frame.function else None)
    return Super(owner, args.get(1, default=frame.receiver)) if isinstance(owner, Class) else Unknown()


@implements("contextlib.contextmanager")
def _context_manager(m: Machine, args: Args) -> Value:
    def make(m: Machine, inner: Args) -> Value:
        generator = calls.call(m, args.get(0), inner)
        return Context(generator.run) if isinstance(generator, Generator) else Unknown()

    return Native(make, binds=True)
