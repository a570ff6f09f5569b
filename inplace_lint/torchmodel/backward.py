"""`backward`, `torch.autograd.backward` and `torch.autograd.grad`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from msgspec.structs import replace

from inplace_lint.interp import calls, conditions, iteration
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Context, Generator, GuardedElement, Seq, Unknown, Value
from inplace_lint.tape import graph
from inplace_lint.tape.events import GRADIENT, Backward, Read, Site
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import Choice
from inplace_lint.torchmodel import record, unseen_graphs
from inplace_lint.torchmodel.state import TorchMachine

_MAX_HAS_GRAD_NODES = 64
_LENIENT = frozenset(("allow_unused", "materialize_grads"))


def _record(m: TorchMachine, roots: Value, args: Args, targets: Value, api: Literal["backward", "grad"]) -> Backward:
    """`args` starts at `retain_graph`."""
    creates = conditions.truth(m, args.get(1, "create_graph", False))
    retain = args.get(0, "retain_graph", args.keywords.get("retain_variables"))
    retains = conditions.across(m, retain, lambda flag: creates if flag is None else conditions.truth(m, flag))
    event = Backward(m.tick(), m.site(), m.path, record.inputs_of(m, "root", roots), retains, api=api)
    event.creates_graph = bool(creates)
    event.allows_unused = api == "backward" or len(args.positional) > 3 or not _LENIENT.isdisjoint(args.keywords)
    if targets is not None:
        listed = iteration.as_seq(m, targets) if isinstance(targets, Generator) else targets
        event.targets = record.inputs_of(m, "target", listed)
    if api == "backward" and targets is None:
        unseen_graphs.add_root(m, event)
    if m.captured and targets is None:
        _run_inner_backwards(m, event)
    m.tape.backwards.append(event)
    for root in event.roots:
        root.tensor.was_read = True
        _admit_doubts(m, root.flows)
    m.milestones.append(event.site.node)
    _free(m, event)
    if m.tensor_hooks:
        _run_hooks(m, event)
    return event


def _run_hooks(m: TorchMachine, event: Backward) -> None:
    """A hook on a result may drop a cache that holds it."""
    reached = graph.reached(m.guards, event)
    node = m.node
    due = [(m.guards.both(guard, reached[op]), hook) for guard, op, hook in m.tensor_hooks if op in reached]
    m.tensor_hooks = [entry for entry in m.tensor_hooks if entry[1] not in reached]
    with m.without_grad():
        for guard, hook in due:
            m.under(guard, partial(calls.call_with, m, hook, record.new_tensor(m)))
    m.node = node


@implements("pytest.raises")
def _expecting_an_error(m: TorchMachine, _: Args) -> Value:
    """A backward that fails in there does what its test wants."""

    def around(body: Callable[[Value], None]) -> None:
        first = len(m.tape.backwards)
        body(Unknown())
        del m.tape.backwards[first:]

    return Context(around)


def _run_inner_backwards(m: TorchMachine, outer: Backward) -> None:
    """A reentrant checkpoint backpropagates by itself into what its function captured, and frees that graph."""
    ends = [(op, guard) for op, guard in graph.reached(m.guards, outer).items() if op in m.captured]
    for end, guard in ends:
        edges = m.captured.pop(end)
        inner = Backward(m.tick(), end.site, guard, [replace(edge) for edge in edges], nested=True)
        for edge in edges:
            edge.flows = NEVER
        m.tape.backwards.append(inner)
        _give_gradients(m, inner)
    outer.time = m.tick()
    outer.reached = None


def _give_gradients(m: TorchMachine, event: Backward) -> None:
    guards = m.guards
    for history, guard in graph.leaves_reached(guards, event).items():
        has_grad = guards.either(history.has_grad, guard)
        is_large = guards.is_larger(has_grad, _MAX_HAS_GRAD_NODES)
        history.has_grad = guards.forgetting_branches(has_grad) if is_large else has_grad


def _free(m: TorchMachine, backward: Backward) -> None:
    """A write cannot break a save that has surely been freed, so a training loop's storages do not pile them up."""
    guards = m.guards
    reached = graph.reached(guards, backward)
    m.spend(len(reached) // 4)
    if backward.retains == NEVER:
        freed = {save for op, guard in reached.items() for save in op.saves if guards.implies(save.guard, guard)}
        for storage in {save.tensor.storage for save in freed}:
            storage.saves = [save for save in storage.saves if save not in freed]


def _admit_doubts(m: TorchMachine, needs_grad: Guard) -> None:
    """What is backpropagated needs a gradient. If nothing else explains that, its unknown sources are tensors."""
    settled = m.tape.resolved
    if needs_grad > ALWAYS and not m.guards.assuming(needs_grad, settled.get):
        for doubt in m.guards.variables(needs_grad):
            if settled.get(doubt) is False:
                del settled[doubt]


def from_tensors(m: TorchMachine, roots: Value, args: Args) -> Value:
    event = _record(m, roots, args, args.keywords.get("inputs"), "backward")
    m.awaits_step = True
    _give_gradients(m, event)
    return None


@implements("torch.autograd.backward")
def _backward(m: TorchMachine, args: Args) -> Value:
    return from_tensors(m, args.get(0, "tensors"), args.after(2))


@implements("torch.autograd.grad")
def _grad(m: TorchMachine, args: Args) -> Value:
    targets = args.get(1, "inputs", Unknown())
    if isinstance(targets, Generator):
        targets = iteration.as_seq(m, targets)
    event = _record(m, args.get(0, "outputs"), args.after(3), targets, "grad")
    creates = conditions.truth(m, args.get(4, "create_graph", False))
    edges = [record.new_input(m, "outputs", m.guards.both(r.guard, creates), r.tensor) for r in event.roots]
    op = record.record_op(m, GRADIENT, None, {}, edges)
    if not isinstance(targets, (Seq, Choice)) or record.is_tensor(targets):
        more = None if record.is_tensor(targets) else lambda number: record.new_tensor(m, op, number)
        return Seq("tuple", [record.new_tensor(m, op)], open=more is not None, more=more)
    gradients: list[Value] = []
    for number, item in enumerate(iteration.as_seq(m, targets).items):
        gradient = record.new_tensor(m, op, number)
        gradients.append(GuardedElement(item.guard, gradient) if isinstance(item, GuardedElement) else gradient)
    return Seq("tuple", gradients)


def assume_backward(m: TorchMachine, value: Value, site: Site) -> None:
    """Stand in for the caller that backpropagates what an entry point returned."""
    roots = record.inputs_of(m, "root", value)
    for root in roots:
        root.tensor.was_read = True
        if root.tensor.superseded:
            m.tape.reads.append(Read(m.tick(), site, root.guard, root.tensor, None))
    m.tape.backwards.append(Backward(m.tick(), site, m.path, roots, assumed=True))
