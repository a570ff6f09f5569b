"""`sample()` where the loss needs `rsample()`, although other terms still reach the distribution's weights."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.ops.arithmetic import kind_of
from inplace_lint.rules import wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.cuts import Cut
from inplace_lint.rules.lost.terms import Loss, losses
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax.walk import last_name
from inplace_lint.tape import graph
from inplace_lint.tape.events import History, Input, Op, Tape, Tensor
from inplace_lint.tape.guards import NEVER


def hazards(tape: Tape) -> Iterator[Hazard]:
    for draw in (op for op in tape.ops if op.library == "sample" and kind_of(op.name) == "add"):
        centre = draw.inputs[0] if draw.grad_mode == NEVER and draw.inputs else None
        if centre is None or centre.source is None:
            continue
        loss = next((it for it in losses(tape) if it.backward.time > draw.time and centre.source in it.live), None)
        if loss is None or loss.backward.assumed or any(op.library == "rsample" for op in loss.live):
            continue  # whoever uses both kinds in one loss has chosen
        edges = [centre, *_spread_of(draw)]
        weights = timelines.origins(tape, edges)
        reached = graph.leaves_reached(tape.guards, loss.backward)
        if not all(it in loss.stepped and it in reached for it in weights):  # an idle one belongs to IPL603
            continue
        if _is_only_decoded(tape, loss, draw, edges, weights) or _is_scored_in_vain(tape, loss, draw):
            part = f"a term of {wording.root_name(loss.backward)}"
            goal = f"the weights of {telling.weights_named(weights.values())}"
            related = [Label("backward", "so this trains them on the other terms alone", loss.backward.site)]
            cut = Cut(draw, "no_grad", edges, alone=True)
            yield telling.cut_off(cut, part, goal, "so it does not train them", loss.backward.guard, related)


def _spread_of(draw: Op) -> list[Input]:
    """The scale in `loc + noise * scale`, if it is learned."""
    product = draw.inputs[-1].tensor.made_by
    return [edge for edge in product.inputs if edge.needs_grad] if product and len(draw.inputs) > 1 else []


def _is_only_decoded(tape: Tape, loss: Loss, draw: Op, edges: list[Input], weights: dict[History, Tensor]) -> bool:
    """An autoencoder: only other layers take the sample, and the loss holds a divergence of its distribution.

    A distribution with a `log_prob` may be a policy, and a sample that meets another graph may be scored by hand.
    One that returns to its own layers is the input of a rollout. With a fixed scale and no `kl_divergence`,
    it may be noise.
    """
    constants = {draw}
    users = []
    for op in _ops_after(tape, loss, draw):
        if any(edge.tensor.made_by in constants for edge in op.inputs):
            if op.tracked:
                users.append(op)
            elif op.grad_mode != NEVER and op.name != "Tensor.detach":
                constants.add(op)
    joined = [edge for op in users for edge in op.inputs if edge.flows]
    is_decoded = all(edge.source is None and edge.tensor.history not in weights for edge in joined)
    asked = {last_name(op.site.node) for op in loss.live if any(it.source is edges[0].source for it in op.inputs)}
    is_held = "log_prob" not in asked and (len(edges) > 1 or "kl_divergence" in asked)
    is_held &= all(edge.source is None or edge.source in loss.live for edge in edges)
    return is_decoded and is_held and not loss.live.isdisjoint(users)


def _is_scored_in_vain(tape: Tape, loss: Loss, draw: Op) -> bool:
    """`alpha * logp - critic(state, action)`: a network's score of the sample is a summand, and trains nothing.

    REINFORCE has that score as a factor.
    """
    drawn = {draw}
    scored: set[Op] = set()
    for op in _ops_after(tape, loss, draw):
        makers = {edge.tensor.made_by for edge in op.inputs}
        if op.grad_mode != NEVER and op.name != "Tensor.detach" and not drawn.isdisjoint(makers):
            drawn.add(op)
            if not scored.isdisjoint(makers) or any(_is_a_weight(edge) for edge in op.inputs if op.layer_site):
                scored.add(op)
    return any(edge.tensor.made_by in scored for edge in _dead_summands(tape, loss))


def _is_a_weight(edge: Input) -> bool:
    return edge.tensor.storage.role == "parameter"


def _ops_after(tape: Tape, loss: Loss, draw: Op) -> list[Op]:
    tape.budget.spend(len(tape.ops) // 64)
    return [op for op in tape.ops if draw.time < op.time < loss.backward.time]


def _dead_summands(tape: Tape, loss: Loss) -> Iterator[Input]:
    """Unlike the terms of a loss, these include what is added to each element before the mean."""
    pending = [root.source for root in loss.backward.roots]
    for op in pending:
        if op is not None and op in loss.live:
            kind = kind_of(op.name)
            live = [edge for edge in op.inputs if loss.is_live(tape, edge)]
            if kind in ("add", "sub"):
                yield from (edge for edge in op.inputs if edge not in live)
            if kind in ("add", "sub", "mean", "sum", "neg") or (kind in ("mul", "div") and len(op.inputs) == 1):
                pending += (edge.source for edge in live if edge.source not in pending)
