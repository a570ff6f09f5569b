"""Findings for weights that move, but not as they should: a dead term, a step out of order, or graphs that are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from inplace_lint.findings import Finding
from inplace_lint.rules import messages
from inplace_lint.trace import causes, clues, wording
from inplace_lint.trace.causes import Names, Place
from inplace_lint.trace.flow import Cut, Flow, Term
from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.updates import FEWEST_STEPS, Pass, Updates
from inplace_lint.trace.weights import Weight

_GRAPHS_THAT_SHOW_A_LEAK = 8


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
            messages.piled_up(f"the gradients of {names.quoted(weights)}"),
            f"{updates.gradients[weights[0]].piled_steps} steps used gradients that an earlier step had used",
            ("backward", "each backward adds to the old gradients", weights[0].arrived.stack),
            ("defined", "the optimizer is made here", optimizer.made.stack if optimizer.made else None),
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
    if len(updates.live_graphs) >= _GRAPHS_THAT_SHOW_A_LEAK:
        seen = f"the graphs of {len(updates.live_graphs)} backward passes were alive"
        for stack in {each.stack.key: each.stack for each in updates.live_graphs}.values():
            if appending := clues.appending_of_loss(Place(stack, "backward").site):
                words = messages.graphs_kept("this list", in_eval_mode=False)
                yield causes.warning("IPL605", Place(stack, "backward", appending), words, seen)
