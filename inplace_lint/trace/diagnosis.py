"""Ask of each weight: did a gradient arrive, did an optimizer use it, and did the weight move? The first no counts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import takewhile
from operator import or_
from typing import NamedTuple

from inplace_lint.findings import Finding, Location
from inplace_lint.report.training import State, WeightState
from inplace_lint.rules import messages
from inplace_lint.rules.messages import Words
from inplace_lint.trace import causes, clues, measures, wording
from inplace_lint.trace.causes import Names, Place
from inplace_lint.trace.flow import Cut, Flow
from inplace_lint.trace.stacks import Site, Stack, is_torch, sites_of
from inplace_lint.trace.transparency import is_tracer
from inplace_lint.trace.updates import FEWEST_STEPS, MOST_BACKWARDS_A_STEP, Updates
from inplace_lint.trace.weights import Optimizer, Weight, Weights
from inplace_lint.trace.zeros import Zeroed

_PATIENCE = 10  # steps that a program may mean to wait, as a generator does for its critic
MOST_SKIPS = 20  # by then a GradScaler has halved its usual scale to below 1

# A mask, a gate or a factor of zero switches a part off on purpose: an idle expert, or a loss that starts later.
_SELECTS = re.compile(
    r"Mul|Where|Masked|Index|Gather|Scatter|Select|Slice|Split|Unbind|Bmm|Max|Min|Topk|Cat|Stack|Nll|Compiled"
)


class Outcome(NamedTuple):
    """With `words`, which take the weights' names, it is also a finding at `place`."""

    state: State
    reason: str
    place: Place | None = None
    words: Callable[[str], Words] | None = None
    code: str = "IPL603"


_NOT_YET = "no gradient has arrived yet"
_TRAINING = Outcome("training", "training")
_UNUSED = Outcome("unused", "not used")
_ELSEWHERE = Outcome("updated-elsewhere", "updated without an optimizer")


@dataclass
class Diagnosis:
    """`is_cut_short` says that `--steps` or an error ended the program."""

    weights: Weights
    flow: Flow
    updates: Updates
    zeroed: dict[Weight, Zeroed]
    steps: int
    is_cut_short: bool

    def __post_init__(self) -> None:
        self.names = Names(self.weights)
        self._trained = [weight for weight in self.weights.all if weight.steps_with_gradient]
        terms = (term for backward in self.updates.passes for term in backward.loss.terms)
        self._in_constant_terms = reduce(or_, (term.cuts for term in terms if not term.weights), 0)
        self._swaps = {one: self._swapped(one, other) for one, other in self._swapped_pairs()}
        self._mistakes = {cut for cut in self.flow.cuts.values() if self._is_mistake(cut)}
        self._outcomes = {weight: self._outcome(weight) for weight in self.weights.all if _takes_part(weight)}

    def states(self, relocate: Callable[[Location], Location]) -> tuple[WeightState, ...]:
        places = {outcome.place for outcome in self._outcomes.values()}
        locations = {place: relocate(place.location) for place in places if place}
        order = [*self.names.models, None]
        return tuple(
            WeightState(
                name=self.names.of(weight),
                model=self.names.models[weight.model] if weight.model else "",
                state=outcome.state,
                reason=outcome.reason,
                location=locations[outcome.place] if outcome.place else None,
            )
            for weight, outcome in sorted(self._outcomes.items(), key=lambda item: order.index(item[0].model))
        )

    def findings(self) -> Iterator[tuple[Finding, list[Weight]]]:
        """Each with the weights that it is about."""
        if (self.steps or len(self.updates.passes)) < FEWEST_STEPS:
            return
        watched = f"{self.steps} steps" if self.steps else f"{len(self.updates.passes)} backward passes"
        groups = defaultdict(list)
        for weight, outcome in self._outcomes.items():
            if outcome.place and outcome.words:
                groups[outcome.state, outcome.place.location].append(weight)
        for group in groups.values():
            first = group[0]
            _, reason, place, words, code = self._outcomes[first]
            assert place and words
            made = first.optimizer.made if first.optimizer else None
            finding = causes.warning(
                code,
                place,
                words(self.names.quoted(group)),
                f"in {watched}, {reason}",
                ("saved", "the weights are used here", first.used),
                ("backward", "they get gradients here", first.arrived.stack if first.arrived else None),
                ("defined", "their optimizer is made here", made.stack if made else None),
            )
            yield finding, group

    def _outcome(self, weight: Weight) -> Outcome:
        optimizer = weight.optimizer
        if not weight.is_trainable:
            return Outcome("frozen", "frozen")
        if optimizer in self._swaps:
            return self._swaps[optimizer]
        if weight.moves and not (optimizer and optimizer.stepped_at):  # it began after the window
            return _TRAINING
        if optimizer and optimizer.stepped_at and weight.rates:
            return self._stepped(weight, optimizer)
        if len(weight.samples) == 2 and not measures.are_equal(*weight.samples):
            return _ELSEWHERE
        if weight.used and not self.updates.passes:
            return _without_backward(weight)
        if weight.arrived is None:
            return self._without_gradient(weight) if weight.used else _UNUSED
        if optimizer is None:
            return self._not_held(weight)
        if weight.is_skipped:
            outcome = Outcome("skipped", "the GradScaler skipped every step", Place(weight.arrived.stack, "backward"))
            skips = sum(backward.is_read and bool(backward.reached & weight.bit) for backward in self.updates.passes)
            return outcome._replace(words=wording.always_skipped) if skips >= MOST_SKIPS else outcome
        if not optimizer.steps:
            return self._never_stepped(weight, optimizer)
        return self._cleared(weight, optimizer)

    def _without_gradient(self, weight: Weight) -> Outcome:
        """A teacher's values reach the loss too, but only as its target."""
        optimizer = weight.optimizer
        if optimizer is None or self._is_fixed(weight) or self._is_copy(weight):
            return Outcome("frozen", "frozen: used without gradients")
        flow = self.flow
        cuts = [cut for cut in flow.cuts_among(flow.in_losses | self._in_losses_as_numbers) if cut.weights & weight.bit]
        cuts.sort(key=lambda cut: not cut.bit & flow.in_losses)
        cut = next((cut for cut in cuts if cut in self._mistakes), None)
        if cut is None:
            if cuts and cuts[0].bit & flow.in_losses:
                return Outcome("frozen", "frozen: used without gradients", causes.place_of(cuts[0]))
            reason = "used, but not for a loss" if optimizer.watched_steps else _NOT_YET
            return Outcome("no-gradient", reason, Place(weight.used) if weight.used else None)
        if causes.is_meant(cut) or optimizer.watched_steps < FEWEST_STEPS:
            return Outcome("no-gradient", _NOT_YET, causes.place_of(cut))

        def words(names: str) -> Words:
            told = causes.cut_words(cut, "the loss", f"the weights of {names}", messages.NEVER_MOVED)
            return told._replace(help=told.help + messages.OR_FREEZE)

        return Outcome("no-gradient", "no gradient arrives", causes.place_of(cut), words)

    @cached_property
    def _backward_sites(self) -> list[Site]:
        stacks = {backward.stack.key: backward.stack for backward in self.updates.passes}
        return [site for stack in stacks.values() for site in sites_of(stack, "backward")]

    @cached_property
    def _in_losses_as_numbers(self) -> int:
        """Of the cuts whose values left torch, those that the source leads back to a trained layer or a backward."""
        uses = {weight.used.key: weight.used for weight in self._trained if weight.used}
        ends = {site.location: site for stack in uses.values() for site in sites_of(stack)}
        sites = [*self._backward_sites, *ends.values()]
        exits = self.flow.in_numbers.values()
        return reduce(or_, (cuts for stack, cuts in exits if not uses or clues.feeds(sites_of(stack), sites)), 0)

    def _may_step_later(self, made: Stack) -> bool:
        """Of an optimizer or a scheduler that waits for an epoch which the run did not reach."""
        return self.is_cut_short and clues.is_stepped_in_source(sites_of(made), self._backward_sites)

    def _is_mistake(self, cut: Cut) -> bool:
        flow = self.flow
        if not self._trained:
            return True
        if not cut.bit & flow.in_losses:
            return cut.op != "no_grad"
        if cut.bit & (self._in_constant_terms | flow.in_layers):
            return True
        return causes.kind_of(cut) not in ("no_grad", "detach", "data") and not cut.bit & flow.targets.cuts

    def _is_fixed(self, weight: Weight) -> bool:
        """A network whose input is what trains, or one in eval mode."""
        if weight.model and self._trained and not any(each.model for each in self._trained):
            return True
        trains_so = any(each.in_eval_mode and each.model is weight.model for each in self._trained)
        return weight.in_eval_mode and bool(self._trained) and not trains_so

    def _is_copy(self, weight: Weight) -> bool:
        """Such as a target network."""
        return any(_is_copy_of(weight, each) for each in self._trained if each.model is not weight.model)

    def _may_be_teacher(self, weight: Weight) -> bool:
        """A target is made by calling a network, or is an anchor for like weights, as in `(p - p_global).square()`."""
        if not (weight.model and weight.used and weight.bit & self.flow.targets.weights):
            return False
        is_called = weight.used.is_in_forward and not weight.bit & self.flow.compared_by_owner
        is_anchor = any(each.name == weight.name for each in self._trained)
        return (is_called or is_anchor) and not any(each.optimizer for each in weight.model.weights.values())

    def _not_held(self, weight: Weight) -> Outcome:
        if self._is_fixed(weight):
            return Outcome("frozen", "frozen: a fixed network that gets gradients")
        outcome = Outcome("no-optimizer", "gradients arrive, but no optimizer holds them")
        stepping = [each for each in self.weights.optimizers if each.steps]
        if (read := self.updates.gradients[weight].read) and (update := clues.discarded_update(Place(read).site)):
            return outcome._replace(place=Place(read, instead=update), words=wording.only_renamed)
        if not stepping or self._may_be_teacher(weight) or self._is_copy(weight):
            return outcome
        siblings = weight.model.weights.values() if weight.model else ()
        own = [each for each in stepping if any(sibling.bit & each.bits for sibling in siblings)] or stepping
        own.sort(key=lambda each: not any(backward.reached & weight.bit for backward in each.follows))
        made = weight.made
        if weight.hidden_in and (stack := made.stack if made else weight.used):
            attribute, container, registered = weight.hidden_in
            assigned = next(filter(None, (clues.assignment_of({attribute}, site) for site in sites_of(stack))), None)
            words = messages.unregistered(attribute, container, registered)
            return outcome._replace(place=Place(stack, instead=assigned), words=lambda names: words)
        earlier = [each.made for each in own if made and each.made and each.made.number < made.number]
        if made and len(earlier) == len(own):
            if made.stack.is_in_forward:
                return outcome._replace(place=Place(made.stack), words=wording.made_in_forward)
            return outcome._replace(
                place=Place(_outside_constructors(made.stack, earlier[0].stack)), words=messages.made_too_late
            )
        stack = own[0].made.stack if own[0].made else own[0].stepped_at
        outcome = outcome._replace(place=Place(stack) if stack else None, words=wording.left_out)
        if any(each.bits == own[0].bits and _steps_apart(each, own[0]) for each in stepping):
            return outcome._replace(words=partial(wording.given_others, held=self.names.quoted(own[0].bits)))
        return outcome

    def _never_stepped(self, weight: Weight, optimizer: Optimizer) -> Outcome:
        outcome = Outcome("never-stepped", "gradients arrive, but their optimizer has not stepped")
        is_early = self.is_cut_short and self.steps < _PATIENCE and len(self.updates.passes) < MOST_BACKWARDS_A_STEP
        is_waiting = is_early or (optimizer.made and self._may_step_later(optimizer.made.stack))
        if is_waiting and self.updates.wasted_passes < MOST_SKIPS:
            return outcome
        if optimizer.made is None:
            place = Place(optimizer.cleared_at, "zero_grad") if optimizer.cleared_at else None
            return outcome._replace(place=place, words=wording.never_stepped)
        return outcome._replace(place=Place(optimizer.made.stack), words=messages.never_stepped)

    def _stepped(self, weight: Weight, optimizer: Optimizer) -> Outcome:
        assert optimizer.stepped_at
        step = Place(optimizer.stepped_at, "step")
        made = Place(optimizer.made.stack) if optimizer.made else step
        backward = Place(weight.arrived.stack, "backward") if weight.arrived else step
        if weight.is_non_finite:
            return Outcome("non-finite-gradient", "the gradient is not finite", backward, wording.not_finite)
        if not weight.is_parameter and weight.steps_with_gradient == 1 and optimizer.watched_steps >= FEWEST_STEPS:
            cuts = [cut for cut in self.flow.cuts_among(self.flow.in_losses) if cut.weights & weight.bit]
            if cuts:
                return Outcome(
                    "no-gradient", "only the first step updates it", causes.place_of(cuts[0]), wording.rebound
                )
        if weight.steps_at_rate_zero >= max(_PATIENCE, optimizer.watched_steps / 2):
            return self._at_rate_zero(optimizer, made)
        if weight.moves:
            return _TRAINING
        if weight.rates[0] < weight.rates[-1] or (self.steps == 1 and optimizer.scheduled_at):
            return Outcome("warming-up", "warming up: the rate is still rising")
        if weight.rates[-1] == 0:
            return self._at_rate_zero(optimizer, made)
        if weight.steps_with_gradient and self.is_cut_short and optimizer.is_held_back and not weight.has_rate_fallen:
            return Outcome("warming-up", "warming up: the schedule has not reached the full rate")
        if weight.steps_with_gradient:
            return self._rounded(weight, optimizer, made)
        if weight.cleared and not any(each.stepped & weight.bit for each in self.updates.passes):
            return self._cleared(weight, optimizer)
        return self._with_zeros(weight, backward)

    def _at_rate_zero(self, optimizer: Optimizer, made: Place) -> Outcome:
        """A rate of 0 for one group is a way to freeze it, and one part's schedule may wait for another's."""
        outcome = Outcome("zero-rate", "the learning rate is zero")
        moving = [each for each in self._trained if each.moved and not each.steps_at_rate_zero]
        if any(each.optimizer is optimizer for each in moving):
            return outcome
        if optimizer.scheduled_at is None:
            return outcome._replace(place=made, words=wording.rate_of_zero)
        place = Place(optimizer.scheduled_at)
        if not (optimizer.is_schedule_running or self._may_step_later(optimizer.scheduled_at)):
            return outcome._replace(place=place, words=wording.unscheduled)
        if moving or optimizer.watched_steps < _PATIENCE or not optimizer.is_schedule_running:
            return Outcome("warming-up", "warming up: the rate is still zero", place)
        return outcome._replace(place=place, words=wording.scheduled_to_zero)

    def _rounded(self, weight: Weight, optimizer: Optimizer, made: Place) -> Outcome:
        """In full precision, a few weights with next to no gradient are usual, such as a bias before a norm.

        An optimizer that is not torch's may carry what is rounded off over to its next step.
        """
        dtype = str(weight.dtype).removeprefix("torch.")
        outcome = Outcome("rounded", f"{'most' if weight.moved else 'the'} updates are lost to rounding in {dtype}")
        is_half = weight.dtype.itemsize <= 2 and optimizer.is_torch
        if not is_half and any(each.optimizer is optimizer and each.moved for each in self._trained):
            return outcome
        words = partial(wording.rounded, rate=weight.rates[-1], dtype=dtype, is_half=is_half)
        return outcome._replace(place=made, words=words)

    def _with_zeros(self, weight: Weight, backward: Place) -> Outcome:
        """A critic's last bias has no effect on `critic(real) - critic(fake)`, and its layer trains all the same."""
        outcome = Outcome("zero-gradient", "the gradient is always zero")
        culprit = self.zeroed.get(weight)
        if culprit is None:
            return outcome if self._trained else outcome._replace(place=backward, words=wording.zeros)
        place = Place(culprit.built.stack, culprit.built.op)
        layer = weight.name.rpartition(".")[0]
        is_alone = any(each.model is weight.model and each.name.rpartition(".")[0] == layer for each in self._trained)
        is_switched_off = not culprit.cancels and _SELECTS.match(culprit.kind)
        if self._trained and (is_alone or is_switched_off):
            return outcome._replace(place=place)
        return outcome._replace(place=place, words=wording.cancelled if culprit.cancels else wording.zeros)

    def _cleared(self, weight: Weight, optimizer: Optimizer) -> Outcome:
        """`p.grad = None` for some weights, while the step updates the rest, is a way to freeze them."""
        if weight.cleared is None or optimizer.watched_steps < FEWEST_STEPS:
            return Outcome("never-stepped", "no step has used their gradients yet")
        place = Place(weight.cleared, "zero_grad")
        is_meant = not weight.cleared.is_in_call("zero_grad") or clues.is_conditional(place.site)
        if is_meant and any(each.optimizer is optimizer for each in self._trained):
            return Outcome("frozen", "frozen: their gradients are dropped", place)
        words = partial(wording.cleared, at=weight.cleared)
        return Outcome("cleared", "the gradients are cleared before the step", place, words, "IPL604")

    def _swapped_pairs(self) -> Iterator[tuple[Optimizer, Optimizer]]:
        """Each always steps after a backward for the other's weights, and one after a backward for none of its own."""
        stepping = [each for each in self.weights.optimizers if len(each.follows) >= FEWEST_STEPS]
        for one in (each for each in stepping if not any(backward.reached & each.bits for backward in each.follows)):
            for other in stepping:
                is_crossed = all(backward.reached & other.bits for backward in one.follows)
                if is_crossed and all(backward.reached & one.bits for backward in other.follows):
                    yield from ((one, other), (other, one))

    def _swapped(self, one: Optimizer, other: Optimizer) -> Outcome:
        first, second = sorted((one, other), key=self.weights.optimizers.index)
        assert first.stepped_at and second.stepped_at
        sites = [sites_of(each, "step")[0] for each in (first.stepped_at, second.stepped_at)]
        variables = [clues.receiver(site) for site in sites]
        words = wording.swapped(variables, [self.names.quoted(each.bits) for each in (first, second)])
        place = Place(first.stepped_at, "step", clues.assignment_of(set(variables), sites[0]))
        return Outcome("swapped", "their optimizer steps after another's loss", place, lambda names: words, "IPL601")


def _outside_constructors(made: Stack, optimizer: Stack) -> Stack:
    """The `model = Net()` that comes after the optimizer, and not each layer in `Net.__init__`."""
    own = takewhile(lambda code: code not in optimizer.codes or is_tracer(code) or is_torch(code), made.codes)
    depths = [depth + 1 for depth, code in enumerate(own) if code.co_name == "__init__"]
    return made.from_depth(depths[-1]) if depths else made


def _takes_part(weight: Weight) -> bool:
    """Leaves out a model that was built and dropped, as when a notebook's cell is run again."""
    if weight.arrived or (weight.optimizer and (weight.optimizer.steps or weight.used)):
        return True
    return bool(weight.model and weight.model.first_used)


def _is_copy_of(weight: Weight, original: Weight) -> bool:
    """Judged by the first weight that each model uses, since two layers of ones or zeros are equal by chance."""
    one, other = (each.model and each.model.first_used for each in (weight, original))
    if original is not other or not (one and other and one.samples and other.samples):
        return False
    return measures.are_equal(one.samples[0], other.samples[0])


def _without_backward(weight: Weight) -> Outcome:
    """An optimizer that is not torch's may need no gradients."""
    outcome = Outcome("no-gradient", "no backward pass has run")
    optimizer = weight.optimizer
    if optimizer and optimizer.is_torch and optimizer.stepped_at and weight.steps_in_vain >= FEWEST_STEPS:
        return outcome._replace(place=Place(optimizer.stepped_at, "step"), words=wording.no_backward)
    return outcome


def _steps_apart(one: Optimizer, other: Optimizer) -> bool:
    """A wrapper, such as Lookahead, steps after the same backward as the optimizer inside it."""
    return set(one.follows).isdisjoint(other.follows)
