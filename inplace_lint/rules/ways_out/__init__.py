"""The ways out of a backward that meets a changed or freed graph, worked out on the tape.

Most ways to stop the error also change what is trained. A way is offered only if each optimizer's weights keep their
gradients, and the first is the one that keeps the algorithm.
"""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.rules.rule import Way
from inplace_lint.rules.ways_out import cutting, keeping, moving
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.tape.conflicts import Freed

MAX_WAYS = 2  # that a help lists


def for_step(clash: Clash) -> tuple[Way, ...]:
    if clash.loop is not None:
        return _for_loop(clash)
    if cut := cutting.spare(clash, clash.backward):
        return _offered((cut, moving.compute_again(clash)))
    return _offered((moving.step_later(clash), moving.compute_again(clash), moving.swap_updates(clash)))


def for_freed(clash: Clash, freed: Freed) -> tuple[Way, ...]:
    if only := keeping.not_reentrant(freed) or keeping.create_graph(clash, freed) or keeping.once(clash, freed):
        return (only,)
    if clash.loop is not None:
        return _for_loop(clash)
    cut = None if clash.writes else cutting.spare(clash, freed.earlier)
    cut = cut or cutting.spare(clash, clash.backward)
    return _offered((cut, None if cut else keeping.retain_graph(clash, freed), moving.compute_again(clash)))


def _for_loop(clash: Clash) -> tuple[Way, ...]:
    """The value was computed once, and each pass differentiates through it."""
    return _offered([cutting.spare(clash, clash.backward) or cutting.reference(clash) or moving.compute_in_loop(clash)])


def _offered(ways: Iterable[Way | None]) -> tuple[Way, ...]:
    return tuple(filter(None, ways))[:MAX_WAYS]


def help_for(ways: Iterable[Way]) -> str:
    return "; or ".join(f"{way.title}{way.effect}" for way in ways)
