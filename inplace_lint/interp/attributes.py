"""Reading and assigning attributes."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.interp import calls, conditions, containers, imports, registrations, scopes, strings, unknowns
from inplace_lint.interp.changes import EVERYTHING
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.shared_state import OBJECT
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Deferred,
    Descriptor,
    Dict,
    Function,
    Instance,
    Native,
    Partial,
    ProjectModule,
    Seq,
    Super,
    Unknown,
    Value,
    bound,
)
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, Choice, External


def get(m: Machine, owner: Value, name: str) -> Value:
    """An attribute. One that cannot be found is an unknown, and the same unknown each time."""
    if type(owner) is Unknown:
        return unknowns.attribute(m, owner, name)
    if type(owner) is Choice:
        return _of_each(m, owner, name)
    value = find(m, owner, name)
    if value is not ABSENT:
        return value
    if type(owner) is Instance:
        return _missing(m, owner, name)
    if type(owner) is ProjectModule:
        return imports.module_scope(m, owner.path).variables.setdefault(f"<{name}>", Unknown(name))
    return Unknown(name)


def _of_each(m: Machine, owner: Choice[Value], name: str) -> Value:
    if (method := m.host.attribute(m, owner, name)) is not ABSENT:
        return method
    return m.fork(owner, lambda option: ABSENT if option is None else get(m, option, name))


def find(m: Machine, owner: Value, name: str) -> Value:
    """An attribute that is known to exist, or ABSENT."""
    if type(owner) is Instance:
        return _of_instance(m, owner, name)
    if type(owner) is External:
        if name == "__dict__":
            return m.host.members(m, owner.name)
        dotted = f"{owner.name}.{name}"
        return m.narrow(m.replaced[dotted]) if dotted in m.replaced else m.host.external(m, dotted)
    if type(owner) is ProjectModule:
        return imports.module_member(m, owner, name)
    if type(owner) is Class:
        if name in ("__name__", "__qualname__"):
            return owner.name
        if name == "__subclasses__":
            return Native(lambda m, _: registrations.subclasses(m, owner))
        return _bind(m, inherited(m, owner.mro, name), None, owner)
    if type(owner) is Super:
        return _of_super(m, owner, name)
    if isinstance(owner, (Seq, Dict)):
        return containers.attribute(m, owner, name)
    if isinstance(owner, str):
        return strings.method(owner, name)
    if isinstance(owner, (Function, Descriptor, Native, Partial, Context)):
        return _of_callable(owner, name)
    return ABSENT if isinstance(owner, (Unknown, Choice)) else m.host.attribute(m, owner, name)


def _of_callable(owner: Value, name: str) -> Value:
    if isinstance(owner, Function):
        return owner.node.name if name == "__name__" else (owner.attributes or {}).get(name, ABSENT)
    if isinstance(owner, Descriptor) and name == "setter":
        return Native(lambda _, args: Descriptor("property", owner.function, args.get(0)))
    if isinstance(owner, Partial) and name in ("func", "keywords"):
        return owner.function if name == "func" else Dict(dict(owner.args.keywords.items()))
    if isinstance(owner, Partial) and name == "args":
        return Seq("tuple", owner.args.positional[:])
    if isinstance(owner, (Native, Partial, Context)) and name == "__call__":
        return owner
    return owner.methods.get(name, ABSENT) if isinstance(owner, Context) else ABSENT


def defines(cls: Class, name: str) -> bool:
    scope = cls.scope
    if scope is None:
        return name in cls.natives
    return name in scope.variables or (scope.pending is not None and name in scope.pending)


def own_names(cls: Class) -> Iterable[str]:
    return (cls.scope.pending or ()) if cls.scope else cls.natives


def inherited(m: Machine, mro: list[Class], name: str) -> Value:
    for cls in mro:
        if cls.scope is None:
            if name in cls.natives:
                return cls.natives[name]
        elif defines(cls, name) and (value := scopes.member(m, cls.scope, name)) is not ABSENT:
            return value
    return ABSENT


def _bind(m: Machine, value: Value, instance: Value, cls: Class) -> Value:
    if type(value) is Function or (type(value) is Native and value.binds):
        return value if instance is None else bound(value, instance)
    if type(value) is Descriptor:
        if value.kind == "property":
            return value if instance is None else calls.call_with(m, value.function, instance)
        return value.function if value.kind == "static" else bound(value.function, cls)
    if type(value) is Instance and isinstance(getter := inherited(m, value.cls.mro, "__get__"), Function):
        return calls.call_with(m, getter, value, instance, cls)
    if type(value) is Choice:
        return m.fork(value, lambda option: _bind(m, option, instance, cls))
    return value


def _of_instance(m: Machine, owner: Instance, name: str) -> Value:
    value = owner.attributes.get(name, ABSENT)
    if isinstance(value, (Choice, Deferred, Descriptor)):
        value = m.narrow(value.resolve() if isinstance(value, Deferred) else value)
        if isinstance(value, Descriptor):  # a model has given this one object a property
            return _bind(m, value, owner, owner.cls)
    if value is not ABSENT:
        return value
    value = inherited(m, owner.cls.mro, name)
    if value is not ABSENT:
        return _bind(m, value, owner, owner.cls)
    if name == "__class__":
        return owner.cls
    if name == "__dict__":
        return containers.attribute_view(owner)
    if isinstance(owner.contents, Dict):
        # Dict subclasses in research code nearly always expose their keys as attributes.
        value = m.narrow(owner.contents.entries.get(name, ABSENT))
    if value is ABSENT and owner.contents is not None:
        return containers.attribute(m, owner.contents, name)
    return value


def _missing(m: Machine, owner: Instance, name: str) -> Value:
    if owner.guessed is None:
        owner.guessed = {}
    if name in owner.guessed:
        return owner.guessed[name]
    guess = owner.guessed[name] = Unknown(name)
    m.host.inherit(owner, guess)
    fallback = inherited(m, owner.cls.mro, "__getattr__")
    if isinstance(fallback, Function) and (not owner.cls.managed or owner.cls.keeps_own_attributes):
        value = calls.call_with(m, fallback, owner, name)
        if not isinstance(value, Unknown):
            del owner.guessed[name]
            return value
    return guess


def _of_super(m: Machine, owner: Super, name: str) -> Value:
    receiver = owner.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver
    if not isinstance(cls, Class) or owner.after not in cls.mro:
        return ABSENT
    instance = receiver if isinstance(receiver, Instance) else None
    value = inherited(m, cls.mro[cls.mro.index(owner.after) + 1 :], name)
    if instance is None and name == "__init_subclass__" and isinstance(value, Function):
        return bound(value, cls)
    if value is ABSENT and name == "__setattr__" and instance is not None:
        return Native(lambda m, args: _store_plainly(m, instance, args))
    if value is ABSENT and instance is not None and instance.contents is not None:
        return containers.attribute(m, instance.contents, name)
    return _bind(m, value, instance, cls)


def _store_plainly(m: Machine, instance: Instance, args: Args) -> Value:
    if isinstance(name := args.get(0), str):
        _assign_plainly(m, instance, name, args.get(1))
    return None


def exists(m: Machine, owner: Value, name: str) -> Guard:
    """The guard of `hasattr`."""
    if isinstance(owner, Choice):
        return conditions.across(m, owner, lambda option: exists(m, option, name))
    if isinstance(owner, Instance):
        if name in owner.attributes:
            return conditions.presence(m, owner.attributes[name])
        if any(defines(cls, name) for cls in owner.cls.mro) or find(m, owner, name) is not ABSENT:
            return ALWAYS
        is_open = owner.cls.opaque or any(defines(cls, "__getattr__") for cls in owner.cls.mro)
        return conditions.ask(m, m.externals.derive(owner), name) if is_open else NEVER
    if isinstance(owner, External):
        return ALWAYS if m.host.is_modelled(f"{owner.name}.{name}") else m.guards.fresh()
    if isinstance(owner, Unknown):
        has = conditions.ask(m, owner.facts, ("has", name))
        return conditions.agreeing_with_default(m, owner, has, lambda it: conditions.certain(hasattr(it, name)))
    if (answer := m.host.operate(m, "hasattr", owner, name)) is not ABSENT:
        return conditions.truth(m, answer)
    return conditions.certain(find(m, owner, name) is not ABSENT)


def assign(m: Machine, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Instance):
        if owner.cls.keeps_own_attributes and not _is_running(m, owner, "__setattr__"):
            calls.call_method(m, owner, "__setattr__", name, value)
        else:
            _assign_plainly(m, owner, name, value)
    elif isinstance(owner, Choice):
        m.fork(owner, lambda option: assign(m, option, name, value))
    elif m.host.assign_attribute(m, owner, name, value):
        return
    elif isinstance(owner, Unknown):
        unknowns.assign_part(m, owner, name, name, value)
    elif isinstance(owner, External):
        _replace_external(m, owner, name, value)
    elif isinstance(owner, Dict):
        m.note_store(m.changes.attributes, name, owner.entries.get(name, ABSENT), value, owner.born)
        owner.entries[name] = m.updated(owner.entries.get(name, ABSENT), value, owner.created_under)
    elif isinstance(owner, Function):
        owner.attributes = {**(owner.attributes or {}), name: value}
    elif isinstance(owner, (Class, ProjectModule)):
        scope = owner.scope if isinstance(owner, Class) else imports.module_scope(m, owner.path)
        if scope is not None:
            old = scopes.member(m, scope, name)
            for stores in (m.changes.attributes, m.changes.variables):
                m.note_store(stores, name, old, value, EVERYTHING)
            m.note_global_store(scope.path, name if scope.kind == "module" else "", value)
            scope.variables[name] = m.updated(scope.variables.get(name, ABSENT), value, scope.created_under)


def _assign_plainly(m: Machine, owner: Instance, name: str, value: Value) -> None:
    if name not in owner.attributes:
        declared = next((c for c in owner.cls.mro if c.scope and defines(c, name)), None)
        descriptor = inherited(m, [declared], name) if declared else None
        if isinstance(descriptor, Descriptor) and descriptor.setter is not None:
            calls.call_with(m, descriptor.setter, owner, value)
            return
    store(m, owner, name, value)


def _replace_external(m: Machine, owner: External, name: str, value: Value) -> None:
    """`nn.ReLU = nn.GELU`. The project's own code is taken to wrap what it replaces."""
    dotted = f"{owner.name}.{name}"
    if not m.host.is_modelled(dotted):
        return
    m.tape.guesses.ignores_a_wrapper = True
    if isinstance(value, External) or (isinstance(value, Class) and value.external):
        m.note_change()
        m.replaced[dotted] = m.updated(find(m, owner, name), value, ALWAYS)


def store(m: Machine, owner: Instance, name: str, value: Value) -> None:
    if name == "__dict__":
        return
    if isinstance(owner.contents, Dict) and not owner.cls.managed and name in owner.contents.entries:
        assign(m, owner.contents, name, value)
        return
    old = owner.attributes.get(name, ABSENT)
    if old is ABSENT and m.path not in (owner.created_under, ALWAYS):
        old = owner.guessed.get(name, ABSENT) if owner.guessed else ABSENT
        if old is ABSENT:
            old = _bind(m, inherited(m, owner.cls.mro, name), None, owner.cls)
            old = bound(old, owner) if isinstance(old, Function) else old
    if old is not ABSENT or not _is_running(m, owner, "__init__"):
        m.note_store(m.changes.attributes, name, old, value, owner.born)
    if owner.cls.managed:
        m.host.adopt(m, owner, name, value)
    elif type(value) is Dict and not value.entries and owner.site.function is None:
        for cls in owner.cls.mro:
            if cls.node and cls.scope and name in registrations.registered_in(cls.node):
                value.home = cls.scope.path
    if owner.site.function is None and not owner.cls.managed and owner is not m.frame.receiver:
        m.note_global_store(owner.site.path, OBJECT)
    if isinstance(old, Deferred) and not isinstance(value, Deferred) and m.path not in (owner.created_under, ALWAYS):
        old = old.resolve()
    owner.attributes[name] = value if isinstance(value, Deferred) else m.updated(old, value, owner.created_under)


def _is_running(m: Machine, owner: Instance, method: str) -> bool:
    return owner is m.frame.receiver and m.frame.function is not None and m.frame.function.node.name == method
