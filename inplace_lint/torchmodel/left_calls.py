"""What the interpreter must know of torch to leave a call early. `interp/leaving.py` has the rule."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.facts.names import Definition
from inplace_lint.interp import attributes, leaving
from inplace_lint.interp.host import Stakes
from inplace_lint.interp.machine import Frame
from inplace_lint.interp.values import Args, Class, Function, Instance, Seq, Unknown, Value
from inplace_lint.tape.events import UNKNOWN_MODULE, Tensor
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.torchmodel import duck_typing, reach, record
from inplace_lint.torchmodel.state import TorchMachine, modes_at


def code_around(m: TorchMachine, function: Function) -> Iterator[Definition]:
    """A function, and what it may call nearby."""
    graph = m.memo.library.graph
    path = function.scope.path
    start = [Definition(path, function.node)]
    owner = None
    if function.owner is not None and function.owner.node is not None and function.owner.scope is not None:
        owner = graph.names.lineage(Definition(function.owner.scope.path, function.owner.node))
        start += graph.methods(owner, (function.node.name,))
    return graph.around(start, owner, hops=m.limits.hops)


def leads_to_training(m: TorchMachine, function: Function) -> bool:
    if function.scope.is_model:
        return function.scope.path not in ("stdlib", "torch")
    return any(map(m.memo.library.graph.trains, code_around(m, function)))


def has_trained_since(m: TorchMachine, time: int) -> bool:
    return bool(m.tape.backwards) and m.tape.backwards[-1].time > time


def has_an_optimizer(m: TorchMachine) -> bool:
    return bool(m.stepped)


def stakes_of(m: TorchMachine, frame: Frame) -> Stakes:
    assert frame.function is not None and frame.args is not None
    if m.tape.kind == "function" and frame.start and not modes_at(frame.start).grad:
        return "data"  # like `generate`, it saves nothing that the function's own writes could break
    parts = reach.everything([frame.function, *frame.args.values])
    if any(map(_is_module_or_graph, parts)) or any(isinstance(it, Class) and it.managed for it in frame.args.values):
        return "model"
    if m.tape.kind == "forward" and any(isinstance(it, Unknown) and it.maybe_needs_grad for it in frame.args.values):
        return "model"  # an input of the model may have a graph
    if m.tape.kind == "function":  # it has no model to set up
        return "data"
    return "build" if may_build_or_train(m, frame.function) else "data"


def may_build_or_train(m: TorchMachine, function: Function) -> bool:
    graph = m.memo.library.graph
    return any(graph.builds(it) or graph.trains(it) for it in code_around(m, function))


def _is_module_or_graph(value: Value) -> bool:
    if isinstance(value, Tensor):
        return bool(value.history.needs_grad)
    if isinstance(value, Unknown):
        return value.origin is not None or bool(value.role and value.role.optimizer)
    return isinstance(value, Instance) and value.cls.managed


def left_call(m: TorchMachine, frame: Frame, held: Args) -> Value:
    """A method of a module that was given data is taken to use the module's weights."""
    assert frame.function is not None and frame.args is not None
    module = frame.args.get(0)
    node = frame.function.node
    is_applied = isinstance(module, Instance) and module.cls.managed and not m.memo.constructing
    if not is_applied or m.is_discarded() or len(frame.args.values) < 2 or duck_typing.may_detach(m, held, node):
        return duck_typing.opaque_call(m, held, node)
    parts = reach.everything([module])
    m.spend(len(parts) // 16)
    weights = [part for part in parts if isinstance(part, Tensor) and part.history.leaf]
    edges = [record.new_input(m, "weight", ALWAYS, weight) for weight in weights]
    op = record.record_op(m, UNKNOWN_MODULE, None, {}, record.carriers(m, held) + edges)
    op.keeps = m.guards.both(op.guard, op.tracked)
    for weight in weights:
        record.record_save(m, op, "weight", weight, op.tracked)
    return Unknown(origin=op if op.tracked else None)


def skipped_call(m: TorchMachine, function: Function, args: Args) -> Value:
    """A call that a function makes while it runs alone."""
    node = function.node
    if m.is_discarded():  # `freeze(layer)`: it is there for what it does to its arguments
        changeable = [value for value in args.values if not m.host.is_computed(value) or isinstance(value, Seq)]
        if m.host.storages(m, changeable):
            m.leave_gap("fuel", f"the budget ran out, and `{node.name}` was not followed", changeable)
        leaving.forget_contents(args.values)
    elif function.owner and isinstance(owner := args.get(0), Instance) and not duck_typing.may_detach(m, args, node):
        stand_in = attributes.get(m, owner, f"<{node.name}>")  # a method may be a network, or run one
        if isinstance(stand_in, Unknown):
            return duck_typing.call_as_module(m, stand_in, args.after(1))
    return duck_typing.opaque_call(m, args, node)
