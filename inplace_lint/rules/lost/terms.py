"""Take a loss apart into the terms of its sum, and tell which of them give a gradient that anything uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from inplace_lint.ops import arithmetic
from inplace_lint.rules.lost import cuts, timelines
from inplace_lint.rules.queries import upstream
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import shared
from inplace_lint.tape.events import Backward, History, Input, Op, Tape, Tensor
from inplace_lint.tape.operands import Symbol

_SUMS = ("add", "sub", "rsub")
_SCALINGS = ("mul", "div", "neg", "view", "copy", "cast")


class Term(Struct, eq=False):
    """An operand of the sum `op`: a tensor, or a number that came from one."""

    op: Op
    param: str
    value: Input | Symbol
    is_live: bool


class Loss(Struct, eq=False):
    """One backward. `since` is when the same line last ran, and `stepped` are the weights that are stepped next.

    The gradients of the leaves in `wasted` are thrown away. If the tape ends before the fate of some is known, the
    loss is not `decided`.
    """

    backward: Backward
    since: int
    stepped: dict[History, Tensor] = field(default_factory=dict)
    wasted: set[History] = field(default_factory=set)
    decided: bool = True
    live: set[Op] = field(default_factory=set)  # ops through which a gradient reaches a leaf that is not wasted
    spine: set[Op] = field(default_factory=set)  # the sums and scalings that lead to the terms, and those terms
    terms: list[Term] = field(default_factory=list)

    def is_live(self, tape: Tape, edge: Input) -> bool:
        if not tape.can_hold(edge.flows):
            return False
        return edge.tensor.history not in self.wasted if edge.source is None else edge.source in self.live


@shared
def losses(tape: Tape) -> Iterator[Loss]:
    """What a model or a loss function returns counts too, when no caller is in sight."""
    runs: dict[object, list[Backward]] = defaultdict(list)
    for backward in tape.backwards:
        is_trained_on = not backward.assumed or tape.kind in ("forward", "loss")
        if backward.api == "backward" and is_trained_on and backward.targets is None and not backward.nested:
            place = (backward.site.node, backward.site.caller and backward.site.caller.node)
            earlier = (it.time for it in reversed(runs[place]) if tape.guards.meet(it.guard, backward.guard))
            loss = Loss(backward, next(earlier, 0))  # a choice of losses gives one backward for each
            runs[place].append(backward)
            _settle_fates(tape, loss)
            _find_live_ops(tape, loss)
            for root in backward.roots:
                _take_apart(tape, loss, root)
            yield loss


def _settle_fates(tape: Tape, loss: Loss) -> None:
    if loss.backward.assumed:
        leaves = timelines.origins(tape, loss.backward.roots).values() if tape.training.is_loss else ()
        loss.wasted = {it.history for it in leaves if cuts.is_rebuilt(it.made_by) and it.storage.role == "value"}
        return
    reached = graph.leaves_reached(tape.guards, loss.backward)
    steps = [action for action in tape.training.actions if action.kind == "step"]
    are_all_plain = bool(steps) and all(step.optimizer and step.optimizer.plain for step in steps)
    for line in timelines.timelines(tape):
        fate = timelines.fate(tape, line, loss.backward)
        if fate == "step":
            loss.stepped.update((weight.history, weight) for weight in line.weights)
        elif fate == "zero":
            loss.wasted.update(weight.history for weight in line.weights)
        elif fate is None and line.events("step", "zero"):
            loss.decided &= not any(weight.history in reached for weight in line.weights)
        elif fate is None:
            loss.wasted.update(it.history for it in line.weights if _has_no_use(it, loss, are_all_plain))


def _has_no_use(leaf: Tensor, loss: Loss, are_all_optimizers_known: bool) -> bool:
    """For a leaf that is never stepped, cleared or looked at. An unknown module may wrap one that is."""
    if leaf.storage.role == "parameter":
        return are_all_optimizers_known and not leaf.history.doubt
    return leaf.made_by is not None and leaf.history.since > loss.since


def _find_live_ops(tape: Tape, loss: Loss) -> None:
    """The exact routes through a whole model are dear, and its own run need not tell which of them can be taken."""
    backward = loss.backward
    if backward.assumed and not tape.training.is_loss:
        sources = {edge.source for edge in upstream(backward.roots, lambda edge: edge.flows)}
        ops = [op for op in reversed(tape.ops) if op in sources]
    else:
        ops = list(graph.reached(tape.guards, backward))
    if not loss.wasted and not any(map(cuts.is_flat, ops)):
        loss.live = set(ops)
        return
    tape.budget.spend(len(ops) // 4)
    for op in reversed(ops):
        is_live = (
            edge.flows and (edge.source in loss.live if edge.source else edge.tensor.history not in loss.wasted)
            for edge in op.inputs
        )
        # A reentrant checkpoint's inner backward takes over the edges to what it captured.
        if not cuts.is_flat(op) and (any(is_live) or not any(edge.flows for edge in op.inputs)):
            loss.live.add(op)


def _take_apart(tape: Tape, loss: Loss, root: Input) -> None:
    """A root that is only assumed to be backpropagated must be one number, or the result of a loss."""
    pending = [root] if not loss.backward.assumed or tape.training.is_loss or cuts.is_reduced(root.tensor) else []
    while pending:
        edge = pending.pop()
        op = edge.source
        if op is None or op in loss.spine or not loss.is_live(tape, edge):
            continue
        loss.spine.add(op)
        kind = arithmetic.kind_of(op.name)
        live = [each for each in op.inputs if loss.is_live(tape, each)]
        if kind in _SUMS or (kind == "join" and "stack" in op.name):
            loss.terms += _terms_of(op, live)
            pending += live
        elif kind in _SCALINGS and len({each.param for each in live}) == 1:
            pending += (each for each in live if kind != "div" or each.param != "other")
        elif kind in ("mean", "sum"):
            pending += (each for each in live if cuts.is_reduced(each.tensor) or _stacks_numbers(each.source))


def _terms_of(op: Op, live: list[Input]) -> Iterator[Term]:
    is_list = arithmetic.kind_of(op.name) == "join"
    for edge in op.inputs:
        if edge.param != "<unwritten>":  # of a choice, one live option is enough
            is_live = edge in live or (not is_list and any(each.param == edge.param for each in live))
            yield Term(op, edge.param, edge, is_live)
    given = {edge.param for edge in op.inputs}
    for param, value in op.args.items():
        if param not in given and param != "alpha":
            yield from (Term(op, param, it, False) for it in cuts.flattened([value]) if isinstance(it, Symbol))


def _stacks_numbers(op: Op | None) -> bool:
    return op is not None and op.name == "torch.stack" and any(cuts.is_reduced(edge.tensor) for edge in op.inputs)
