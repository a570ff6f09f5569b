"""Gradients that are clipped at a moment when that has no effect, or the wrong one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from inplace_lint.rules import editing, messages
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.order import gradients_of, misordered, optimizer_in, swapped
from inplace_lint.rules.lost.timelines import Timeline
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.events import Tape
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.training import Action


def in_vain(tape: Tape) -> Iterator[Hazard]:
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


def in_a_training_step(tape: Tape) -> Iterator[Hazard]:
    """Lightning runs the backward once `training_step` has returned, so any `clip_grad_norm_` in it is too early."""
    for backward in timelines.real_backwards(tape)[:1]:
        step = backward.site.node
        if not isinstance(step, ir.Function) or step.name != "training_step" or "manual_backward" in step.calls:
            continue
        for call in (it for it in walk(step) if isinstance(it, ir.Call) and last_name(it).startswith("clip_grad")):
            words = messages.clipped_in_vain("the gradients", "before their backward", "the gradients are clipped here")
            help = "clip in `on_before_optimizer_step`, or pass `gradient_clip_val` to the `Trainer`"
            yield Hazard(backward.site.at(call), words.message, words.label, help, backward.guard)


def _has_fresh_gradients(tape: Tape, line: Timeline, place: int) -> bool:
    """Whether a backward may have left gradients that no step has used yet."""
    guards = tape.guards
    fresh = NEVER
    for entry in line.entries[:place]:
        if entry.kind == "backward":
            fresh = guards.either(fresh, entry.guard)
        elif entry.kind in ("step", "zero"):
            fresh = guards.without(fresh, entry.guard)
    return tape.can_hold(guards.both(fresh, line.entries[place].guard))


def _misplaced_clip(tape: Tape, line: Timeline, place: int) -> Iterator[Hazard]:
    clip = line.entries[place].event
    assert isinstance(clip, Action)
    following = next((it for it in line.entries[place + 1 :] if it.kind in ("backward", "step")), None)
    is_clipped_anyway = any(it.event.site.node is not clip.site.node for it in line.events("clip"))
    if is_clipped_anyway or (following is not None and following.kind == "step"):
        return
    earlier = next((it.event for it in reversed(line.entries[:place]) if it.kind == "step"), None)
    gradients = gradients_of(clip.weights)
    if isinstance(earlier, Action) and timelines.loop_between(earlier.site, clip.site) is None:
        words = messages.clipped_in_vain(gradients, "after their step", "and they are clipped only here")
        remedy = None if line.events("unscale") else swapped(tape, earlier, clip, "clip before the step")
        yield misordered(clip, words, [Label("read", "the step uses the gradients here", earlier.site)], remedy)
    elif following is not None:
        words = messages.clipped_in_vain(gradients, "before their backward", "the gradients are clipped here")
        yield misordered(clip, words, [Label("backward", "and are computed only here", following.event.site)])


def _unscaling_after(tape: Tape, line: Timeline, place: int) -> Action | None:
    """The unscaling that comes too late for a clip."""
    clip = line.entries[place]
    before = {it.kind for it in takewhile(lambda it: it.kind not in ("step", "zero"), reversed(line.entries[:place]))}
    after = (it for it in line.entries[place + 1 :] if it.kind != "clip" and tape.guards.meet(it.guard, clip.guard))
    unscale = next(after, None)
    if before - {"clip"} != {"backward"} or unscale is None or unscale.kind != "unscale":
        return None
    allows_for_it = any(isinstance(it, ir.Attribute) and "scale" in it.attr for it in walk(clip.event.site.node))
    is_possible = tape.can_hold(tape.guards.both(clip.guard, unscale.guard))
    return unscale.event if isinstance(unscale.event, Action) and is_possible and not allows_for_it else None


def _scaled_clip(tape: Tape, line: Timeline, place: int) -> Hazard:
    clip = line.entries[place].event
    unscale = _unscaling_after(tape, line, place)
    assert isinstance(clip, Action)
    assert unscale is not None
    related = [Label("read", "and unscaled only here", unscale.site)]
    hazard = misordered(clip, messages.clipped_while_scaled(gradients_of(clip.weights)), related)
    scaler = telling.receiver(unscale.site)
    optimizer = optimizer_in(unscale.site)
    if scaler and optimizer and unscale.site.caller is clip.site.caller and clip.guard == _step_guard(line, unscale):
        insertion = editing.inserted(clip.site, "{scaler}.unscale_({x})", scaler=scaler, x=optimizer)
        hazard.remedy = Remedy("unscale the gradients first", (insertion,))
    return hazard


def _step_guard(line: Timeline, unscale: Action) -> int:
    return next((it.guard for it in line.events("step") if it.event.time > unscale.time), NEVER)
