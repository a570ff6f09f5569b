"""Gradients that are cleared too soon, or never. The order of the calls on one optimizer decides."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

from inplace_lint.rules import editing, messages, wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.order import (
    clearing_before,
    gradients_of,
    misordered,
    ops_between,
    optimizer_in,
    swapped,
    trains,
)
from inplace_lint.rules.queries import grouped, weights_of
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import UNKNOWN_MODULE, Backward, History, Site, Tape
from inplace_lint.tape.training import Action, Optimizer

_CLEARING = frozenset(("zero_", "fill_", "copy_"))


def hazards(tape: Tape) -> Iterator[Hazard]:
    steps = grouped((it.optimizer, it) for it in tape.training.actions if it.kind == "step" and it.optimizer)
    for optimizer, runs in steps.items():
        hazard = _too_soon(tape, runs) or _while_accumulating(tape, runs) or _before_the_last_part(tape, runs[0])
        if hazard := hazard or _never(tape, optimizer, runs):
            hazard.needs_exact_run = False  # a call that is not followed leaves a "use" of what it was handed
            yield hazard


def _bearing_on(tape: Tape, step: Action, *kinds: str) -> list[Action]:
    """The actions that are not known to leave all the weights of a step alone."""
    own = weights_of(step)
    actions = (it for it in tape.training.actions if it.kind in kinds and not it.is_passing)
    if _are_unknown(step):
        return list(actions)
    return [it for it in actions if _may_be_all(step, it) or not own.isdisjoint(weights_of(it))]


def _may_be_all(step: Action, other: Action) -> bool:
    """Whether `other` may be about all of a step's weights, if those are known."""
    return other.optimizer is step.optimizer or _are_unknown(other)


def _are_unknown(action: Action) -> bool:
    """The weights of an unknown module may be another one's too."""
    return not action.weights or any(weight.history.doubt for _, weight in action.weights)


def _feeds(tape: Tape, backward: Backward, step: Action) -> bool:
    """Where the graph is not seen to the end, a backward is meant for the step in its own pass."""
    is_beside = step.site.loop_pass in passes(backward.site).values()
    is_meant = trains(tape, backward, step) or is_beside or not step.weights
    return is_meant and tape.can_hold(tape.guards.both(backward.guard, step.guard))


def _too_soon(tape: Tape, runs: list[Action]) -> Hazard | None:
    last = runs[-1]
    if (zero := _surely_cleared(tape, last)) is None or not all(_surely_cleared(tape, it) for it in runs):
        return None
    since = runs[-2].time if len(runs) > 1 else 0
    wasted = (it for it in timelines.real_backwards(tape) if since < it.time < zero.time and _feeds(tape, it, last))
    if (backward := next(wasted, None)) is None:
        return None
    related = [
        Label("backward", "the gradients are computed here", backward.site),
        Label("read", "and this step finds none", last.site),
    ]
    remedy = swapped(tape, zero, last, "step before clearing the gradients")
    return misordered(zero, messages.cleared_too_soon(gradients_of(last.weights)), related, remedy)


def _surely_cleared(tape: Tape, step: Action) -> Action | None:
    """A call that is not followed may hide a backward."""
    zero = clearing_before(tape, step)
    return None if zero is None or any(op.form is None and op.tracked for op in ops_between(tape, zero, step)) else zero


def _while_accumulating(tape: Tape, runs: list[Action]) -> Hazard | None:
    """All that uses a backward's gradients is a step under a test with `%`, and the clearing stands outside it."""
    step = runs[0]
    inside = {node for period in _periods(step) for node in walk(period)}
    if not inside or _is_slowed_down(tape, step):
        return None

    def is_periodic(event: Action | Backward) -> bool:
        return any(site.node in inside for site in wording.chain(event.site))

    zeros, steps = _bearing_on(tape, step, "zero"), _bearing_on(tape, step, "step")
    backwards = [it for it in timelines.real_backwards(tape) if any(_feeds(tape, it, run) for run in runs)]
    if any(map(is_periodic, zeros)) or any(map(is_periodic, backwards)) or not all(map(is_periodic, steps)):
        return None
    for backward in backwards:
        each_pass = [it for it in zeros if _is_on_each_pass(it.site, backward.site)]
        zero = next((it for it in each_pass if it.time > backward.time), None)
        end = zero.time if zero else math.inf  # a pass beyond the tape would begin with the clearing
        if not each_pass or any(backward.time < gap.time < end for gap in tape.gaps if zero is None):
            continue
        zero = zero or each_pass[-1]
        unused = tape.guards.both(backward.guard, zero.guard)
        for use in _bearing_on(tape, step, "step", "use"):
            unused = tape.guards.without(unused, use.guard) if backward.time < use.time < end else unused
        if tape.can_hold(unused):
            related = [
                Label("backward", "each pass computes gradients here", backward.site),
                Label("read", "and only some passes step", step.site),
            ]
            return misordered(zero, messages.not_accumulated(gradients_of(step.weights)), related)
    return None


def _periods(step: Action) -> list[ir.If]:
    return [it for it in _branches_around(step.site) if any(map(_is_remainder, walk(it.test)))]


def _is_slowed_down(tape: Tape, step: Action) -> bool:
    """Whether another network steps on every pass of the same loop, as a GAN's generator does beside its critic."""
    own = weights_of(step)
    others = (it for it in tape.training.actions if it.kind == "step" and it.site.loop_pass is step.site.loop_pass)
    return any(it.weights and own.isdisjoint(weights_of(it)) and not _periods(it) for it in others)


def _before_the_last_part(tape: Tape, step: Action) -> Hazard | None:
    """`zero_grad`, a backward and the step, in that order, under `with accelerator.accumulate(model):`."""
    for start, end, optimizers in tape.training.accumulations:
        if step.optimizer in optimizers and start < step.time < end:
            backwards = [it for it in timelines.real_backwards(tape) if start < it.time < step.time]
            for zero in (it for it in tape.training.actions if it.kind == "zero" and it.optimizer is step.optimizer):
                backward = next((it for it in backwards if it.time > zero.time and _feeds(tape, it, step)), None)
                if backward and zero.time > start and tape.guards.implies(step.guard, zero.guard):
                    related = [Label("backward", "so the step gets only the gradients of this pass", backward.site)]
                    return misordered(zero, messages.accumulated_in_vain(gradients_of(step.weights)), related)
    return None


def _is_remainder(node: ir.Node) -> bool:
    return isinstance(node, ir.BinOp) and node.op == "%"


def _branches_around(site: Site) -> set[ir.If]:
    """The `if` statements that something stands in, or a call that leads to it, within its innermost loop."""
    found: set[ir.If] = set()
    for part in wording.chain(site):
        loop = timelines.loop_of(part)
        scope = loop.node if loop is not None and loop.function is part.function else part.function
        if scope is not None and part.loop_pass is site.loop_pass:
            found.update(branch for branch, inside in _branches_in(scope) if part.node in inside)
    return found


@per_node
def _branches_in(scope: ir.Node) -> list[tuple[ir.If, set[ir.Node]]]:
    return [(it, set(walk(it))) for it in walk(scope) if isinstance(it, ir.If)]


def _is_on_each_pass(zero: Site, backward: Site) -> bool:
    in_loop = zero.loop_pass is not None and zero.loop_pass.run in passes(backward)
    return in_loop and _branches_around(zero) <= _branches_around(backward)


def _never(tape: Tape, optimizer: Optimizer, runs: list[Action]) -> Hazard | None:
    """A backward and a step that a loop or a caller repeats, with nothing there that could clear the gradients."""
    if optimizer.site is not None and optimizer.name is None:  # the project's own `step` may clear them
        return None
    by_line = grouped((run.site.node, run) for run in runs)
    for first, step in (pair for each in by_line.values() for pair in pairwise(each)):
        loop = timelines.loop_between(first.site, step.site)
        both = tape.guards.both(first.guard, step.guard)
        repeated = loop or _whole_step(tape, first, step)
        if repeated is None or _mentions_clearing((repeated.node, step.site.node)) or not tape.can_hold(both):
            continue
        earlier = (it for it in timelines.real_backwards(tape) if it.time < step.time)
        backwards = [it for it in earlier if _feeds(tape, it, first if it.time < first.time else step)]
        backward = next((it for it in backwards if it.time > first.time), None)
        if backward is None or backwards[0].time > first.time or _is_one_engine(backward.site, step.site):
            continue
        clearing = [
            it
            for it in _bearing_on(tape, step, "zero", "use")
            if tape.guards.meet(it.guard, both)
            and (backwards[0].time < it.time < step.time or loop is None or timelines.is_inside(it.site, loop))
            and not _only_reads(it)
        ]
        piled = weights_of(step).intersection(graph.leaves_reached(tape.guards, backward))
        piled = piled.difference(*map(weights_of, clearing))
        # A loop that sets each `grad` may have been shortened.
        may_be_cleared = _are_unknown(step) or any(it.kind == "use" or _may_be_all(step, it) for it in clearing)
        if not clearing or (piled and not may_be_cleared):
            hazard = _piled_up(step, backward, piled, "loop" if loop else "function", is_whole=not clearing)
            if optimizer.site:
                hazard.related.append(Label("defined", "the optimizer is made here", optimizer.site))
            hazard.rests_on_arguments = optimizer.name is None or not loop  # a caller, or its wrapper, may clear
            return hazard
    return None


def _whole_step(tape: Tape, first: Action, second: Action) -> Site | None:
    """An entered function that computes its own loss and steps. Its callers repeat it, and leave the clearing to it."""
    calls = [list(passes(it.site).values())[-1:] for it in (first, second)]
    entered = next((it for it in wording.chain(second.site) if it.function is not None), None)
    if calls[0] == calls[1] or entered is None or entered.function is None:
        return None
    runs_a_model = any(op.layer_site or op.name == UNKNOWN_MODULE for op in ops_between(tape, first, second))
    later = (it for it in walk(entered.function) if it.at > entered.node.at)
    is_a_test = any(isinstance(it, ir.Assert) or last_name(it).startswith("assert") for it in later)
    return entered.at(entered.function) if runs_a_model and not is_a_test else None


def _only_reads(use: Action) -> bool:
    """`p.grad.norm()` and `p.grad.div_(n)`, in a function that names no way to clear or to replace a gradient."""
    site = use.site
    if not isinstance(site.node, ir.Attribute) or site.function is None:
        return False
    return _CLEARING.isdisjoint(site.function.calls) and {"grad", "data"}.isdisjoint(site.function.assigned_attributes)


def _is_one_engine(backward: Site, step: Site) -> bool:
    """The `step` that goes with `engine.backward(loss)` clears the gradients itself."""
    engine, stepped = telling.receiver(backward), telling.receiver(step)
    return engine is not None and stepped is not None and wording.code(engine) == wording.code(stepped)


def _piled_up(step: Action, backward: Backward, piled: set[History], scope: str, *, is_whole: bool) -> Hazard:
    named = gradients_of([(guard, weight) for guard, weight in step.weights or () if weight.history in piled])
    related = [Label("backward", "each backward adds to the old gradients", backward.site)]
    hazard = misordered(step, messages.piled_up(named, scope), related)
    if is_whole and (subject := optimizer_in(step.site)) is not None:
        insertion = editing.inserted(step.site, "{x}.zero_grad()", x=subject, after=True)
        hazard.remedy = Remedy("clear the gradients after the step", (insertion,))
    return hazard


@per_node
def _mentions_clearing(place: tuple[ir.Node, ir.Node]) -> bool:
    """Whether a `zero_grad` stands under a condition, which may be one that the passes on the tape did not meet.

    An arm that has a step of its own, and stands against this one's, clears only for that.
    """
    loop, step = place
    nodes = {node for _, inside in _branches_in(loop) for node in inside}
    for branch, _ in _branches_in(loop):
        arms = [{node for statement in arm for node in walk(statement)} for arm in (branch.body, branch.orelse)]
        for own, other in (arms, arms[::-1]):
            if step in own and _names(other, "step"):
                nodes -= other
    return _names(nodes, "zero_grad")


def _names(nodes: set[ir.Node], method: str) -> bool:
    return any(isinstance(node, ir.Attribute) and node.attr == method for node in nodes)
