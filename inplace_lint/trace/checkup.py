"""The check-up: watch the weights through the first steps of training, and then say what became of each."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from inplace_lint.findings import Finding
from inplace_lint.report.training import Training
from inplace_lint.trace import clues, explain_training, graph
from inplace_lint.trace.diagnosis import MOST_SKIPS, Diagnosis
from inplace_lint.trace.flow import Flow, Values
from inplace_lint.trace.graph import Backward, Node
from inplace_lint.trace.kept_lists import KeptLists
from inplace_lint.trace.session import Session
from inplace_lint.trace.stacks import Stack, sites_of
from inplace_lint.trace.storages import Histories
from inplace_lint.trace.updates import FEWEST_STEPS, MOST_BACKWARDS_A_STEP, Pass, Step, Updates
from inplace_lint.trace.weights import Origins, Weight, Weights, parameters_of
from inplace_lint.trace.zeros import Zeroed, ZeroSearch

WATCHED_STEPS = 20
_MOST_WATCHED_STEPS = 1000
_MOST_OPS_A_BACKWARD = 100_000


@dataclass
class _Window:
    """`searched` are the backwards in which a zero gradient has been looked for."""

    ops_left: int = _MOST_OPS_A_BACKWARD
    backwards_left: int = MOST_BACKWARDS_A_STEP
    is_cut_short: bool = False  # by `--steps`
    searched: set[object] = field(default_factory=set)
    zeroed: dict[Weight, Zeroed] = field(default_factory=dict)
    nested_leaves: list[torch.Tensor] | None = None  # during a backward


class CheckUp:
    """After its window it looks only at the weights of its findings, which it withdraws if they train after all."""

    def __init__(self, session: Session, histories: Histories, stack: Callable[[], Stack]) -> None:
        self.origins = Origins()
        self._session = session
        self._histories = histories
        self._stack = stack
        self.restart()

    def restart(self) -> None:
        weights = Weights(self.origins)
        self.weights = weights
        self.updates = Updates(weights, self._histories, self._stack)
        self.kept_lists = KeptLists()
        self.flow = Flow(weights, self._stack)
        self.is_open = True
        self.is_following = True  # each op
        self._is_updating = False
        self._window = _Window()
        self._steps: dict[int, Step] = {}
        self.steps = 0  # of the optimizer that has stepped most often
        self.is_done = False  # with what `--steps` asked for
        self._watched_steps = 0
        self._doubted: dict[Finding, list[Weight]] = {}

    @property
    def is_watching(self) -> bool:
        """A program with no optimizer has no steps to count, so it is watched for as many backward passes."""
        return self.is_open and (self._awaits_steps or len(self.updates.passes) < WATCHED_STEPS)

    @property
    def _awaits_steps(self) -> bool:
        return bool(self.weights.optimizers or self._session.steps)

    @property
    def _steps_to_watch(self) -> int:
        return min(self._session.steps or WATCHED_STEPS, _MOST_WATCHED_STEPS)

    @property
    def can_judge(self) -> bool:
        return self.steps >= FEWEST_STEPS

    def training(self) -> Training:
        return Training(
            steps=self.steps,
            watched_steps=self._watched_steps,
            optimizers=sum(each.steps > 0 for each in self.weights.optimizers),
            weights=self._diagnosis().states(self._session.relocate),
        )

    def _diagnosis(self) -> Diagnosis:
        return Diagnosis(
            weights=self.weights,
            flow=self.flow,
            updates=self.updates,
            zeroed=self._window.zeroed,
            steps=self._watched_steps,
            is_cut_short=self._window.is_cut_short or self._session.has_failed,
        )

    def conclude(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._window.is_cut_short = self.is_done
        self.is_following = False
        self.flow.close()
        for optimizer in list(self.weights.live_optimizers):
            self.weights.name_the_rest(optimizer)
        diagnosis = self._diagnosis()
        for finding in (
            *explain_training.findings(self.flow, self.updates, diagnosis.names),
            *self.kept_lists.findings(),
        ):
            self._session.add(finding, silent=True)
        for finding, weights in diagnosis.findings():
            self._session.add(finding, silent=True)
            if not self._session.is_silenced(finding):
                self._doubted[finding] = weights
        self._session.on_conclusion()

    def sources_of(self, op: str, operands: list[torch.Tensor]) -> list[Values] | None:
        """None for an op that is not followed: an update, or one far into a stretch with no backward."""
        self._window.ops_left -= 1
        self.is_following &= self._window.ops_left > 0
        is_write = (op[-1:] == "_" and op[-2:] != "__") or op[:3] == "__i"
        if op == "backward" or ((self._is_updating or is_write) and not torch.is_grad_enabled()):
            return None
        return [self.flow.source(operand) for operand in operands]

    def note_optimizer(self, optimizer: Any) -> None:
        self.origins.optimizers.setdefault(optimizer, self.origins.made(self._stack()))
        if self.is_open:
            self.weights.note_optimizer(optimizer)
            self._follow_again()
        elif self._session.may_restart:
            self.restart()
            self.note_optimizer(optimizer)

    def note_clearing(self, optimizer: Any) -> None:
        """One that was made before the watch began, and never steps, shows itself only here."""
        if not self.is_watching:
            return
        if optimizer not in self.weights.live_optimizers:
            self.weights.note_optimizer(optimizer)
            self.weights.record_of(optimizer).cleared_at = self._stack()
        for tensor in parameters_of(optimizer):
            self.updates.note_cleared(tensor)

    def note_parameter(self, module: torch.nn.Module, name: str, parameter: torch.Tensor | None) -> None:
        if parameter is None:
            return
        origin = self.origins.parameters.get(id(parameter))
        if origin and origin.address == parameter._cdata and origin.owner() is not None:  # two layers share it
            return
        if origin:
            self.weights.by_id.pop(id(parameter), None)
        self.origins.note_parameter(parameter, module, self._stack())

    def note_module(self, holder: torch.nn.Module, name: str, module: torch.nn.Module | None) -> None:
        if module is not None:
            self.origins.holders[module] = weakref.ref(holder)

    def note_scheduler(self, scheduler: Any) -> None:
        self.origins.schedulers[scheduler.optimizer] = weakref.ref(scheduler), self._stack()

    def _follow_again(self) -> None:
        self._window.ops_left = _MOST_OPS_A_BACKWARD
        self.is_following = self.is_watching

    def before_backward(
        self, backward: Backward, roots: Sequence[Any], nodes: list[Node], leaves: list[Any], cleanup: ExitStack
    ) -> Callable[[], None] | None:
        """Gives what to call once it has filled `.grad`. A reentrant checkpoint runs one backward inside another."""
        window = self._window
        if window.nested_leaves is not None:
            window.nested_leaves += leaves
            return None
        window.nested_leaves = leaves
        cleanup.callback(setattr, window, "nested_leaves", None)
        is_scaled = any(graph.built_of(node).stack.is_in("grad_scaler.py") for node in nodes[:3])
        this = Pass(backward.stack, self.flow.note_backward(roots), is_scaled)
        by_hand = self.updates.before_backward(leaves)
        search = ZeroSearch(self._session, nodes, cleanup) if self._needs_search(backward) else None

        def after_backward() -> None:
            self.updates.after_backward(this, leaves)
            self.kept_lists.note_backward(backward, nodes)
            self._is_updating = bool(self._steps)  # this was a closure's backward
            for tensor, culprit in search.culprits() if search else ():
                if weight := self.weights.by_id.get(id(tensor)):
                    window.zeroed.setdefault(weight, culprit)
            self._follow_again()
            window.backwards_left = MOST_BACKWARDS_A_STEP if by_hand else window.backwards_left - self._awaits_steps
            self._end_without_steps()

        return after_backward

    def _end_without_steps(self) -> None:
        """Accumulation keeps its gradients and leaves the weights alone, so only the last limit can end it."""
        if self._session.steps:
            self.is_done = (
                self.updates.steps_by_hand >= self._steps_to_watch
                or (self.updates.wasted_passes == max(self._steps_to_watch, MOST_SKIPS) and not self._may_yet_step())
                or self._window.backwards_left <= 0
            )
        if self.is_done or self._window.backwards_left <= 0:
            self.conclude()
        if self.is_done:
            self._session.stop()

    def _may_yet_step(self) -> bool:
        """Passes may be wasted on a benchmark, or between steps that are far apart, but not by a GradScaler."""
        wasted = self.updates.passes[-2]
        made = (sites_of(each.made.stack) for each in self.weights.optimizers if each.made)
        return not wasted.is_read and any(clues.is_stepped_in_source(each, sites_of(wasted.stack)) for each in made)

    def _needs_search(self, backward: Backward) -> bool:
        """Once for each backward of the program, when a weight has had zeros and nothing else."""
        if backward.stack.key in self._window.searched:
            return False
        for weight in self.weights.all:
            is_suspect = weight.steps_with_zeros >= FEWEST_STEPS - 1 and not weight.steps_with_gradient
            if is_suspect and weight.arrived and weight.arrived.stack.key == backward.stack.key:
                self._window.searched.add(backward.stack.key)
                return True
        return False

    def before_step(self, optimizer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """A closure, as Lightning and L-BFGS pass, computes the gradients during the step."""
        if self.is_open:
            self.weights.note_optimizer(optimizer)
        step = Step([], may_skip=False)
        if self.is_open or self._doubted:
            step = self.updates.begin_step(optimizer, None if self.is_open else self._due(optimizer))
        self._steps[id(optimizer)] = step
        self._is_updating = not any(map(callable, (*args[1:], *kwargs.values())))
        if self._is_updating:
            step.measure_gradients()

    def _due(self, optimizer: Any) -> set[Weight]:
        """Measuring a gradient may wait for the GPU, so those that have been measured before are seldom due."""
        is_seldom = self.steps % WATCHED_STEPS == 0
        has_rate = any(type(rate := group.get("lr")) is float and rate for group in optimizer.param_groups)
        doubted = (weight for weights in self._doubted.values() for weight in weights)
        return {each for each in doubted if is_seldom or not each.rates or (has_rate and each.steps_at_rate_zero)}

    def after_step(self, optimizer: Any, *_: object) -> None:
        """A subclass that calls `super().step()` comes by twice for one step."""
        self._is_updating = False
        if (step := self._steps.pop(id(optimizer), None)) is None:
            return
        own = self.weights.record_of(optimizer)
        self.steps = max(self.steps, self.weights.count_step(own))
        self.is_done |= self.steps >= (self._session.steps or math.inf)
        if not step.measured:
            step.measure_gradients()
        step.conclude()
        if self.is_open:
            self.updates.end_step(step)
            own.watched_steps = own.steps
            own.stepped_at = self._stack()
            own.is_held_back = any(map(_is_held_back, optimizer.param_groups))
            if optimizer in self.origins.schedulers:
                scheduler, own.scheduled_at = self.origins.schedulers[optimizer]
                own.is_schedule_running = getattr(scheduler(), "last_epoch", 0) > 0
            own.follows += self.updates.passes[-1:]
            if own.steps == 1:
                self.weights.name_the_rest(optimizer)
            self._window.backwards_left = MOST_BACKWARDS_A_STEP
            self._watched_steps = self.steps
            if self.steps >= self._steps_to_watch:
                self.conclude()
        elif step.measured:
            self._withdraw()

    def _withdraw(self) -> None:
        for finding, weights in list(self._doubted.items()):
            if all(map(_trains, weights)):
                del self._doubted[finding]
                self._session.withdraw(finding)


def _is_held_back(group: dict[str, Any]) -> bool:
    rate, full = group.get("lr"), group.get("initial_lr")
    return isinstance(rate, float) and isinstance(full, float) and rate < full


def _trains(weight: Weight) -> bool:
    return weight.moves and not weight.is_non_finite and not weight.steps_at_rate_zero
