"""Counts the work of an entry point in steps, not seconds, so results are the same on any machine."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.tape.guards import Guards, OutOfBudget

_GUARD_WORK_PER_STEP = 4
_STEPS_BETWEEN_REVIEWS = 64


class Budget:
    """Statements, calls, ops, the work of the guards and the rules' searches all draw on it.

    `size` is what a run is meant to take. Past `limit`, spending raises `OutOfBudget`.
    """

    def __init__(self, guards: Guards, size: int) -> None:
        self.size = size
        self.limit = size
        self.on_review: Callable[[], None] | None = None
        self._guards = guards
        self._steps = 0
        self._next_review = 0
        guards.on_pause = self._review

    @property
    def spent(self) -> int:
        return self._steps + self._guards.work // _GUARD_WORK_PER_STEP

    def allow(self, steps: int) -> None:
        """Allow so many steps from now."""
        self.limit = self.spent + steps

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > self._next_review:
            self._review()

    def _review(self) -> None:
        self._next_review = self._steps + _STEPS_BETWEEN_REVIEWS
        if self.on_review is not None:
            self.on_review()
        if self.spent > self.limit:
            raise OutOfBudget
