"""Gradients that are cleared too soon, or never."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from inplace_lint.rules import editing, messages, wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.order import gradients_of, misordered, ops_between, optimizer_in, swapped
from inplace_lint.rules.lost.timelines import Entry, Timeline
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Site, Tape, Tensor
from inplace_lint.tape.training import Action, Optimizer


def too_soon(tape: Tape) -> Iterator[Hazard]:
    steps: dict[Optimizer, list[Action]] = defaultdict(list)
    for action in tape.training.actions:
        if action.kind == "step" and action.optimizer is not None:
            steps[action.optimizer].append(action)
    for runs in steps.values():
        last = runs[-1]
        if (zero := _clearing_before(tape, last)) is None or not all(_clearing_before(tape, it) for it in runs):
            continue
        since = runs[-2].time if len(runs) > 1 else 0
        wasted = (it for it in timelines.real_backwards(tape) if since < it.time < zero.time and _feeds(tape, it, last))
        if (backward := next(wasted, None)) is None:
            continue
        related = [
            Label("backward", "the gradients are computed here", backward.site),
            Label("read", "and this step finds none", last.site),
        ]
        hazard = misordered(zero, messages.cleared_too_soon(gradients_of(last.weights)), related)
        hazard.remedy = swapped(tape, zero, last, "step before clearing the gradients")
        yield hazard


def _clearing_before(tape: Tape, step: Action) -> Action | None:
    """The `zero_grad` after which nothing can have given a step's weights a gradient."""
    since = max((it.time for it in tape.backwards if it.time < step.time), default=0)
    own = {weight.history for _, weight in step.weights or ()}
    for action in reversed(tape.training.actions):
        if not since < action.time < step.time:
            continue
        if action.kind == "use":
            break
        covers = action.optimizer is step.optimizer or (own and own <= {it.history for _, it in action.weights or ()})
        if action.kind == "zero" and covers and tape.guards.implies(step.guard, action.guard):
            may_hide_a_backward = any(op.form is None and op.tracked for op in ops_between(tape, action, step))
            return None if may_hide_a_backward else action
    return None


def _feeds(tape: Tape, backward: Backward, step: Action) -> bool:
    leaves = graph.leaves_reached(tape.guards, backward)
    is_reached = step.weights is None or any(weight.history in leaves for _, weight in step.weights)
    return is_reached and bool(tape.feasible(tape.guards.both(backward.guard, step.guard)))


def while_accumulating(tape: Tape) -> Iterator[Hazard]:
    """All that uses a backward's gradients is a step under a test with `%`, and the clearing stands outside it."""
    for line in timelines.timelines(tape):
        steps = [entry.event for entry in line.events("step") if isinstance(entry.event, Action)]
        is_only_use = len({step.site.node for step in steps}) == 1 and not line.events("use")
        if not is_only_use or (period := _period_of(steps[0].site)) is None:
            continue
        inside = set(walk(period))
        sites = (site for it in line.events("zero", "backward") for site in wording.chain(it.event.site))
        if any(site.node in inside for site in sites):  # the step has a clearing or a backward of its own
            continue
        for backward in (entry.event for entry in line.events("backward")):
            zero = next((it.event for it in line.events("zero") if it.event.time > backward.time), None)
            if not isinstance(zero, Action) or not _is_on_each_pass(zero.site, backward.site):
                continue
            unused = tape.guards.both(backward.guard, zero.guard)
            for step in (it for it in steps if backward.time < it.time < zero.time):
                unused = tape.guards.without(unused, step.guard)
            if tape.feasible(unused):
                related = [
                    Label("backward", "each pass computes gradients here", backward.site),
                    Label("read", "and only some passes step", steps[0].site),
                ]
                yield misordered(zero, messages.not_accumulated(gradients_of(steps[0].weights)), related)
                return


def _period_of(step: Site) -> ir.If | None:
    loop = timelines.loop_of(step)
    for node in walk(loop.node) if loop else ():
        is_periodic = isinstance(node, ir.If) and any(
            isinstance(it, ir.BinOp) and it.op == "%" for it in walk(node.test)
        )
        if is_periodic and isinstance(node, ir.If) and step.node in walk(node):
            return node
    return None


def _is_on_each_pass(zero: Site, backward: Site) -> bool:
    loop = timelines.loop_of(zero)
    if loop is None or not isinstance(loop.node, (ir.For, ir.While)) or zero.statement not in loop.node.body:
        return False
    return timelines.is_inside(backward, loop)


def never(tape: Tape) -> Iterator[Hazard]:
    piled: dict[Optimizer, tuple[Entry, Action, list[Tensor]]] = {}
    for line in timelines.timelines(tape):
        if (found := _piling_up(tape, line)) is not None and found[1].optimizer is not None:
            piled.setdefault(found[1].optimizer, (*found, []))[2].extend(line.weights)
    for optimizer, (backward, step, weights) in piled.items():
        related = [Label("backward", "each backward adds to the old gradients", backward.event.site)]
        related += [Label("defined", "the optimizer is made here", optimizer.site)] if optimizer.site else []
        hazard = misordered(step, messages.piled_up(f"the gradients of {telling.weights_named(weights)}"), related)
        if (subject := optimizer_in(step.site)) is not None and len(step.weights or ()) == len(weights):
            insertion = editing.inserted(step.site, "{x}.zero_grad()", x=subject, after=True)
            hazard.remedy = Remedy("clear the gradients after the step", (insertion,))
        yield hazard


def _piling_up(tape: Tape, line: Timeline) -> tuple[Entry, Action] | None:
    """A backward and a step that a loop repeats, with nothing in that loop that could clear the gradients."""
    runs: dict[ir.Node, list[Entry]] = defaultdict(list)
    for entry in () if line.events("use") else line.events("step"):
        runs[entry.event.site.node].append(entry)
    for first, second in (pair for entries in runs.values() for pair in pairwise(entries)):
        step, loop = second.event, timelines.loop_between(first.event.site, second.event.site)
        if not isinstance(step, Action) or not (step.optimizer and step.optimizer.plain) or loop is None:
            continue
        start = min((it.event.time for it in line.events("backward")), default=step.time)
        both = tape.guards.both(first.guard, second.guard)
        zeros = (it.event for it in line.events("zero") if tape.guards.both(it.guard, both))
        if any(start < zero.time < step.time or timelines.is_inside(zero.site, loop) for zero in zeros):
            continue
        fresh = (it for it in line.events("backward") if first.event.time < it.event.time < step.time)
        backward = next((it for it in fresh if tape.feasible(tape.guards.both(both, it.guard))), None)
        if backward and start < first.event.time and not _mentions_clearing(loop, step.site):
            return backward, step
    return None


def _mentions_clearing(loop: Site, step: Site) -> bool:
    """Whether a `zero_grad` stands under a condition, which may be one that the passes on the tape did not meet.

    An arm that has a step of its own, and stands against this one's, clears only for that.
    """
    branches = [node for node in walk(loop.node) if isinstance(node, ir.If)]
    nodes = {node for branch in branches for node in walk(branch)}
    for branch in branches:
        arms = [{node for statement in arm for node in walk(statement)} for arm in (branch.body, branch.orelse)]
        for own, other in (arms, arms[::-1]):
            if step.node in own and _names(other, "step"):
                nodes -= other
    return _names(nodes, "zero_grad")


def _names(nodes: set[ir.Node], method: str) -> bool:
    return any(isinstance(node, ir.Attribute) and node.attr == method for node in nodes)
