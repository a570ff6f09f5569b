"""Parts of a loss that train nothing, although nothing cuts their graph."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from inplace_lint import conventions
from inplace_lint.ops.arithmetic import kind_of
from inplace_lint.rules import editing, wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.terms import losses
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import grouped, is_statement
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Backward, Input, Op, Tape


def hazards(tape: Tape) -> Iterator[Hazard]:
    trained = {op: loss.backward for loss in losses(tape) for op in loss.live}
    powers = (op for op in tape.ops if op in trained and kind_of(op.name) == "exp")
    for runs in grouped((op.site.node, op) for op in powers).values():
        if all(map(_ratio_to_itself, runs)) and (difference := _ratio_to_itself(runs[0])):
            yield _cancelled(difference, trained[runs[0]])
    beside = {(it.site.caller, it.site.loop_pass): it for it in timelines.real_backwards(tape)}
    for op in (op for op in tape.ops if op.tracked and op not in trained) if beside else ():
        backward = beside.get((op.site.caller, op.site.loop_pass))
        if backward and op.time < backward.time and (term := _dropped(op, trained)):
            message = f"{wording.code(term)} is computed with its graph, and never joins the loss"
            words = Words(message, "this step does not use it", "add it to the loss and assign the sum, or remove it")
            related = [Label("backward", "so this trains without it", backward.site)]
            yield telling.lost_gradient(op.site, words, op.guard, related)


def _dropped(op: Op, trained: Collection[Op]) -> ir.Node | None:
    """The statement `loss + penalty`, or the `penalty = ...` of a variable that nothing reads.

    Any other name may be a metric, which an error message or code after the loop reads.
    """
    site = op.site
    if is_statement(site):
        is_sum = kind_of(op.name) == "add" and op.form is not None and not op.form.writes
        return site.node if is_sum and any(edge.source in trained for edge in op.inputs) else None
    scope = site.function or getattr(timelines.loop_of(site), "node", None)
    match site.statement:
        case ir.Assign(targets=(ir.Name(id=name) as target,), value=site.node) if scope and conventions.PENALTY.search(
            name
        ):
            mentions = [node for node in walk(scope) if isinstance(node, ir.Name) and node.id == name]
            return target if mentions == [target] else None
    return None


def _ratio_to_itself(op: Op) -> Op | None:
    """The subtraction in `(logp - old).exp()`, after `old = logp` or `old = logp.clone()`."""
    difference = op.inputs[0].source if kind_of(op.name) == "exp" and len(op.inputs) == 1 else None
    if difference is None or kind_of(difference.name) != "sub" or difference.args.get("alpha", 1) != 1:
        return None
    match [_original(edge) for edge in difference.inputs if edge.flows]:
        case [new, old] if len({edge.param for edge in difference.inputs}) == len(difference.inputs):
            return difference if new.source and (new.tensor, new.source) == (old.tensor, old.source) else None
    return None


def _original(edge: Input) -> Input:
    while (op := edge.source) and kind_of(op.name) == "copy" and len(op.inputs) == 1:
        edge = op.inputs[0]
    return edge


def _cancelled(difference: Op, backward: Backward) -> Hazard:
    site = difference.site
    node = difference.site.node
    message = "both sides of this ratio are one tensor with its graph, so their gradients cancel"
    words = Words(message, "a tensor less itself", "`detach()` the old log-probabilities")
    changes = (editing.with_method(site, node.right, "detach"),) if isinstance(node, ir.BinOp) else ()
    related = [
        Label("backward", "so this gets no gradient from it", backward.site),
        *wording.call_sites(site, backward.site),
    ]
    return telling.lost_gradient(site, words, difference.guard, related, Remedy("detach the old side", changes))
