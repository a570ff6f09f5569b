"""Calls: binding arguments, inlining the callee, and building instances."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.interp import attributes, definitions, expressions, externals, scopes, shortcuts, statements, unknowns
from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.registry import MODULE
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Descriptor,
    Dict,
    Function,
    Generator,
    GuardedElement,
    Instance,
    Native,
    Partial,
    Scope,
    Seq,
    Unknown,
)
from inplace_lint.syntax import ir
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.operands import ABSENT, Choice, External, Value
from inplace_lint.torchmodel import modules, summaries

MAX_DEPTH = 60
MAX_RECURSION = 6  # a container's or a wrapper's `forward` nests without being recursive


def call(m: Machine, callee: Value, args: Args) -> Value:
    m.spend()
    if isinstance(callee, Partial):
        keywords = {**callee.args.keywords, **args.keywords} if callee.args.keywords else args.keywords
        return call(m, callee.function, Args(callee.args.positional + args.positional, keywords))
    if isinstance(callee, Function):
        if callee.node.is_generator:
            return Generator(lambda consume: call_function(m, callee, args, consume))
        return shortcuts.call(m, callee, args)
    if isinstance(callee, Native):
        return callee.call(m, args)
    if isinstance(callee, External):
        return externals.call_external(m, callee, args)
    if isinstance(callee, Unknown):
        return unknowns.call_unknown(m, callee, args)
    if isinstance(callee, Class):
        return instantiate(m, callee, args)
    if isinstance(callee, Choice):
        return m.fork(callee, lambda option: ABSENT if option is None else call(m, option, args))
    if isinstance(callee, Instance) and (method := attributes.find(m, callee, "__call__")) is not ABSENT:
        return call(m, method, args)
    if isinstance(callee, Context):
        return definitions.decorate_with(callee, args.get(0))
    if isinstance(callee, Descriptor):
        return call(m, callee.function, args)
    return unknowns.opaque_call(m, args)


def call_with(m: Machine, callee: Value, *arguments: Value) -> Value:
    return call(m, callee, Args(list(arguments)))


def call_method(m: Machine, receiver: Value, name: str, *arguments: Value) -> Value:
    return call(m, attributes.get(m, receiver, name), Args(list(arguments)))


def call_function(m: Machine, function: Function, args: Args, on_yield: Callable[[Value], None] | None = None) -> Value:
    node, outer = function.node, function.scope
    if len(m.active) >= MAX_DEPTH or m.active.count(node) >= MAX_RECURSION:
        return unknowns.opaque_call(m, args, node)
    scope = Scope(outer.path, outer, _bound_parameters(m, function, args), m.path, is_model=outer.is_model)
    caller, path, applied = m.frame, m.path, m.node
    receiver = args.get(0, default=caller.receiver)
    frame = m.frame = Frame(scope, node, path, function, m.site(), receiver, on_yield=on_yield)
    grad_was_on = bool(m.guards.both(m.modes.grad, path))
    m.active.append(node)
    statements.run_block(m, node.body)
    m.active.pop()
    if m.path:
        frame.returns.append((m.path, None))
    if not outer.is_model:
        m.called[outer.path, node] = grad_was_on or m.called.get((outer.path, node), False)
    m.frame, m.path, m.node = caller, path, applied
    if frame.raised and m.catching:
        caller.raised = m.guards.either(caller.raised, frame.raised if not frame.returns else NEVER)
    if len(frame.returns) == 1 and frame.returns[0][0] == path:
        return frame.returns[0][1]
    result = m.join(frame.returns, path)
    # A function that always raises is abstract, or wants arguments that the analysis could not supply.
    return unknowns.opaque_call(m, args) if result is ABSENT else result


def default_of(m: Machine, function: Function, param: ir.Param) -> Value:
    default = param.default
    if default is None:
        return ABSENT
    if isinstance(default, ir.Const):
        return default.value
    if param.name not in function.defaults:
        scope = function.owner.scope if function.owner and function.owner.scope else function.scope
        function.defaults[param.name] = scopes.at_import_time(
            m, scope, default, lambda: expressions.evaluate(m, default)
        )
    return function.defaults[param.name]


def _bound_parameters(m: Machine, function: Function, args: Args) -> dict[str, Value]:
    variables: dict[str, Value] = {}
    positional, keywords = args.positional, args.keywords
    used = 0
    for param in function.node.params:
        name, kind = param.name, param.kind
        if kind == "star":
            variables[name] = Seq("tuple", positional[used:], m.path)
            used = len(positional)
        elif kind == "double_star":
            variables[name] = Dict({k: v for k, v in keywords.items() if k not in variables}, m.path)
        elif kind == "positional" and used < len(positional):
            value = positional[used]
            variables[name] = value.value if isinstance(value, GuardedElement) else value
            used += 1
        elif name in keywords:
            variables[name] = _or_default(m, keywords[name], function, param)
        else:
            value = default_of(m, function, param)
            variables[name] = Unknown(name) if value is ABSENT else value
    return variables


def _or_default(m: Machine, value: Value, function: Function, param: ir.Param) -> Value:
    """A keyword from a dict may be present on some paths only."""
    if not isinstance(value, Choice) or param.default is None:
        return value
    missing = m.path
    for guard, _ in value.options:
        missing = m.guards.without(missing, guard)
    return m.join([*value.options, (missing, default_of(m, function, param))], m.path) if missing else value


def instantiate(m: Machine, cls: Class, args: Args) -> Value:
    if "enum.Enum" in cls.lineage:
        return args.get(0)
    kind = summaries.kind_of(cls, args) if cls.node and MODULE.external in cls.lineage else None
    if kind and (stand_in := summaries.stand_in(m, cls, args, kind)):
        return stand_in
    instance = Instance(cls, m.path, m.site(), kind=kind)
    initialise(m, instance, args)
    return instance


def initialise(m: Machine, instance: Instance, args: Args) -> None:
    cls = instance.cls
    is_module = modules.is_module(instance)
    if is_module:
        instance.attributes["training"], m.last_effect = True, m.steps
        m.made_layers += 1
    elif "dict" in cls.lineage or "list" in cls.lineage:
        instance.contents = Dict({}, m.path) if "dict" in cls.lineage else Seq("list", [], m.path)
    m.module_depth += is_module
    maker = next((c for c in cls.mro if c.is_record or attributes.defines(c, "__init__")), None)
    if maker is not None and maker.is_record and not attributes.defines(maker, "__init__"):
        _fill_record(m, instance, args)
    elif maker is not None:
        call(m, attributes.get(m, instance, "__init__"), args)
    m.module_depth -= is_module


def record_fields(cls: Class) -> list[str]:
    names = [
        statement.target.id
        for ancestor in reversed(cls.mro)
        if ancestor.node and ancestor.is_record
        for statement in ancestor.node.body
        if isinstance(statement, ir.Declare) and isinstance(statement.target, ir.Name)
    ]
    return list(dict.fromkeys(names))


def _fill_record(m: Machine, instance: Instance, args: Args) -> None:
    values = []
    for index, name in enumerate(record_fields(instance.cls)):
        value = args.get(index, name, ABSENT)
        instance.attributes[name] = attributes.get(m, instance, name) if value is ABSENT else value
        values.append(instance.attributes[name])
    if "typing.NamedTuple" in instance.cls.lineage:
        instance.contents = Seq("tuple", values)
    elif isinstance(instance.contents, Dict):
        # A dataclass that is also a dict mirrors its fields there, by means that are slow to follow.
        instance.contents.entries.update(instance.attributes.items())
    elif (finish := attributes.find(m, instance, "__post_init__")) is not ABSENT:
        call(m, finish, Args([]))
