"""The one limit on the work of an entry point. It counts steps, not seconds, so results are the same on any machine."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.tape.guards import Guards, OutOfBudget

STEPS = 120_000
_GUARD_WORK_PER_STEP = 4
_REVIEW_STEPS = 200


class Budget:
    """Statements, calls, ops, the work of the guards and the rules' searches all draw on it."""

    def __init__(self, guards: Guards, size: int = STEPS) -> None:
        self.size = size
        self.granted_at = self.limit = 0
        self.on_review: Callable[[], None] | None = None
        self.guards = guards
        self._steps = self._next_review = 0
        self.grant(size)

    @property
    def spent(self) -> int:
        return self._steps + self.guards.work // _GUARD_WORK_PER_STEP

    def grant(self, steps: int) -> None:
        """Allow so many steps from now."""
        self.granted_at = self.spent
        self.limit = self.granted_at + steps
        self._review()

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > self._next_review:
            self._review()

    def _review(self) -> None:
        left = self.limit - self.spent
        if left < 0:
            raise OutOfBudget
        self._next_review = self._steps + min(left, _REVIEW_STEPS)
        self.guards.allow(left * _GUARD_WORK_PER_STEP)
        if self.on_review is not None:
            self.on_review()
