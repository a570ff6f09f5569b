"""Ratios that train nothing, although nothing cuts their graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from inplace_lint.ops.arithmetic import kind_of
from inplace_lint.rules import editing, wording
from inplace_lint.rules.lost import telling
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import grouped, is_random
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Backward, Input, Op, Tape, Tensor
from inplace_lint.tape.operands import LITERALS, External, Items, Operand, SliceValue, Symbol


def hazards(tape: Tape, trained: Mapping[Op, Backward]) -> Iterator[Hazard]:
    ratios = (op for op in tape.ops if op in trained and kind_of(op.name) in ("exp", "div"))
    for first, *others in grouped((op.site.node, op) for op in ratios).values():
        if (ratio := _ratio_to_itself(tape, first)) and all(_ratio_to_itself(tape, op) for op in others):
            yield _cancelled(ratio, trained[first])


def _ratio_to_itself(tape: Tape, op: Op) -> Op | None:
    """The division in `p / old`, or the subtraction in `(logp - old).exp()`, if both sides are the same."""
    is_division = kind_of(op.name) == "div"
    ratio = op if is_division else op.inputs[0].source if len(op.inputs) == 1 else None
    if ratio is None or not (is_division or kind_of(ratio.name) == "sub") or ratio.args.get("alpha", 1) != 1:
        return None
    params = {edge.param for edge in ratio.inputs}
    match [_original(edge) for edge in ratio.inputs if edge.flows]:
        case [new, old] if len(params) == len(ratio.inputs) and "<unwritten>" not in params:
            is_same = _is_one(new, old) or (_are_computed_alike(new, old) and not _has_step_between(tape, new, old))
            return ratio if new.source and is_same else None
    return None


def _original(edge: Input) -> Input:
    while (op := edge.source) and kind_of(op.name) == "copy" and len(op.inputs) == 1:
        edge = op.inputs[0]
    return edge


def _is_one(new: Input, old: Input) -> bool:
    return (new.tensor, new.source) == (old.tensor, old.source)


def _has_step_between(tape: Tape, *sides: Input) -> bool:
    start, end = sorted(it.source.time if it.source else 0 for it in sides)
    return any(it.kind == "step" and start < it.time < end for it in tape.training.actions)


def _are_computed_alike(new: Input, old: Input) -> bool:
    """Whether the same ops made both from the same tensors, as two forward passes over one batch do."""
    pending = [(new.tensor, old.tensor)]
    seen = set()
    while pending:
        one, other = pair = pending.pop()
        if one.storage.writes and any(it.kind != "step" for it in one.storage.writes):
            return False
        if one is other or pair in seen:
            continue
        seen.add(pair)
        first, second = one.made_by, other.made_by
        if first is None or second is None or other.storage.writes or one.output != other.output:
            return False
        if one.history.leaf or other.history.leaf or not _is_same_op(first, second):
            return False
        pending += ((mine.tensor, theirs.tensor) for mine, theirs in zip(first.inputs, second.inputs, strict=True))
    return True


def _is_same_op(first: Op, second: Op) -> bool:
    if first.form is None or is_random(first) or not first.inputs or len(first.inputs) != len(second.inputs):
        return False
    ways = [(op.name, op.guard, op.tracked, [it.guard for it in op.inputs], op.args.keys()) for op in (first, second)]
    return ways[0] == ways[1] and all(_is_same_setting(value, second.args[key]) for key, value in first.args.items())


def _is_same_setting(one: Operand, other: Operand) -> bool:
    """Tensors are compared as the inputs of their ops."""
    match one, other:
        case Items(open=False), Items(open=False):
            return len(one.items) == len(other.items) and all(map(_is_same_setting, one.items, other.items))
        case SliceValue(), SliceValue():
            return all(map(_is_same_setting, (one.lower, one.upper, one.step), (other.lower, other.upper, other.step)))
        case (Tensor(), Tensor()) | (Symbol(tensor=Tensor()), Symbol(tensor=Tensor())):
            return True
    return one is other or (isinstance(one, (*LITERALS, External)) and one == other)


def _cancelled(ratio: Op, backward: Backward) -> Hazard:
    site = ratio.site
    node = ratio.site.node
    is_one = _is_one(*(_original(edge) for edge in ratio.inputs if edge.flows))
    sides = "one tensor with its graph" if is_one else "computed alike, with their graphs"
    message = f"both sides of this ratio are {sides}, so their gradients cancel"
    if kind_of(ratio.name) == "div":
        words = Words(message, "a tensor over itself", "`detach()` the divisor")
    else:
        words = Words(message, "a tensor less itself", "`detach()` the old log-probabilities")
    changes = (editing.with_method(site, node.right, "detach"),) if isinstance(node, ir.BinOp) else ()
    related = [
        Label("backward", "so this gets no gradient from it", backward.site),
        *wording.call_sites(site, backward.site),
    ]
    return telling.lost_gradient(site, words, ratio.guard, related, Remedy("detach the old side", changes))
