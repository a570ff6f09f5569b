"""Small questions about a tape that rules and remedies share."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import wraps
from typing import TypeVar, cast

from inplace_lint.ops.arithmetic import plain_name
from inplace_lint.tape.events import Backward, History, Input, Op, Tape
from inplace_lint.tape.training import Action

K = TypeVar("K")
V = TypeVar("V")
Question = TypeVar("Question", bound=Callable[..., object])

_RANDOM = re.compile("^rand|dropout|normal$|uniform|bernoulli|multinomial|poisson|gumbel|rrelu")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return dict(found)


def remembered(question: Question) -> Question:
    """Answer once, however many findings ask. The first argument is a tape or its index, which keeps the `answers`."""

    @wraps(question)
    def answer(tape: Tape, *arguments: object) -> object:
        key = (question, arguments)
        if key not in tape.answers:
            tape.answers[key] = question(tape, *arguments)
        return tape.answers[key]

    return cast(Question, answer)


def upstream(edges: Iterable[Input], passes: Callable[[Input], object] = bool) -> Iterator[Input]:
    """Some edges, and those that a gradient goes on to from each that `passes`."""
    pending = list(edges)
    seen: set[Op] = set()
    while pending:
        edge = pending.pop()
        if passes(edge):
            yield edge
            if edge.source is not None and edge.source not in seen:
                seen.add(edge.source)
                pending += (each for each in edge.source.inputs if each.flows)


def leaves(edges: Iterable[Input], cut: Collection[Input] = ()) -> set[History]:
    """The leaves that get a gradient through some edges, if those in `cut` carry none."""
    flowing = upstream(edges, lambda edge: edge.flows and edge not in cut)
    return {edge.tensor.history for edge in flowing if edge.source is None}


def given_by(backward: Backward, cut: Collection[Input] = ()) -> set[History]:
    """What a backward computes gradients for."""
    return leaves(backward.roots, cut) if backward.targets is None else {it.tensor.history for it in backward.targets}


def weights_of(action: Action) -> set[History]:
    return {weight.history for _, weight in action.weights or ()}


def is_random(op: Op) -> bool:
    return _RANDOM.search(plain_name(op.name)) is not None
