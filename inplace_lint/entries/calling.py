"""Stand in for the callers of an entry point: how often they call it, with what, and what they backpropagate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from inplace_lint import conventions
from inplace_lint.entries import arguments
from inplace_lint.entries.outcome import Outcome
from inplace_lint.interp import calls
from inplace_lint.interp.values import Args, Instance, Seq, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Pass, Storage, Tensor
from inplace_lint.torchmodel import backward, modules, reach, record
from inplace_lint.torchmodel.state import TorchMachine


def call_entry(
    m: TorchMachine,
    outcome: Outcome,
    path: str,
    node: ir.Function,
    callee: Value,
    *,
    is_method: bool,
    first_call: Callable[[Args], Value] | None = None,
) -> bool:
    """Call a function once, and again if it trains or keeps a graph, since its callers would."""
    outcome.method = (path, node)
    outcome.entered_at = m.time
    m.entered = node
    entry = outcome.entry
    run = object()
    make = partial(arguments.named, node.params[is_method:], partial(arguments.argument, m, entry=entry))
    given = make()
    if m.tape.kind == "loss" or (entry.owner and conventions.LOSS.search(entry.owner.name)):
        arguments.assume_a_prediction(given)
        is_named_so = entry.owner or conventions.LOSS.search(node.name)  # not `forward_mask(x)`
        m.tape.training.is_loss = bool(is_named_so and given.keywords)  # `get_loss(self)` shows no prediction
    anchor = node if path == m.home else entry.node  # an inherited method has no place in this file
    for number in range(2):
        m.loop_pass = Pass(run, None, number, None)
        m.last_return = None
        m.node = m.frame.statement = anchor
        earlier = len(m.tape.backwards)
        result = (first_call if number == 0 and first_call else partial(calls.call, m, callee))(given)
        own = m.tape.backwards[earlier:]
        if entry.kind == "function" and number == 0:
            m.tape.kind = "training" if any(event.api == "backward" for event in own) else "function"
        kind = m.tape.kind
        has_run_twice = number == 1
        if kind == "forward":
            _admit_input(m, given)
        if kind == "function" and isinstance(result, Instance) and result.cls is modules.SEQUENTIAL:
            result = call_stack(m, result, anchor)
            has_run_twice = True
        elif kind == "forward" and not own and (state := _returned_state(m, given, result)):
            outcome.repeated_at = m.time
            m.node = anchor
            m.frame.statement = anchor
            following = calls.call(m, callee, Args([], {**make().keywords, **state}))
            result = Seq("tuple", [result, following])
            has_run_twice = True
        if not own or (kind != "training" and own[-1].api == "grad") or _trains_itself(m, own, result):
            backward.assume_backward(m, result, (m.last_return or m.site(anchor)).on_pass(m.loop_pass))
        elif any(event.site.loop_pass is not m.loop_pass for event in own):
            break  # it has its own loop
        if has_run_twice or entry.is_alone or not _is_called_again(m, node, callee):
            break
        outcome.repeated_at = m.time
        given = _for_next_call(m, given, make(), own)
    return True


def _is_called_again(m: TorchMachine, node: ir.Function, callee: Value) -> bool:
    if m.tape.kind == "forward":
        if m.is_hurried:
            return False
        return bool(node.assigned_attributes) or any(it.was_read for it in holding_graphs(callee))
    return m.tape.kind == "training"


def call_stack(m: TorchMachine, stack: Instance, node: ir.Node) -> Value:
    """Run a `Sequential` that has no `forward` of its own and no caller."""
    m.tape.kind = "forward"
    m.node = node
    m.frame.statement = node
    return calls.call_with(m, stack, Unknown("input", maybe_needs_grad=True))


def _for_next_call(m: TorchMachine, given: Args, fresh: Args, own: list[Backward]) -> Args:
    """Networks and optimizers last from one call to the next. Caches do not, nor data on an object with both."""
    leaves = (history for event in own for history in graph.leaves_reached(m.guards, event))
    is_loss_given = bool(own) and next(leaves, None) is None
    lasting = {name: it for name, it in given.keywords.items() if isinstance(it, Unknown) and not arguments.is_data(it)}
    for holder in lasting.values():
        arguments.forget_data(holder, with_results=is_loss_given)
    return Args([], {**fresh.keywords, **lasting})


def _admit_input(m: TorchMachine, given: Args) -> None:
    """A module's first argument is made of tensors, even if no op has proved it."""
    for part in reach.everything(list(given.keywords.values())[:1]):
        if isinstance(part, Tensor) and m.tape.resolved.get(part.history.doubt) is False:
            del m.tape.resolved[part.history.doubt]


def _storages(value: Value) -> set[Storage]:
    return {part.storage for part in reach.everything([value]) if isinstance(part, Tensor)}


def _returned_state(m: TorchMachine, given: Args, result: Value) -> dict[str, Value]:
    """The arguments that a `forward` changed in place and returned beside its output, for its next call to take."""
    if not m.tape.writes or not isinstance(result, Seq):
        return {}
    state = {}
    for name, argument in list(given.keywords.items())[1:]:
        changed = {storage for storage in _storages(argument) if storage.writes and storage.saves}
        returned = [item for item in result.items[1:] if changed and not changed.isdisjoint(_storages(item))]
        if len(returned) == 1:
            state[name] = returned[0]
    return state


def _trains_itself(m: TorchMachine, own: list[Backward], result: Value) -> bool:
    """Whether a layer ran a backward only because it is in training mode, and went on to compute its output."""
    last = own[-1]
    if m.tape.kind != "forward" or last.site.function is None:
        return False
    if not any(isinstance(it, ir.Attribute) and it.attr == "training" for it in walk(last.site.function)):
        return False
    probe = Backward(m.time, last.site, m.path, record.inputs_of(m, "root", result))
    losses = {root.source for event in own for root in event.roots}
    upstream = graph.reached(m.guards, probe)
    return any(op.time > last.time for op in upstream) and losses.isdisjoint(upstream)


def holding_graphs(holder: Value) -> Iterator[Tensor]:
    """The tensors that an object holds and that were computed from weights."""
    kept = (part for part in reach.everything([holder]) if isinstance(part, Tensor))
    return (it for it in kept if it.history.op is not None and it.history.needs_grad)
