"""A trainer may wait until it has enough data, which the few passes of a run never collect.

    def learn(self):
        if len(self.memory) < self.batch_size:
            return

Such a test is left open, since all the training lies behind it.
"""

from __future__ import annotations

from inplace_lint.interp import conditions, expressions
from inplace_lint.interp.machine import Machine
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.guards import ALWAYS, Guard


def test(m: Machine, branch: ir.If | ir.IfExp) -> Guard:
    condition = expressions.test(m, branch.test)
    if condition > ALWAYS or m.managed_depth or m.frame.scope.is_model or not _is_measure(branch.test):
        return condition
    if _keeps_from_training(m, branch, bool(condition)):
        condition = m.guards.fresh()
        expressions.note_open_test(m, branch.test, condition)
    return condition


def _keeps_from_training(m: Machine, branch: ir.If | ir.IfExp, is_taken: bool) -> bool:
    function = m.frame.function
    if isinstance(branch, ir.IfExp):  # `updates = 0 if len(memory) < size else 20`
        count = branch.body if is_taken else branch.orelse
        return type(count) is ir.Const and count.value == 0 and function is not None and _has_backward(function.node)
    taken, skipped = (branch.body, branch.orelse) if is_taken else (branch.orelse, branch.body)
    if any(map(_has_backward, taken)):
        return False
    if any(map(_has_backward, skipped)):
        return True
    last = taken[-1] if taken else None
    if type(last) is ir.Continue and m.loop_pass is not None and m.loop_pass.loop is not None:
        return _has_backward(m.loop_pass.loop.node)
    return type(last) is ir.Return and function is not None and m.host.leads_to_training(m, function)


@per_node
def _is_measure(test: ir.Expr) -> bool:
    """`memory.count < size` or `memory.is_ready()`. `weight > 0` is a setting, and loops vary their own counters."""
    match test:
        case ir.UnaryOp(operand=operand):
            return _is_measure(operand)
        case ir.BoolOp(left=left, right=right):
            return _is_measure(left) or _is_measure(right)
        case ir.Compare(comparators=(ir.Const(value=0 | 1),)):
            return False
        case ir.Compare(left=ir.Attribute() | ir.Call() as left, ops=(op,)):
            return op in conditions.ORDERINGS or (op == "==" and last_name(left) == "len")
        case ir.Call(func=ir.Attribute(value=ir.Name() | ir.Attribute(), attr=name)):
            return not hasattr(str, name) and not hasattr(dict, name)
    return False


@per_node
def _has_backward(code: ir.Node) -> bool:
    return any(type(it) is ir.Call and last_name(it) == "backward" for it in walk(code))
