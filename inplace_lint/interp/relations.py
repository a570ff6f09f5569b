"""Arithmetic between tests, such as `step > warmup` and `step < warmup // 2`.

Each test is a guard variable of its own, which keeps guards small. Only when a rule judges a guard are its tests read
as bounds on differences. Bounds contradict each other exactly when they form a cycle that gains.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from inplace_lint.interp.values import SymbolicInfo
from inplace_lint.tape.guards import ALWAYS, Guard, Guards

MAX_TESTS = 24
MAX_CYCLE = 4
MAX_CONFLICTS = 200


class _Bound(NamedTuple):
    """Under `guard`, `high - low` is at least `gap`, or above it if `is_strict`. None stands for zero."""

    guard: Guard
    high: SymbolicInfo | None
    low: SymbolicInfo | None
    gap: float
    is_strict: bool = False


class Relations:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._tests: dict[Guard, tuple[SymbolicInfo, float]] = {}
        self._answers: dict[Guard, Guard] = {}

    def note(self, variable: Guard, subject: SymbolicInfo, constant: float) -> None:
        """A variable takes part in comparing an unknown with a number."""
        self._tests[variable] = subject, constant

    def consistent(self, guard: Guard) -> Guard:
        """A guard without the paths on which its tests contradict each other."""
        if guard not in self._answers:
            guards = self._guards
            result = guard
            variables = sorted(guards.variables(guard) & self._tests.keys())
            tests = _related(list(dict.fromkeys(self._tests[variable] for variable in variables)))
            bounds = [bound for test in tests[-MAX_TESTS:] for bound in self._bounds(*test)]
            for conflict in islice(self._conflicts(bounds), MAX_CONFLICTS):
                result = guards.without(result, conflict)
            self._answers[guard] = result
        return self._answers[guard]

    def _bounds(self, subject: SymbolicInfo, constant: float) -> Iterator[_Bound]:
        guards, (left, right) = self._guards, _sides(subject)
        is_whole = isinstance(constant, int) and (left.is_whole or (right is not None and right.is_whole))
        equal, above = subject.answers.get(("==", constant), 0), subject.answers.get((">", constant))
        yield _Bound(equal, left, right, constant)
        yield _Bound(equal, right, left, -constant)
        if above is not None:
            yield _Bound(guards.without(above, equal), left, right, constant + is_whole, not is_whole)
            yield _Bound(guards.negate(guards.either(above, equal)), right, left, is_whole - constant, not is_whole)

    def _conflicts(self, bounds: list[_Bound]) -> Iterator[Guard]:
        quantities = dict.fromkeys(bound.high for bound in bounds)
        leaving: dict[SymbolicInfo | None, list[_Bound]] = defaultdict(list)
        for bound in (*bounds, *(fact for it in quantities if it is not None for fact in _facts(it))):
            leaving[bound.high].append(bound)

        def extend(chain: _Bound, closed: list[SymbolicInfo | None], length: int) -> Iterator[Guard]:
            if chain.low is chain.high and length:
                if chain.gap > 0 or (chain.gap == 0 and chain.is_strict):
                    yield chain.guard
            elif length < MAX_CYCLE and chain.low not in closed:
                for step in leaving.get(chain.low, ()):
                    if guard := self._guards.both(chain.guard, step.guard):
                        longer = _Bound(
                            guard, chain.high, step.low, chain.gap + step.gap, chain.is_strict or step.is_strict
                        )
                        yield from extend(longer, [*closed, chain.low], length + 1)

        starts = list(leaving)
        for place, start in enumerate(starts):
            yield from extend(_Bound(ALWAYS, start, start, 0), starts[:place], 0)


def _sides(subject: SymbolicInfo) -> tuple[SymbolicInfo, SymbolicInfo | None]:
    match subject.made_from:
        case (SymbolicInfo() as left, "-", SymbolicInfo() as right):
            return left, right
    return subject, None


def _facts(quantity: SymbolicInfo) -> Iterator[_Bound]:
    """What holds on every path. A quantity that is scaled, as in `epochs // 2`, is taken not to be negative."""
    if quantity.at_least is not None:
        yield _Bound(ALWAYS, quantity, None, quantity.at_least)
    match quantity.made_from:
        case (SymbolicInfo() as whole, "*", float(factor)):
            yield _Bound(ALWAYS, *((whole, quantity) if factor <= 1 else (quantity, whole)), 0)
            siblings = (it for it in whole.derived.values() if it.made_from and it.made_from[1] == "*")
            for other in siblings:
                if other.made_from and isinstance(own := other.made_from[2], float) and own < factor:
                    yield _Bound(ALWAYS, quantity, other, 0)
        case (_, "%", int(modulus)):
            yield _Bound(ALWAYS, quantity, None, 0)
            yield _Bound(ALWAYS, None, quantity, 1 - modulus)


def _related(tests: list[tuple[SymbolicInfo, float]]) -> list[tuple[SymbolicInfo, float]]:
    """Equalities with constants exclude each other already, so a subject needs an ordering or a bound."""
    ordered = {subject for subject, constant in tests if (">", constant) in subject.answers or _sides(subject)[1]}
    ordered.update(subject for subject, _ in tests if subject.at_least is not None)
    ordered.update(side for subject in list(ordered) for side in _sides(subject) if side)
    return [test for test in tests if test[0] in ordered]
