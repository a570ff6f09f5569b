"""Findings for weights that move, but not as they should: a dead term, a step out of order, or graphs that are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from inplace_lint.findings import Finding
from inplace_lint.rules import messages
from inplace_lint.trace import causes, wording
from inplace_lint.trace.causes import Names, Place
from inplace_lint.trace.flow import Cut, Flow, Term
from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.updates import FEWEST_STEPS, Pass, Updates
from inplace_lint.trace.weights import Weight


def findings(flow: Flow, updates: Updates, names: Names) -> Iterator[Finding]:
    by_site = defaultdict(list)
    for backward in updates.passes:
        by_site[backward.stack.key].append(backward)
    for passes in by_site.values():
        used = [backward for backward in passes if backward.stepped]
        if len(used) >= FEWEST_STEPS:
            yield from _dead_terms(used, flow, names)
            yield from _not_accumulated(passes, used, names)
    yield from _piled_up(updates, names)
    yield from _piled_up_by_hand(updates, names)
    yield from _left_over(flow, updates, names)
    yield from _clipped(updates, names)
    yield from _kept_graphs(flow, updates)


def _dead_terms(passes: list[Pass], flow: Flow, names: Names) -> Iterator[Finding]:
    """A term is dead if it reaches none of the weights that its backward updates, though it is made from them."""
    dead: dict[Cut, dict[Pass, Term]] = defaultdict(dict)
    for backward in passes:
        for term in backward.loss.terms:
            cuts = [] if term.weights & backward.stepped else flow.cuts_among(term.cuts)
            cut = next((cut for cut in cuts if cut.weights & backward.stepped), None)
            if cut and float(term.value) != 0:  # a loss is often a constant 0 for a batch with nothing to find
                dead[cut][backward] = term
    for cut, terms in dead.items():
        if 2 * len(terms) >= len(passes) and not causes.is_meant(cut):
            backward, term = next(iter(terms.items()))
            weights = f"the weights of {names.quoted(cut.weights & backward.stepped)}"
            yield causes.warning(
                "IPL602",
                causes.place_of(cut),
                causes.cut_words(cut, "a term of the loss", weights, "so it trains nothing"),
                f"in {len(terms)} of {len(passes)} backward passes, the term reached no weight that was updated",
                ("read", "the term is added here", term.stack),
                ("backward", "and this trains on the other terms alone", backward.stack),
            )


def _not_accumulated(passes: list[Pass], used: list[Pass], names: Names) -> Iterator[Finding]:
    """A program may drop a bad batch now and then. Here the backward before each used one is dropped."""
    before = [passes[index - 1] for index, backward in enumerate(passes) if index and backward.stepped]
    if all(each.cleared and not each.stepped and not each.is_read for each in before) and before[0].cleared:
        words = messages.not_accumulated(f"the gradients of {names.quoted(used[0].stepped)}")
        yield causes.warning(
            "IPL604",
            Place(before[0].cleared, "zero_grad"),
            wording.of_clearing(words, before[0].cleared),
            f"the steps used {len(used)} of {len(passes)} backward passes",
            ("backward", "the gradients are computed here", before[0].stack),
        )


def _piled_up(updates: Updates, names: Names) -> Iterator[Finding]:
    piles = defaultdict(list)
    for weight, gradient in updates.gradients.items():
        optimizer = weight.optimizer
        if optimizer and gradient.piled_steps >= max(FEWEST_STEPS - 1, optimizer.steps / 2):
            piles[optimizer].append(weight)
    for optimizer, weights in piles.items():
        assert optimizer.stepped_at and weights[0].arrived
        yield causes.warning(
            "IPL604",
            Place(optimizer.stepped_at, "step"),
            wording.piled_up(names.quoted(weights), optimizer.kind),
            f"{updates.gradients[weights[0]].piled_steps} steps used gradients that an earlier step had used",
            ("backward", "each backward adds to the old gradients", weights[0].arrived.stack),
            ("defined", "the optimizer is made here", optimizer.made.stack if optimizer.made else None),
        )


def _piled_up_by_hand(updates: Updates, names: Names) -> Iterator[Finding]:
    enough = max(FEWEST_STEPS - 1, updates.steps_by_hand / 2)
    piled = {weight: each for weight, each in updates.gradients.items() if each.piled_steps >= enough}
    weights = [weight for weight in piled if weight.optimizer is None]
    if weights and (read := piled[weights[0]].read) and (arrived := weights[0].arrived):
        yield causes.warning(
            "IPL604",
            Place(arrived.stack, "backward"),
            wording.piled_up_by_hand(names.quoted(weights)),
            f"{piled[weights[0]].piled_steps} backward passes added to gradients that an update had used",
            ("read", "the gradients are used here", read),
        )


def _left_over(flow: Flow, updates: Updates, names: Names) -> Iterator[Finding]:
    """Two losses may rightly add up in a shared layer. A critic's own loss has the generator's output detached."""
    leaks = defaultdict(list)
    for weight, gradient in updates.gradients.items():
        others = [
            other
            for other, own in gradient.leftovers
            if any(cut.weights & other.stepped & ~own.reached for cut in flow.cuts_among(own.loss.cuts))
        ]
        if weight.optimizer and len(others) >= FEWEST_STEPS:
            leaks[weight.optimizer, others[0]].append(weight)
    for (optimizer, other), weights in leaks.items():
        assert optimizer.stepped_at
        yield causes.warning(
            "IPL604",
            Place(optimizer.stepped_at, "step"),
            wording.left_over(names.quoted(weights), names.quoted(other.stepped & ~optimizer.bits)),
            "nothing cleared them between the two backward passes",
            ("backward", "this backward leaves them", other.stack),
        )


def _clipped(updates: Updates, names: Names) -> Iterator[Finding]:
    clips: dict[object, tuple[Stack, bool, list[Weight]]] = {}
    for weight, gradient in updates.gradients.items():
        stack = gradient.clipped_scaled if gradient.is_clipped_in_time else gradient.clipped_late
        if stack and weight.steps_with_gradient >= FEWEST_STEPS:
            clips.setdefault(Place(stack).location, (stack, gradient.is_clipped_in_time, []))[2].append(weight)
    for stack, is_scaled, weights in clips.values():
        gradients = f"the gradients of {names.quoted(weights)}"
        if is_scaled:
            words = messages.clipped_while_scaled(gradients)
            seen = "the GradScaler unscaled them only after the clip"
        else:
            words = messages.clipped_in_vain(gradients, "when no step is left to use them", "clipped here")
            seen = "no clip came between a backward and its step"
        step = weights[0].optimizer.stepped_at if weights[0].optimizer else None
        yield causes.warning("IPL604", Place(stack), words, seen, ("read", "the step uses the gradients here", step))


def _kept_graphs(flow: Flow, updates: Updates) -> Iterator[Finding]:
    for total in flow.totals.values():
        if total.passes >= FEWEST_STEPS and not total.bit & flow.in_losses and updates.passes:
            words = messages.graphs_kept("this total", in_eval_mode=total.in_eval_mode)
            seen = f"it held the graphs of {total.passes} passes"
            yield causes.warning("IPL605", Place(total.stack, total.op), words, seen)
