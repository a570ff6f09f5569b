"""How each kind of entry point is called."""

from __future__ import annotations

from collections.abc import Container
from functools import partial

from inplace_lint import conventions
from inplace_lint.entries import arguments, configured
from inplace_lint.entries.calling import call_entry, call_stack, holding_graphs
from inplace_lint.entries.candidates import Entry, switches_of
from inplace_lint.entries.outcome import Outcome
from inplace_lint.facts.names import Definition
from inplace_lint.facts.scan import facts_of
from inplace_lint.facts.vocabulary import trains
from inplace_lint.interp import attributes, calls, definitions, scopes
from inplace_lint.interp.definitions import find_method
from inplace_lint.interp.values import Args, Class, Instance, Scope, Unknown, Value
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.walk import last_name, methods_of
from inplace_lint.torchmodel import backward, externals, functions, holders, modules
from inplace_lint.torchmodel.state import Role, TorchMachine
from inplace_lint.torchmodel.summaries import constructors, forwards
from inplace_lint.torchmodel.summaries.library import Reuse
from inplace_lint.torchmodel.summaries.records import COMPUTED, OTHER, Model, Outline


def enter(m: TorchMachine, outcome: Outcome) -> bool:
    """Run a function or a class. Tells whether there was anything to run."""
    entry = outcome.entry
    scope = m.frame.scope
    node = entry.node
    if entry.owner is None:
        assert isinstance(node, ir.Function)
        return call_entry(m, outcome, scope.path, node, _define(m, entry, node), is_method=False)
    cls = _define(m, entry, entry.owner)
    if not isinstance(cls, Class) or cls.node is not entry.owner:
        return False
    if functions.FUNCTION in cls.mro and not entry.is_alone:
        return entry.kind == "forward" and _enter_function_class(m, entry, cls)
    if isinstance(node, ir.Function):
        return _enter_method(m, outcome, cls, node.name)
    if entry.kind == "forward":
        if modules.SEQUENTIAL in cls.mro and not find_method(cls, "forward"):
            return _enter_stack(m, outcome, cls)
        call = find_method(cls, "__call__")
        if not (call or find_method(cls, "forward")):
            return _enter_dataset(m, outcome, cls)
        is_callable_loss = call and (conventions.LOSS.search(cls.name) or facts_of(call[1]).reduces)
        return _enter_method(m, outcome, cls, "__call__" if is_callable_loss else "forward")
    if "manual_backward" in _model_names(cls) and (found := find_method(cls, "training_step")):
        instance = _build(m, cls, outcome)
        m.node = m.frame.statement = found[1] if found[0] == m.home else entry.node
        calls.call_with(m, externals.model_member(m, "lightning", "fit"), instance)
        return True
    if "compute_loss" in _model_names(cls) and (
        found := find_method(cls, "training_step") or find_method(cls, "compute_loss")
    ):
        instance = _build(m, cls, outcome)
        m.node = m.frame.statement = found[1] if found[0] == m.home else entry.node
        calls.call_with(m, attributes.get(m, externals.named(m, "transformers.Trainer"), "train"), instance)
        return True
    # A subclass may supply the networks that its base's training step uses.
    inherited = [f for c in cls.mro[1:] if c.node and not _is_model(c) for f in methods_of(c.node) if trains(f)]
    outermost = [f for f in inherited if not any(f.name in other.calls for other in inherited if other is not f)]
    own = {method.name for method in methods_of(entry.owner)}
    names = [f.name for f in outermost if f.name not in own and "backward" in f.calls and "zero_grad" in f.calls]
    return bool(names) and _enter_method(m, outcome, cls, names[0])


def _define(m: TorchMachine, entry: Entry, node: ir.ClassDef | ir.Function) -> Value:
    """A definition's value. A nested one sees its neighbours and the imports around it, and unknowns for all else."""
    scope = m.frame.scope
    for outer in entry.within:
        parent = definitions.enclosing(scope)
        bound = bindings.statements_by_name(outer)
        pending = {name: group for name, group in bound.items() if all(map(bindings.is_definition, group))}
        hidden = [*(bound.keys() - pending), *(param.name for param in getattr(outer, "params", ()))]
        scope = Scope(scope.path, parent, {name: Unknown(name) for name in hidden}, pending=pending)
    if node not in (scope.pending or {}).get(node.name, ())[-1:]:  # a later definition, or another branch, hides it
        scope = Scope(scope.path, scope, pending={node.name: (node,)})
    return scopes.member(m, scope, node.name)


def _is_model(cls: Class) -> bool:
    return cls.scope is not None and cls.scope.is_model


def _model_names(cls: Class) -> set[str]:
    return {name for c in cls.mro if c.scope and _is_model(c) for name in c.scope.pending or ()}


def _enter_function_class(m: TorchMachine, entry: Entry, cls: Class) -> bool:
    forward, reverse = find_method(cls, "forward"), find_method(cls, "backward")
    if forward is None or reverse is None:
        return False
    skipped = 0 if find_method(cls, "setup_context") else 1
    given = [arguments.argument(m, param, entry) for param in forward[1].params[skipped:] if param.kind == "positional"]
    functions.run_alone(m, cls, given, max(len(reverse[1].params) - 1, 1))
    return True


def _enter_stack(m: TorchMachine, outcome: Outcome, cls: Class) -> bool:
    if cls.node is None or (constructor := find_method(cls, "__init__")) is None:
        return False
    result = call_stack(m, _build(m, cls, outcome), cls.node)
    backward.assume_backward(m, result, m.site(cls.node))
    outcome.method = constructor
    return True


def _enter_dataset(m: TorchMachine, outcome: Outcome, cls: Class) -> bool:
    if (found := find_method(cls, "__getitem__")) is None:
        return False
    dataset = _build(m, cls, outcome)
    if not any(holding_graphs(dataset)):
        return False
    return call_entry(m, outcome, *found, attributes.get(m, dataset, "__getitem__"), is_method=True)


def _enter_method(m: TorchMachine, outcome: Outcome, cls: Class, name: str) -> bool:
    found = find_method(cls, name)
    if found is None:
        return False
    path, method = found
    outcome.has_flags = any(arguments.keeps_default_flag(m, param) for param in method.params)
    if calls.is_static(method):
        receiver: Value = cls
    elif outcome.entry.builds_owner or (name == "__init__" and not outcome.entry.is_alone):
        receiver = _build(m, cls, outcome, besides=method)
        if name == "__init__":
            return True
    else:
        receiver = Instance(cls, m.path, m.site(cls.node), role=Role(is_unbuilt=True))
        if cls.managed:  # people also take gradients through a model in eval mode
            receiver.attributes["training"] = (
                Unknown("training", scalar=True) if outcome.entry.was_passed_over else True
            )
    if name == "forward" and not modules.is_module(receiver):
        m.tape.kind = "loss" if conventions.LOSS.search(cls.name) or facts_of(method).reduces else "function"
    m.managed_depth += modules.is_module(receiver) and m.tape.kind != "training"
    has_receiver = not any(last_name(decorator) == "staticmethod" for decorator in method.decorators)
    outcome.method = found
    outcome.entered_at = m.time
    callee = attributes.get(m, receiver, name)
    entry = outcome.entry
    first_call = None
    is_general = m.memo.reuse == Reuse.ALL and entry.builds_owner and entry.configuration is None
    if m.tape.kind == "forward" and is_general and isinstance(receiver, Instance):
        first_call = partial(_learn_model, m, entry, receiver, method, callee)
    call_entry(m, outcome, path, method, callee, is_method=has_receiver, first_call=first_call)
    if m.tape.kind == "forward" and isinstance(receiver, Instance):
        holders.note_hidden(m, receiver)
    return True


def _learn_model(
    m: TorchMachine, entry: Entry, module: Instance, forward: ir.Function, callee: Value, args: Args
) -> Value:
    """Run a model's `forward`, and keep what it did for the models of this file that hold one."""

    def literal(default: ir.Expr) -> Outline:
        return default.value if isinstance(default, ir.Const) else COMPUTED

    def tried(params: tuple[ir.Param, ...], unknown: Container[str]) -> dict[str, Outline]:
        named = (param for param in params[1:] if param.kind in ("positional", "keyword"))
        return {it.name: OTHER if it.name in unknown or it.default is None else literal(it.default) for it in named}

    result, ran, keeps_state = forwards.learn(m, [module], args, partial(calls.call, m, callee, args))
    if ran is not None:
        constructor = find_method(module.cls, "__init__")
        varied = switches_of(constructor[1]) if constructor and entry.varies_flags else ()
        built_with = tried(constructor[1].params if constructor else (), varied)
        m.memo.library.models[module.cls.node] = Model(
            ran, keeps_state, built_with, tried(forward.params, args.keywords)
        )
    return result


def _build(m: TorchMachine, cls: Class, outcome: Outcome, besides: ir.Function | None = None) -> Instance:
    """An instance with its default arguments, completed by any method such as `setup` that `__init__` leaves out."""
    entry = outcome.entry
    constructor = find_method(cls, "__init__")
    params = constructor[1].params[1:] if constructor else ()
    switches = switches_of(constructor[1]) if constructor else frozenset()
    outcome.has_flags |= bool(switches)
    given = arguments.named(
        params, lambda param: arguments.option(m, param, entry.varies_flags and param.name in switches)
    )
    if entry.configuration is not None:
        m.node = m.frame.statement = entry.node
        given.keywords.update(configured.arguments(m, entry.configuration, params))
    instance = constructors.build(m, cls, given, m.site(cls.node))
    builders = _builders(m, cls) if m.tape.kind == "training" else []
    m.managed_depth += 1
    for builder in builders:
        is_missing = any(instance.attributes.get(name) is None for name in builder.assigned_attributes)
        is_outermost = builder.name != "__init__" and not any(
            builder.name in other.calls for other in builders if other.name != builder.name
        )
        if is_missing and is_outermost and builder is not besides and not _has_run(m, builder):
            method = attributes.get(m, instance, builder.name)
            calls.call(m, method, arguments.named(builder.params[1:], lambda param: arguments.option(m, param, False)))
    m.managed_depth -= 1
    return instance


def _builders(m: TorchMachine, cls: Class) -> list[ir.Function]:
    """The methods that finish what `__init__` began: they store layers or optimizers, or are named as if they did."""
    graph = m.memo.library.graph
    found = []
    for ancestor in cls.mro:
        if ancestor.node is None or ancestor.scope is None or _is_model(ancestor):
            continue
        for method in methods_of(ancestor.node):
            if method.assigned_attributes and not trains(method) and method.name != "forward":
                code = Definition(ancestor.scope.path, method)
                if conventions.BUILDER.match(method.name) or graph.names_a_layer(code):
                    found.append(method)
    return found


def _has_run(m: TorchMachine, method: ir.Function) -> bool:
    return any(function is method for _, function in m.called)
