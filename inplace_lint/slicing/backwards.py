"""Copy a backward so that it reaches what it reached on the tape, and no more."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.slicing.builder import WitnessBuilder
from inplace_lint.tape import events
from inplace_lint.tape.events import Input, Op
from inplace_lint.tape.graph import reached
from inplace_lint.tape.guards import NEVER
from inplace_lint.witness import Backward, Loss


def copy_backward(
    cut: WitnessBuilder, backward: events.Backward, op: Op, loss: int, remark: str, omitted: bool = False
) -> None:
    """`loss` is made from `op`'s output. A backward that does not lead to `op` gets a loss of its own."""
    reaches = cut.holds(reached(cut.guards, backward).get(op, NEVER))
    targets: tuple[int, ...] = ()
    if backward.targets is not None:
        wanted = {target.tensor.history for target in backward.targets}
        leading = {
            number: None
            for operand, number in cut.operands[op].items()
            if operand.needs_grad and any(each.tensor.history in wanted for each in _upstream(operand))
        }
        targets = tuple(leading)
    if not reaches:
        targets, unrelated = (), cut.source("leaf")
        loss = cut.number()
        cut.steps.append(Loss(loss, (unrelated,), remark="a loss that does not depend on the save"))
    if backward.assumed:
        remark += ", which the caller is assumed to run"
    place = cut.place(backward.site, "backward")
    retain = cut.must_hold(backward.retains)
    cut.steps.append(Backward(loss, retain, targets, backward.api, omitted, place=place, remark=remark))


def _upstream(root: Input) -> Iterator[Input]:
    """The inputs that gradients can flow to from `root`."""
    seen: set[Op] = set()
    pending = [root]
    while pending:
        each = pending.pop()
        yield each
        if each.source is not None and each.source not in seen:
            seen.add(each.source)
            pending += (given for given in each.source.inputs if given.flows)
