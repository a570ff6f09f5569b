"""Two optimizers, of which one is stepped on the loss that is meant for the other."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.findings import NOT_THE_CAUSE
from inplace_lint.rules import advice, wording
from inplace_lint.rules.lost import cuts, telling, timelines
from inplace_lint.rules.lost.order import optimizer_in, trains
from inplace_lint.rules.lost.terms import Loss
from inplace_lint.rules.queries import weights_of
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import judged, passes
from inplace_lint.tape.events import Backward, History, Site, Tape
from inplace_lint.tape.training import Action


def explained(tape: Tape, loss: Loss, by_cut: Hazard | None) -> Hazard | None:
    """For a loss that trains nothing. `by_cut` blames a cut, which may be the right one of a GAN's critic."""
    backward = loss.backward
    own = _next_step(tape, backward)
    if own is None or trains(tape, backward, own):
        return by_cut
    for other in timelines.real_backwards(tape):
        theirs = _next_step(tape, other)
        if theirs is not None and trains(tape, backward, theirs) and trains(tape, other, own):
            if by_cut is None or _has_uncut_term(tape, loss):
                hazard = _hazard(backward, own, theirs)
                if by_cut:
                    hazard.related.append(Label("read", NOT_THE_CAUSE, by_cut.site))
                elif trains(tape, other, theirs):  # as after `D(noise)` in place of `D(G(noise))`
                    hazard.message = _in_vain(backward, own)
                    hazard.help = advice.for_swapped_or_left_out(_name(own), _name(theirs))
                return hazard
            # `D(fake.detach())` alone is a critic's loss with the wrong optimizer, or a generator's with a wrong cut.
            by_cut.help += f"; or, if the cut is meant, {advice.for_swapped(_name(own), _name(theirs))}"
            by_cut.remedy = None
            break
    return by_cut


def leftovers(tape: Tape) -> Iterator[Hazard]:
    """A backward, another optimizer's step, a second backward and the weights' own step, with no clearing between.

    Within one pass that may be meant, as for a generator that shares its first loss with an encoder. It is not for a
    critic.
    """
    for line in timelines.timelines(tape):
        for left, own, step in zip(line.entries, line.entries[1:], line.entries[2:], strict=False):
            first = left.event
            second = own.event
            if not (isinstance(first, Backward) and isinstance(second, Backward)) or not line.events("zero"):
                continue
            theirs, mine = _next_step(tape, first), _next_step(tape, second)
            if theirs is None or mine is not step.event or not trains(tape, first, theirs):
                continue
            guard, is_certain = judged(tape, tape.guards.all_of(left.guard, theirs.guard, own.guard, step.guard))
            is_earlier = mine.site.loop_pass not in passes(first.site).values()
            is_one_line = theirs.site.node is mine.site.node
            is_another = not is_one_line or _is_another_call(theirs, mine)
            is_never_frozen = tape.guards.implies(first.guard, left.guard)
            is_sure = is_certain and is_never_frozen and is_another
            if is_sure and (is_earlier or _trains_a_critic(tape, second, mine, theirs)):
                other = _made_as(theirs) if is_one_line else _name(theirs)
                message = f"this step also uses the gradients that {wording.root_name(first)} left, for {other}"
                help = f"call `zero_grad()` on {_name(mine)} right before the backward of {wording.root_name(second)}"
                related = [Label("backward", f"this reaches {telling.weights_named(line.weights)} too", first.site)]
                related += wording.call_sites(mine.site, first.site) if is_one_line else ()
                yield Hazard(mine.site, message, "nothing has cleared them", help, guard, related, needs_exact_run=True)


def _is_another_call(theirs: Action, own: Action) -> bool:
    """`descend(for_critic, loss)` and `descend(for_generator, loss)` step on one line."""
    first, second = ([it.node for it in wording.chain(step.site)] for step in (theirs, own))
    return first != second and weights_of(theirs).isdisjoint(weights_of(own))


def _trains_a_critic(tape: Tape, backward: Backward, own: Action, theirs: Action) -> bool:
    """Whether one layer runs both on data and on what the other optimizer's weights made, cut off from them."""
    on_data: set[History] = set()
    on_fakes: set[History] = set()
    for op in graph.reached(tape.guards, backward):
        if all(edge.source is None or not edge.flows for edge in op.inputs):
            found = cuts.ancestry(tape, 0, *((edge, op.time) for edge in op.inputs if not edge.flows)).cuts
            layer = {edge.tensor.history for edge in op.inputs if edge.flows}
            if any(not weights_of(theirs).isdisjoint(timelines.origins(tape, cut.edges)) for cut in found):
                on_fakes |= layer
            elif not found and not all(edge.flows for edge in op.inputs):
                on_data |= layer
    return bool(on_data & on_fakes & weights_of(own))


def _made_as(step: Action) -> str:
    """A helper that steps several optimizers has one name for them all."""
    made = step.optimizer.site if step.optimizer else None
    target = made and telling.target_of(made.statement, made.node)
    return wording.code(target) if target else "another optimizer"


def _next_step(tape: Tape, backward: Backward) -> Action | None:
    """The one step between a backward and the next."""
    end = next((later.time for later in tape.backwards if later.time > backward.time), float("inf"))
    steps = [it for it in tape.training.actions if it.kind == "step" and backward.time < it.time < end]
    return steps[0] if len(steps) == 1 and steps[0].weights else None


def _has_uncut_term(tape: Tape, loss: Loss) -> bool:
    """Whether some weights run on data that never left a graph, as a critic's do on the real samples."""
    for op in graph.reached(tape.guards, loss.backward):
        data = [edge for edge in op.inputs if not edge.flows]
        is_first = op.layer_site is not None and all(edge.source is None for edge in op.inputs)
        if is_first and data and not any(cuts.ancestry(tape, loss.since, (edge, op.time)).cuts for edge in data):
            return True
    return False


def _name(step: Action) -> str:
    node = optimizer_in(step.site)
    return "this optimizer" if node is None else wording.code(node)


def _in_vain(backward: Backward, own: Action) -> str:
    return f"{wording.root_name(backward)} reaches no weight of {_name(own)}, which is stepped after it"


def _hazard(backward: Backward, own: Action, theirs: Action) -> Hazard:
    first, second = _name(own), _name(theirs)
    binding = _unpacking(own, theirs)
    related = [Label("backward", f"this gives gradients to the weights of {second}", backward.site)]
    if binding is not None:
        related.append(Label("read", "and this step finds none", own.site))
    return Hazard(
        site=binding or own.site,
        message=f"{first} and {second} are swapped: {_in_vain(backward, own)}",
        label="named here" if binding else "but this step finds none",
        help=advice.for_swapped(first, second),
        guard=backward.guard,
        related=related,
        backward=backward,
        level="warning",
        needs_exact_run=True,
    )


def _unpacking(own: Action, theirs: Action) -> Site | None:
    """The `first, second = self.optimizers()` that names both."""
    site = own.site
    names = {dotted_name(optimizer_in(step.site) or step.site.node) for step in (own, theirs)}
    for node in walk(site.function) if site.function else ():
        match node:
            case ir.Assign(targets=(ir.Collection(items=items),)) if names <= set(map(dotted_name, items)):
                return site.at(node, node)
    return None
