"""IPL604: gradients are cleared, clipped or kept at the wrong moment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from inplace_lint.rules import wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.timelines import Entry, Timeline
from inplace_lint.rules.rule import Hazard, Insertion, Label, Proposal, Rule
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import OPTIMIZER_STEP, Backward, Op, Site, Tape, Tensor
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.training import Action, Optimizer, Weights
from inplace_lint.witness import Mistake

DOC = """\
## What it finds

- `zero_grad` between a backward and the step that should use its gradients.
- A training loop that steps an optimizer and never clears its gradients.
- Gradients that are clipped after the step or before the backward.
- Gradients that are clipped while a `GradScaler` still has them scaled.

## Why it matters

None of these raises. In the first the weights never move. In the second each step uses the sum of all the gradients so
far. In the third nothing that is used gets clipped, and in the last the gradients end up thousands of times too small.

## Example

```python
for _ in range(3):
    critic(x).square().mean().backward()
    optimizer.zero_grad()
    optimizer.step()
```

## Use instead

```python
for _ in range(3):
    critic(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    if tape.training.actions and timelines.is_in_full_view(tape):
        yield from _cleared_too_soon(tape)
        yield from _never_cleared(tape)
        yield from _clipped_in_vain(tape)


def _hazard(action: Action, message: str, label: str, help: str, related: list[Label], mistake: Mistake) -> Hazard:
    related += wording.call_sites(action.site, *(each.site for each in related))
    witness = telling.replay(mistake, "clears, clips and steps in the right order")
    return Hazard(action.site, message, label, help, action.guard, related, witness=witness, needs_exact_run=True)


def _names(weights: Weights | None) -> str:
    return f"the gradients of {telling.weights_named(it for _, it in weights)}" if weights else "the gradients"


def _cleared_too_soon(tape: Tape) -> Iterator[Hazard]:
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
        message = f"`zero_grad` clears {_names(last.weights)} before their step, so they never train"
        related = [
            Label("backward", "the gradients are computed here", backward.site),
            Label("read", "and this step finds none", last.site),
        ]
        help = "clear the gradients after the step, or before the backward"
        hazard = _hazard(zero, message, "but cleared here", help, related, "early_zero")
        hazard.remedy = _swapped(tape, zero, last, "step before clearing the gradients")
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
            may_hide_a_backward = any(op.form is None and op.tracked for op in _ops_between(tape, action, step))
            return None if may_hide_a_backward else action
    return None


def _ops_between(tape: Tape, first: Action, second: Action) -> list[Op]:
    return [op for op in tape.ops if first.time < op.time < second.time and op.name != OPTIMIZER_STEP]


def _feeds(tape: Tape, backward: Backward, step: Action) -> bool:
    leaves = graph.leaves_reached(tape.guards, backward)
    is_reached = step.weights is None or any(weight.history in leaves for _, weight in step.weights)
    return is_reached and bool(tape.feasible(tape.guards.both(backward.guard, step.guard)))


def _swapped(tape: Tape, first: Action, second: Action, title: str) -> Proposal | None:
    between = (it for it in tape.training.actions if first.time < it.time < second.time)
    if first.guard != second.guard or any(between) or _ops_between(tape, first, second):
        return None
    return telling.swap(first.site, second.site, title)


def _never_cleared(tape: Tape) -> Iterator[Hazard]:
    piled: dict[Optimizer, tuple[Entry, Action, list[Tensor]]] = {}
    for line in timelines.timelines(tape):
        if (found := _piling_up(tape, line)) is not None and found[1].optimizer is not None:
            piled.setdefault(found[1].optimizer, (*found, []))[2].extend(line.weights)
    for optimizer, (backward, step, weights) in piled.items():
        message = f"nothing in this loop clears the gradients of {telling.weights_named(weights)}, so they pile up"
        related = [Label("backward", "each backward adds to the old gradients", backward.event.site)]
        related += [Label("defined", "the optimizer is made here", optimizer.site)] if optimizer.site else []
        help = "call `zero_grad()` on this optimizer after each step, or before each backward"
        hazard = _hazard(step, message, "and each step uses them all again", help, related, "missing_zero")
        if (subject := _optimizer_in(step.site)) is not None and len(step.weights or ()) == len(weights):
            insertion = Insertion(step.site, "{x}.zero_grad()", {"x": subject}, after=True)
            hazard.remedy = Proposal("clear the gradients after the step", (), insertions=(insertion,))
        yield hazard


def _optimizer_in(step: Site) -> ir.Node | None:
    """Of the statement `optimizer.step()` or `scaler.step(optimizer)`."""
    call = step.node
    if not isinstance(step.statement, ir.Evaluate) or not isinstance(call, ir.Call) or last_name(call) != "step":
        return None
    return call.args[0] if call.args else telling.receiver(step)


def _piling_up(tape: Tape, line: Timeline) -> tuple[Entry, Action] | None:
    """A backward and a step that a loop repeats, with nothing in that loop that could clear the gradients."""
    for first, second in pairwise(line.events("step")):
        step, loop = second.event, timelines.loop_between(first.event.site, second.event.site)
        if not isinstance(step, Action) or not (step.optimizer and step.optimizer.plain) or loop is None:
            continue
        start = min((it.event.time for it in line.events("backward")), default=step.time)
        if any(
            start < it.event.time < step.time or timelines.is_inside(it.event.site, loop)
            for it in line.events("zero", "use")
        ):
            continue
        fresh = (it for it in line.events("backward") if first.event.time < it.event.time < step.time)
        backward = next(fresh, None)
        is_possible = backward and tape.feasible(tape.guards.all_of(first.guard, backward.guard, second.guard))
        if backward and is_possible and start < first.event.time and not _mentions_clearing(loop):
            return backward, step
    return None


def _mentions_clearing(loop: Site) -> bool:
    """Whether a `zero_grad` stands under a condition, which may be one that the passes on the tape did not meet."""
    branches = (node for node in walk(loop.node) if isinstance(node, ir.If))
    return any(isinstance(it, ir.Attribute) and it.attr == "zero_grad" for branch in branches for it in walk(branch))


def _clipped_in_vain(tape: Tape) -> Iterator[Hazard]:
    runs: dict[ir.Node, list[tuple[Timeline, int]]] = defaultdict(list)
    for line in timelines.timelines(tape):
        for place, entry in enumerate(line.entries):
            if entry.kind == "clip" and line.events("backward") and line.events("step"):
                runs[entry.event.site.node].append((line, place))
    for clips in runs.values():
        if not any(_has_fresh_gradients(tape, line, place) for line, place in clips):
            yield from _misplaced_clip(tape, *clips[0])
        elif all(_unscaling_after(tape, line, place) for line, place in clips):
            yield _scaled_clip(tape, *clips[0])


def _has_fresh_gradients(tape: Tape, line: Timeline, place: int) -> bool:
    """Whether a backward may have left gradients that no step has used yet."""
    guards, fresh = tape.guards, NEVER
    for entry in line.entries[:place]:
        if entry.kind == "backward":
            fresh = guards.either(fresh, entry.guard)
        elif entry.kind in ("step", "zero"):
            fresh = guards.without(fresh, entry.guard)
    return bool(tape.feasible(guards.both(fresh, line.entries[place].guard)))


def _misplaced_clip(tape: Tape, line: Timeline, place: int) -> Iterator[Hazard]:
    clip = line.entries[place].event
    assert isinstance(clip, Action)
    following = next((it for it in line.entries[place + 1 :] if it.kind in ("backward", "step")), None)
    is_clipped_anyway = any(it.event.site.node is not clip.site.node for it in line.events("clip"))
    if is_clipped_anyway or (following is not None and following.kind == "step"):
        return
    earlier = next((it.event for it in reversed(line.entries[:place]) if it.kind == "step"), None)
    help = "clip between the backward and the step"
    if isinstance(earlier, Action) and timelines.loop_between(earlier.site, clip.site) is None:
        message = f"this clips {_names(clip.weights)} after their step, so no update is clipped"
        related = [Label("read", "the step uses the gradients here", earlier.site)]
        hazard = _hazard(clip, message, "and they are clipped only here", help, related, "late_clip")
        if not line.events("unscale"):
            hazard.remedy = _swapped(tape, earlier, clip, "clip before the step")
        yield hazard
    elif following is not None:
        message = f"this clips {_names(clip.weights)} before their backward, so no update is clipped"
        related = [Label("backward", "and are computed only here", following.event.site)]
        yield _hazard(clip, message, "the gradients are clipped here", help, related, "early_clip")


def _unscaling_after(tape: Tape, line: Timeline, place: int) -> Action | None:
    """The unscaling that comes too late for a clip."""
    clip = line.entries[place]
    before = next((it for it in reversed(line.entries[:place]) if it.kind != "clip"), None)
    after = (it for it in line.entries[place + 1 :] if it.kind != "clip" and tape.guards.both(it.guard, clip.guard))
    unscale = next(after, None)
    if before is None or before.kind != "backward" or unscale is None or unscale.kind != "unscale":
        return None
    allows_for_it = any(isinstance(it, ir.Attribute) and "scale" in it.attr for it in walk(clip.event.site.node))
    is_possible = tape.feasible(tape.guards.both(clip.guard, unscale.guard))
    return unscale.event if isinstance(unscale.event, Action) and is_possible and not allows_for_it else None


def _scaled_clip(tape: Tape, line: Timeline, place: int) -> Hazard:
    clip, unscale = line.entries[place].event, _unscaling_after(tape, line, place)
    assert isinstance(clip, Action)
    assert unscale is not None
    message = f"this clips {_names(clip.weights)} while they are still scaled, so the updates are far too small"
    related = [Label("read", "and unscaled only here", unscale.site)]
    help = "call `scaler.unscale_(optimizer)` before clipping"
    hazard = _hazard(clip, message, "the gradients are clipped here", help, related, "scaled_clip")
    scaler, optimizer = telling.receiver(unscale.site), _optimizer_in(unscale.site)
    if scaler and optimizer and unscale.site.caller is clip.site.caller and clip.guard == _step_guard(line, unscale):
        insertion = Insertion(clip.site, "{scaler}.unscale_({x})", {"scaler": scaler, "x": optimizer})
        hazard.remedy = Proposal("unscale the gradients first", (), insertions=(insertion,))
    return hazard


def _step_guard(line: Timeline, unscale: Action) -> int:
    return next((it.guard for it in line.events("step") if it.event.time > unscale.time), NEVER)


RULE = Rule(
    code="IPL604",
    name="misordered-update",
    level="warning",
    summary="Gradients are cleared or clipped at the wrong moment, or never cleared.",
    doc=DOC,
    check=check,
)
