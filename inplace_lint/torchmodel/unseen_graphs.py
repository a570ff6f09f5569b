"""A loss that is backpropagated has a graph and weights, even if the code that made it was out of sight.

    loss = registry[name](batch)
    loss.backward()
    loss.backward()

One op stands for that graph. It is made only for a variable that its function backpropagates twice, and lasts for one
pass of one call, so that it cannot tie together losses that only look the same because nothing is known of either.
"""

from __future__ import annotations

from inplace_lint.facts.scan import facts_of
from inplace_lint.interp import scopes
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.unparse import unparse
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import MAY_LACK_WEIGHTS, UNKNOWN_CALL, UNKNOWN_MODULE, Backward, Op, Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import Optimizer, TorchMachine


def add_root(m: TorchMachine, backward: Backward) -> None:
    frame = m.frame
    name = _variable_of(m.node)
    holder = frame.function.node if frame.function else m.project.module(frame.scope.path)
    if frame.scope.is_model or holder is None or m.node not in _backpropagating_alike(holder):
        return
    key = frame.scope, m.loop_pass, *(scopes.member(m, frame.scope, it) for it in (name, *_given(m.node)))
    if key not in m.unseen_graphs:
        if not backward.retains and _needs_no_stand_in(m, backward):
            return
        m.unseen_graphs[key] = record.new_tensor(m, _stand_in(m, name))
    backward.roots.append(record.new_input(m, "root", ALWAYS, m.unseen_graphs[key]))
    backward.reached = backward.leaves = None


def stepped_weights(m: TorchMachine, optimizer: Optimizer) -> list[tuple[Guard, Tensor]]:
    """An optimizer that steps right after such a backward holds its weights, unless the source shows otherwise."""
    last = m.tape.backwards[-1] if m.unseen_graphs else None
    source = last.roots[-1].source if last and last.roots else None
    if last is None or source is None or last.roots[-1].tensor not in m.unseen_graphs.values():
        return []
    leaves = graph.leaves_reached(m.guards, last)
    held = [weight for _, weight in optimizer.weights or () if weight.history in leaves]
    ops = (op for op in graph.reached(m.guards, last) if op is not source)
    is_in_sight = not any(op.name in (UNKNOWN_CALL, UNKNOWN_MODULE) for op in ops)
    if held and (is_in_sight or any(weight.storage.role != "parameter" for weight in held)):
        return []
    return [(last.guard, source.inputs[0].tensor)]


def _variable_of(call: ir.Node) -> str:
    """The `loss` of `loss.backward()` and of `scaler.scale(loss).backward()`."""
    match call:
        case ir.Call(func=ir.Attribute(value=ir.Name(id=name))):
            return name
        case ir.Call(func=ir.Attribute(value=ir.Call(args=(ir.Name(id=name),)) as inner)):
            return name if last_name(inner) == "scale" else ""
    return ""


def _given(call: ir.Node) -> list[str]:
    """The variables among its arguments. In `engine.backward(loss)`, those tell one loss from another."""
    return [it.id for argument in getattr(call, "args", ()) for it in walk(argument) if isinstance(it, ir.Name)]


@per_node
def _backpropagating_alike(holder: ir.Node) -> frozenset[ir.Node]:
    calls = [it.node for it in facts_of(holder).suspects if it.kind == "backward" and _variable_of(it.node)]
    texts = [(_variable_of(call), *(unparse(it, 200) for it in getattr(call, "args", ()))) for call in calls]
    return frozenset(call for call, text in zip(calls, texts, strict=True) if texts.count(text) > 1)


def _needs_no_stand_in(m: TorchMachine, backward: Backward) -> bool:
    """The whole graph is in sight, or enough of it to show that this backward frees something."""
    ops = graph.reached(m.guards, backward)
    tape = m.tape
    sure = {doubt: tape.resolved.get(doubt, False) for doubt in tape.doubts}
    if any(m.guards.assuming(op.keeps, sure.get) for op in ops):
        return True
    has_unknown_code = any(op.name in (UNKNOWN_CALL, UNKNOWN_MODULE) for op in ops)
    is_of_unknown_origin = not ops and not any(root.tensor.history.leaf for root in backward.roots)
    return not (has_unknown_code or is_of_unknown_origin or m.tape.gaps or m.left)


def _stand_in(m: TorchMachine, name: str) -> Op:
    weight = record.new_weight(m, name)
    edge = record.new_input(m, "weight", ALWAYS, weight)
    op = record.record_op(m, UNKNOWN_MODULE, None, {MAY_LACK_WEIGHTS: True}, [edge])
    op.site = m.site(next(node for node in walk(m.node) if isinstance(node, ir.Name) and node.id == name))
    op.keeps = m.guards.both(op.guard, op.tracked)
    record.record_save(m, op, "weight", weight, op.tracked)
    # It counts as older than any op in sight, so that a hazard is told by one of those if it can be.
    op.time = -op.time
    for save in op.saves:
        save.time = -save.time
    return op
