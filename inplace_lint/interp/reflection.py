"""Builtins that reach attributes and modules by name."""

from __future__ import annotations

import re

from inplace_lint.interp import (
    attributes,
    calls,
    conditions,
    imports,
    iteration,
    leaving,
    scopes,
    unknowns,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import FUNCTIONS, implements
from inplace_lint.interp.values import (
    Args,
    Class,
    Function,
    Instance,
    Partial,
    ProjectModule,
    Seq,
    Unknown,
    Value,
    tuple_of,
)
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT

FIRST_IDENTITY = 2**40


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
        if name.startswith("<") and isinstance(owner, Instance) and name not in owner.attributes:
            _forget_empty_lists(owner)
        if default is ABSENT or isinstance(owner, Unknown) or name.startswith("<"):
            return unknowns.with_default(attributes.get(m, owner, name), default)
        there = attributes.exists(m, owner, name)
        found = m.under(there, lambda: attributes.get(m, owner, name))
        return m.narrow(m.join([(there, found), (m.guards.negate(there), default)], m.path))

    return m.fork(args.get(1), fetch)


def _forget_empty_lists(owner: Instance) -> None:
    """`getattr(self, key).append(value)` may fill any of them."""
    leaving.forget_contents([it for it in owner.attributes.values() if isinstance(it, Seq) and not it.items])


@implements("object.__setattr__")
def _set_unnoticed(m: Machine, args: Args) -> Value:
    if isinstance(owner := args.get(0), Instance) and isinstance(name := args.get(1), str):
        m.host.leave_unregistered(owner, name)
    return _setattr(m, args)


@implements("setattr")
def _setattr(m: Machine, args: Args) -> Value:
    def store(key: Value) -> None:
        owner = args.get(0)
        name = _attribute_name(key)
        if isinstance(owner, Instance) and name and name.startswith("<") and name in (owner.guessed or ()):
            _forget_results(m, owner)
        if name is not None:
            attributes.assign(m, owner, name, args.get(2))

    m.fork(args.get(1), store)
    return None


def _forget_results(m: Machine, owner: Instance) -> None:
    """An attribute of unknown name was read and then replaced, as by its detached self. It may be any of them."""
    for name, value in list(owner.attributes.items()):
        if m.host.is_computed(value):
            attributes.store(m, owner, name, Unknown(name))


@implements("hasattr")
def _hasattr(m: Machine, args: Args) -> Value:
    name = args.get(1)
    return m.boolean(attributes.exists(m, args.get(0), name) if isinstance(name, str) else m.guards.fresh())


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
    name, package = args.get(0), args.get(1, "package")
    if isinstance(name, str) and isinstance(package, str) and package not in (imports.IMPORTED, "__main__"):
        name = package + name if re.match(r"\.\w", name) else name
    elif isinstance(name, str):
        name = re.sub(rf"^{imports.IMPORTED}(?=\.)", "", name)  # as in f"{__name__}.layers"
    if not isinstance(name, str) or not re.fullmatch(r"\.*\w+(\.\w+)*", name):
        return Unknown()
    return imports.find_by_string(m, m.frame.scope, name.lstrip("."), len(name) - len(name.lstrip(".")))


@implements("dir")
def _dir(m: Machine, args: Args) -> Value:
    def names_in(owner: Value) -> Value:
        if isinstance(owner, ProjectModule):
            scope = imports.module_scope(m, owner.path)
            return Seq("list", [*sorted({*(scope.pending or ()), *scope.variables})], m.path)
        cls = owner.cls if isinstance(owner, Instance) else owner
        if not isinstance(cls, Class):
            return Unknown()
        own = (name for it in cls.mro if it.scope and not it.scope.is_model for name in it.scope.pending or ())
        names = {*own, *(owner.attributes if isinstance(owner, Instance) else ())}
        return Seq("list", [*sorted(name for name in names if name.isidentifier())], m.path, open=cls.opaque)

    return m.fork(args.get(0), names_in)


@implements("inspect.getmembers")
def _members(m: Machine, args: Args) -> Value:
    names = _dir(m, args)
    wanted = args.get(1, "predicate")
    found = Seq("list", [], m.path)
    if not isinstance(names, Seq):
        return Unknown()
    for name in names.items:
        member = attributes.get(m, args.get(0), str(name))
        if keep := ALWAYS if wanted is None else conditions.truth(m, calls.call_with(m, wanted, member)):
            found.items.append(iteration.guarded(m, keep, tuple_of(name, member), m.path))
    return found


FUNCTIONS["inspect.ismethod"] = lambda _, args: isinstance(args.get(0), Partial)
FUNCTIONS["inspect.isfunction"] = lambda m, args: (
    Unknown(scalar=True) if isinstance(args.get(0), Unknown) else isinstance(args.get(0), Function)
)


@implements("delattr")
def _delattr(m: Machine, args: Args) -> Value:
    if isinstance(owner := args.get(0), Instance) and (name := _attribute_name(args.get(1))) is not None:
        attributes.store(m, owner, name, ABSENT)
    return None


@implements("id")
def _id(m: Machine, args: Args) -> Value:
    def identity(value: Value) -> Value:
        given = m.externals.derive("id").answers
        return given.setdefault(value, FIRST_IDENTITY + len(given))

    return m.fork(args.get(0), identity)


@implements("__import__")
def _import(m: Machine, args: Args) -> Value:
    name = args.get(0)
    is_whole = args.get(3, "fromlist") is not None
    return _import_module(m, Args([name if is_whole or not isinstance(name, str) else name.partition(".")[0]]))


@implements("pydoc.locate", "pkgutil.resolve_name", "inplace_lint.locate")
def locate(m: Machine, args: Args) -> Value:
    """What a dotted path such as `package.module.Class` names."""

    def find(path: Value) -> Value:
        if not isinstance(path, str) or not re.fullmatch(r"\w+([.:]\w+)*", path):
            return Unknown()
        parts = re.split("[.:]", path)
        scope = imports.module_scope(m, m.site().path)
        for length in range(max(len(parts) - 1, 1), 0, -1):
            value = imports.find_by_string(m, scope, ".".join(parts[:length]))
            if isinstance(value, ProjectModule):
                break
        for name in parts[length:]:
            value = attributes.get(m, value, name)
        return value

    return m.fork(args.get(0), find)
