"""Torch as the interpreter's host. This module implements `interp.host.Host`."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.facts.names import Definition
from inplace_lint.facts.scan import facts_of
from inplace_lint.interp import (
    builtin_iterables,
    builtin_objects,
    copying,
    model_builtins,
    patterns,
    records,
    reflection,
)
from inplace_lint.interp.subscripts import is_plain_data
from inplace_lint.interp.values import Args, Class, Function, Instance, Seq, Unknown, Value, alternatives
from inplace_lint.ops import table
from inplace_lint.ops.schema import RESULT
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import methods_of
from inplace_lint.tape.events import UNKNOWN_CALL, Input, Storage, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, Choice, External
from inplace_lint.torchmodel import (
    duck_typing,
    einops,
    externals,
    flags,
    functions,
    left_calls,
    modes,
    module_calls,
    module_containers,
    modules,
    operations,
    reach,
    record,
    tensors,
    training,
)
from inplace_lint.torchmodel.state import Role, TorchMachine
from inplace_lint.torchmodel.summaries import constructors, procedures
from inplace_lint.torchmodel.summaries.omissions import MERGED

# Importing these registers what they implement.
_LIBRARIES = (
    builtin_iterables,
    builtin_objects,
    copying,
    model_builtins,
    patterns,
    records,
    reflection,
    einops,
    functions,
    modes,
    module_calls,
    module_containers,
)
_MAX_BLEND_NODES = 8

owns = record.is_tensor
operate = operations.operate
truth = flags.truth
later_result = duck_typing.later_result
external = externals.named
members = externals.members
is_modelled = externals.is_modelled
prefers_model = externals.prefers_model
call_function = procedures.call
is_helper = procedures.is_helper
is_transparent = procedures.is_transparent
stakes_of = left_calls.stakes_of
leads_to_training = left_calls.leads_to_training
has_trained_since = left_calls.has_trained_since
has_an_optimizer = left_calls.has_an_optimizer
left_call = left_calls.left_call
opaque_call = duck_typing.opaque_call
instantiate = constructors.call
implied_base = modules.implied_base
adopt = modules.adopt
leave_unregistered = modules.leave_unregistered
note_binding = record.note_binding
note_append = training.note_append


def carries(value: Unknown) -> bool:
    if value.origin or value.tensor or value.maybe_needs_grad:
        return True
    return value.role is not None and bool(value.role.weights or value.role.optimizer)


def is_computed(value: Value) -> bool:
    parts = (part for _, it in alternatives(value) for part in (it.items if isinstance(it, Seq) else [it]))
    return any(
        (isinstance(it, Tensor) and it.history.op is not None) or (isinstance(it, Unknown) and it.origin is not None)
        for it in parts
    )


def tracks(m: TorchMachine) -> bool:
    return m.modes.grad != NEVER


def attribute(m: TorchMachine, owner: Value, name: str) -> Value:
    if type(owner) is Tensor:
        return tensors.attribute(m, owner, name)
    if type(owner) is Unknown:
        return duck_typing.attribute(m, owner, name)
    return (type(owner) is Choice and tensors.shared_method(owner, name)) or ABSENT


def assign_attribute(m: TorchMachine, owner: Value, name: str, value: Value) -> bool:
    if isinstance(owner, Unknown):
        m.memo.note_store(owner, name, value)
    if isinstance(owner, Tensor) or (isinstance(owner, Unknown) and name in ("requires_grad", "data", "grad")):
        tensors.assign_attribute(m, record.as_tensor(m, owner), name, value)
        return True
    return False


def call(m: TorchMachine, callee: Value, args: Args) -> Value:
    if type(callee) is External:
        return externals.call_external(m, callee, args)
    assert type(callee) is Unknown
    return duck_typing.call(m, callee, args)


def inherit(owner: Unknown | Instance, part: Unknown) -> None:
    if isinstance(owner, Instance):
        is_unbuilt = owner.role is not None and owner.role.is_unbuilt
        if owner.cls.managed and (is_unbuilt or part.name.startswith("_")):
            part.role = Role(in_module=True)
        return
    part.origin = owner.origin
    part.maybe_needs_grad = owner.maybe_needs_grad and not conventions.NEVER_DIFFERENTIABLE.search(part.name)
    if owner.role is not None and owner.role.in_module:
        part.role = Role(in_module=True)


def matters(m: TorchMachine, value: Value, *, much: bool = False) -> bool:
    if much and isinstance(value, Tensor) and value.made_by is not None and value.base is None:
        return bool(value.storage.saves)
    if isinstance(value, Seq):
        return any(matters(m, item) for item in value.items if not isinstance(item, Seq)) or Seq in map(
            type, value.items
        )
    tensor = value.tensor or value if isinstance(value, Unknown) else value
    if isinstance(tensor, Tensor):
        is_computed = tensor.history.op is not None and not tensor.proven and not tensor.storage.saves
        return bool(tensor.storage.saves or (tensor.history.needs_grad and not is_computed))
    if isinstance(value, Unknown):  # what gradients reach through it, they also reach through a blend
        return value.role is not None and bool(value.role.weights or value.role.optimizer)
    return not is_plain_data(m, value)


def blend(m: TorchMachine, options: list[tuple[Guard, Value]]) -> Unknown:
    """Gradients still reach each option, and do so on every path if its own are hard to tell.

    But a value from before the last backward is then more likely to be one that every path has replaced.
    """
    inputs: list[Input] = []
    last_backward = m.tape.backwards[-1].time if m.tape.backwards else 0
    for guard, option in options:
        is_hard = m.guards.is_larger(guard, _MAX_BLEND_NODES)
        edges = record.carriers(m, Args([Choice([(ALWAYS if is_hard else guard, option)])]))
        inputs += (edge for edge in edges if not (is_hard and edge.source and edge.source.time < last_backward))
    return Unknown(origin=record.record_op(m, UNKNOWN_CALL, None, {}, inputs) if inputs else None)


def behaviour(m: TorchMachine, value: Value) -> object:
    """Ops and layers that save, alias and write alike are interchangeable.

    So are functions and modules that do not write to their arguments, for as long as nothing writes to their results.
    """
    if isinstance(value, Seq):
        parts = tuple(behaviour(m, item) for item in value.items if not is_plain_data(m, item))
        return Class if parts == (Class,) else parts  # a merged layer may come with its options
    if m.memo.allows(MERGED) and (code := _code_of(m, value)) and not any(map(_writes_to_arguments, code)):
        m.memo.omissions.merged.update(code)
        return type(value)
    if isinstance(value, Tensor) and not value.storage.saves:
        return value.storage.role, value.history.needs_grad
    name = value.name if isinstance(value, External) else value.external if isinstance(value, Class) else ""
    if (row := table.row(name)) is None:
        return value
    return row.layer is None, *((form.result, RESULT in form.saves, len(form.saves), form.writes) for form in row.forms)


def _writes_to_arguments(function: ir.Function) -> bool:
    return any(it.is_on_argument and it.kind != "domain" for it in facts_of(function).live)


def _code_of(m: TorchMachine, value: Value) -> list[ir.Function]:
    """A function, or the methods of a module that holds no other."""
    if not (isinstance(value, Class) and value.node and value.scope and value.managed):
        return [value.node] if isinstance(value, Function) else []
    methods = methods_of(value.node)
    constructors = (Definition(value.scope.path, it) for it in methods if it.name == "__init__")
    is_derived = any(base.node for base in value.mro[1:])
    return [] if is_derived or any(map(m.memo.library.graph.builds_a_module, constructors)) else methods


def storages(m: TorchMachine, values: list[Value]) -> frozenset[Storage]:
    return frozenset(part.storage for part in reach.everything(values) if isinstance(part, Tensor))
