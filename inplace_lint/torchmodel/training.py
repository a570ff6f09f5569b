"""Note on the tape what is done to gradients, and where values leave the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from inplace_lint import conventions
from inplace_lint.interp import conditions, iteration, subscripts
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Context, Dict, Function, Instance, Partial, Seq, Unknown, Value
from inplace_lint.ops.optimizers import SCHEDULERS
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, last_name
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT
from inplace_lint.tape.training import Accumulation, Action, ActionKind, Iteration, Kept, Optimizer, Weights
from inplace_lint.torchmodel import halves, reach, record
from inplace_lint.torchmodel.state import TorchMachine

_HOLDERS = (Instance, Seq, Dict, Function, Partial)


def note(
    m: TorchMachine,
    kind: ActionKind,
    weights: Weights | None,
    optimizer: Optimizer | None = None,
    guard: Guard = ALWAYS,
    *,
    is_passing: bool = False,
) -> None:
    if guard := m.guards.both(m.path, guard):
        if m.tape.kind == "script" and m.tape.training.script is None:
            m.tape.training.script = m.project.module(m.home)
        m.tape.training.actions.append(
            Action(
                time=m.tick(),
                site=m.site(),
                guard=guard,
                kind=kind,
                weights=weights,
                optimizer=optimizer,
                is_passing=is_passing,
            )
        )
        if kind == "use":
            m.changes.repeatable.append((guard, partial(note, m, kind, weights, optimizer, is_passing=is_passing)))
        else:
            m.note_change()


def note_use(m: TorchMachine, tensor: Tensor) -> None:
    """The program reads or sets a tensor's `grad`."""
    note(m, "use", None if tensor.storage.role == "foreign" else [(ALWAYS, tensor)])


def note_unknown_call(m: TorchMachine, result: Unknown, args: Args) -> None:
    """Once training has begun, unknown code may step or clear whatever it can reach."""
    given = [*args.positional, *args.keywords.values()]
    halves.forget(m, given)
    if result.origin is None:
        last = m.tape.ops[-1] if m.tape.ops and m.modes.grad == NEVER else None
        result.cut = last if last is not None and last.site.node is m.node else cut_in(given)
    if wrapped := [value for value in given if isinstance(value, Instance)]:
        m.wrappers[result] = wrapped
    if not m.tape.backwards or not isinstance(call := m.node, ir.Call):
        return
    if conventions.CLEARING.search(last_name(call)) or (not m.follows_calls and _may_be_a_helper(m, call)):
        note(m, "use", None)
        return
    receiver = m.frame.receiver
    is_own_method = isinstance(call.func, ir.Attribute) and isinstance(call.func.value, ir.Name)
    if is_own_method and isinstance(receiver, Instance) and receiver.cls.opaque and _is_inherited(m, receiver, call):
        given.append(receiver)
    _note_reach(m, given)


def _may_be_a_helper(m: TorchMachine, call: ir.Call) -> bool:
    """`finish()` or `self.finish()` can reach an optimizer that it is not handed. `scheduler.step()` cannot."""
    owner = dotted_name(call).rpartition(".")[0]
    is_own = m.frame.scope.variables.get(owner, ABSENT) is m.frame.receiver if owner else last_name(call) != "print"
    return is_own and m.is_discarded()


def note_unknown_method(m: TorchMachine, callee: Unknown) -> None:
    """An unknown object may act on the models and optimizers that it was made from."""
    owner = callee.parent if m.wrappers and m.tape.backwards else None
    while owner is not None:
        _note_reach(m, m.wrappers.get(owner, []))
        owner = owner.parent


def _note_reach(m: TorchMachine, given: Sequence[Value]) -> None:
    if holders := [value for value in given if isinstance(value, _HOLDERS) or _is_unknown_holder(value)]:
        parts = reach.everything(holders)
        m.spend(len(parts) // 16)
        weights: Weights = [(ALWAYS, part) for part in parts if isinstance(part, Tensor) and part.history.leaf]
        if weights:
            note(m, "use", weights, is_passing=True)
        is_passing = all(map(_is_plain_callback, holders))
        for part in parts:
            if isinstance(part, (Instance, Unknown)) and part.role is not None and part.role.optimizer is not None:
                note(m, "use", part.role.optimizer.weights, part.role.optimizer, is_passing=is_passing)


def _is_plain_callback(value: Value) -> bool:
    """`lambda x: x.to(device)` can see an optimizer in the scope around it, and does not clear it."""
    return isinstance(value, Function) and value.node.name == "<lambda>" and "zero_grad" not in value.node.calls


def _is_unknown_holder(value: Value) -> bool:
    if isinstance(value, Tensor):
        return bool(value.history.leaf)
    return isinstance(value, Unknown) and value.role is not None and bool(value.role.weights or value.role.optimizer)


def _is_inherited(m: TorchMachine, receiver: Instance, call: ir.Call) -> bool:
    """Whether a call is of a method that the running method's object has from an unknown base."""
    assert isinstance(call.func, ir.Attribute) and isinstance(call.func.value, ir.Name)
    return m.frame.scope.variables.get(call.func.value.id) is receiver and call.func.attr not in receiver.attributes


def cut_in(values: list[Value]) -> Op | None:
    """The op at which one of some numbers or arrays left the graph."""
    for value in values:
        if isinstance(value, Unknown) and (cut := value.cut or _cut_of_array(value.tensor)):
            return cut
        if isinstance(value, Seq) and value.items and isinstance(first := value.items[0], Unknown) and first.cut:
            return first.cut
    return None


def _cut_of_array(tensor: Tensor | None) -> Op | None:
    """An array that was indexed or reduced is followed as a tensor that is not proven."""
    if tensor is None or tensor.proven or tensor.history.needs_grad:
        return None
    return tensor.made_by or tensor.storage.cut


def note_iteration(m: TorchMachine, iterator: Seq) -> None:
    first = subscripts.bare(iterator.items[0]) if iterator.items else None
    weight = first.items[-1] if isinstance(first, Seq) and first.items else first  # `named_parameters()` gives pairs
    if isinstance(weight, Tensor) and weight.storage.role == "parameter":
        m.tape.training.iterations.append(Iteration(m.site(), m.path, iterator, iterator.created_under))


def note_append(m: TorchMachine, owner: Seq, value: Value) -> None:
    record.note_binding(m, value, m.node, stored=True)
    if m.loop_pass is None or m.outer_module is not None or m.frame.scope.is_model:
        return
    tensor = value.tensor if isinstance(value, Unknown) else value
    if isinstance(tensor, Tensor) and tensor.proven and tensor.history.op is not None and tensor.history.needs_grad:
        edge = record.new_input(m, "item", ALWAYS, tensor)
        m.tape.training.kept.append(Kept(m.time, m.site(), m.path, edge, owner, len(owner.items)))


@implements(
    *(f"torch.nn.utils.{at}clip_grad_{how}" for at in ("", "clip_grad.") for how in ("norm_", "norm", "value_"))
)
def _clip(m: TorchMachine, args: Args) -> Value:
    given = args.get(0, "parameters")
    listed = given if isinstance(given, (Tensor, Unknown)) else iteration.as_seq(m, given)
    weights = [(guard, tensor) for guard, tensor in record.tensors_in(m, listed) if tensor.history.defined]
    return _note_clip(m, weights)


@implements("inplace_lint.clip")
def _clip_all(m: TorchMachine, args: Args) -> Value:
    """For the models: a library clips the gradients of an optimizer."""
    optimizer = _optimizer_in(args.get(0))
    return _note_clip(m, optimizer.weights if optimizer else None)


def _note_clip(m: TorchMachine, weights: Weights | None) -> Value:
    """A call whose result the user takes may be there only to measure the norm."""
    if weights and m.site().is_statement():
        note(m, "clip", weights, is_passing=True)
    elif not m.frame.scope.is_model:
        note(m, "use", weights or None, is_passing=True)
    return record.new_tensor(m)


@implements("torch.save", "torch.profiler.profile", *(f"torch.optim.lr_scheduler.{name}" for name in SCHEDULERS))
def _leaves_gradients_alone(_: TorchMachine, __: Args) -> Value:
    """So that the `step` of a scheduler or a profiler is not taken for an optimizer's."""
    return Unknown(scalar=True)


@implements("inplace_lint.unscale")
def _unscale(m: TorchMachine, args: Args) -> Value:
    """For the models: a scaler, if it is enabled, divides the gradients of an optimizer."""
    optimizer = _optimizer_in(args.get(0))
    note(m, "unscale", optimizer.weights if optimizer else None, optimizer, conditions.truth(m, args.get(1)))
    return None


@implements("inplace_lint.accumulating")
def _accumulating(m: TorchMachine, args: Args) -> Value:
    """For the models: a block in which some optimizers step and clear only on the last of a number of passes."""
    given = iteration.as_seq(m, args.get(0)).items if args.get(1) != 1 else []
    optimizers = [optimizer for it in given if (optimizer := _optimizer_in(it))]

    def around(body: Callable[[Value], None]) -> None:
        start = m.tick()
        body(None)
        m.tape.training.accumulations.append(Accumulation(start, m.tick(), optimizers))

    return Context(around)


def _optimizer_in(value: Value) -> Optimizer | None:
    return value.role.optimizer if isinstance(value, (Instance, Unknown)) and value.role else None
