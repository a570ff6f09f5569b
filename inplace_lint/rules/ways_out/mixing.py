"""After a fix, each optimizer has to step on the gradients of its own loss and no other."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import combinations

from inplace_lint.rules import wording
from inplace_lint.rules.queries import given_by, weights_of
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.ways_out import places
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.tape.events import Backward, History, Input
from inplace_lint.tape.training import Action


def checked(clash: Clash, way: Remedy, cuts: Mapping[Backward, Collection[Input]] | None = None) -> Remedy:
    """`way`, which makes these `cuts`; or only help, if a step would then use the gradient of another's loss.

    That is a mistake in a GAN and the very aim of a shared trunk, and the source does not say which this is.
    """
    backwards = [it for it in clash.backwards(clash.op.time, clash.backward.time + 1) if it.api == "backward"]
    given = {it: given_by(it, (cuts or {}).get(it, ())) for it in backwards if not it.assumed}
    for backward, weights in given.items():
        if step := _foreign_step(clash, backward, weights):
            loss = places.loss(backward, step.site)
            return Remedy(
                help=f"{way.help}. Then {wording.whole(step.site.node) or 'a later step'} also uses the gradient of "
                f"{loss}, as shared weights should; if it should not, pass the backward of {loss} the weights that it "
                "trains as `inputs=`"
            )
    for first, second in combinations(given, 2):
        if first.site.node is not second.site.node and _are_summed(clash, first, second, given[first] & given[second]):
            return Remedy(
                help=f"{way.help}. Every optimizer then steps on the sum of both losses; if each has its own, "
                "also pass each backward the weights that it trains as `inputs=`"
            )
    return way


def _foreign_step(clash: Clash, backward: Backward, weights: set[History]) -> Action | None:
    """A step that follows another backward, and finds what this one gave some weights not yet cleared."""
    own = {step.optimizer for step in clash.steps_for(backward)}
    left = set(weights)
    is_untouched = True
    for action in clash.actions(backward.time):
        if action.kind == "zero":
            left -= left if action.weights is None else weights_of(action)
            is_untouched = False
        elif action.kind == "step" and action.optimizer not in own:
            finds_it = is_untouched if action.weights is None else not left.isdisjoint(weights_of(action))
            if finds_it:
                return action
    return None


def _are_summed(clash: Clash, first: Backward, second: Backward, shared: set[History]) -> bool:
    """Whether two backwards give the same weights gradients, and only then several optimizers step."""
    steps = clash.steps_for(second)
    if steps != clash.steps_for(first) or len({step.optimizer for step in steps}) < 2:
        return False
    cleared = (weights_of(it) for it in clash.actions(first.time, second.time) if it.kind == "zero")
    shared = shared.difference(*cleared)
    return any(step.weights is None or not shared.isdisjoint(weights_of(step)) for step in steps)
