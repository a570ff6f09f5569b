"""Guards: the conditions under which an event happens or a value holds.

A guard is a reduced ordered binary decision diagram, named by an integer. Equal conditions get equal integers,
so "can these events happen together?" is a conjunction and a comparison with `NEVER`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

Guard: TypeAlias = int
NEVER: Guard = 0
ALWAYS: Guard = 1

MAX_DIAGRAM_NODES = 400_000


class OutOfBudget(Exception):
    """An entry point has used all the work that it was given."""


class Guards:
    """The diagrams of one entry point. Newer variables sit nearer the root, so entering a branch is cheap."""

    def __init__(self) -> None:
        self._nodes: list[tuple[int, Guard, Guard]] = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._interned: dict[tuple[int, Guard, Guard], Guard] = {}
        self._conjunctions: dict[tuple[Guard, Guard], Guard] = {}
        self._negations: dict[Guard, Guard] = {NEVER: ALWAYS, ALWAYS: NEVER}
        self._variables: list[Guard] = []
        self.limit = MAX_DIAGRAM_NODES

    def fresh(self) -> Guard:
        """A new condition, independent of all others."""
        variable = self._node(len(self._variables), NEVER, ALWAYS)
        self._variables.append(variable)
        return variable

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a == b:
            return a
        known = self._conjunctions.get((a, b))
        if known is None:
            if len(self._conjunctions) > self.limit:
                raise OutOfBudget
            a_level, a_low, a_high = self._nodes[a]
            b_level, b_low, b_high = self._nodes[b]
            if a_level == b_level:
                known = self._node(a_level, self.both(a_low, b_low), self.both(a_high, b_high))
            elif a_level > b_level:
                known = self._node(a_level, self.both(a_low, b), self.both(a_high, b))
            else:
                known = self._node(b_level, self.both(a, b_low), self.both(a, b_high))
            self._conjunctions[a, b] = known
        return known

    def negate(self, guard: Guard) -> Guard:
        known = self._negations.get(guard)
        if known is None:
            level, low, high = self._nodes[guard]
            known = self._negations[guard] = self._node(level, self.negate(low), self.negate(high))
            self._negations[known] = guard
        return known

    def either(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return ALWAYS if a else b
        return a if a == b else self.negate(self.both(self.negate(a), self.negate(b)))

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, self.negate(b)) if b else a

    def implies(self, a: Guard, b: Guard) -> bool:
        return b in (ALWAYS, a) or not self.without(a, b)

    def all_of(self, *guards: Guard) -> Guard:
        result = ALWAYS
        for guard in guards:
            result = self.both(result, guard)
        return result

    def variables(self, guard: Guard) -> set[Guard]:
        """The variables that a guard depends on."""
        seen: set[Guard] = set()
        pending = [guard]
        while pending:
            current = pending.pop()
            if current > ALWAYS and current not in seen:
                seen.add(current)
                pending += self._nodes[current][1:]
        return {self._variables[self._nodes[node][0]] for node in seen}

    def assuming(self, guard: Guard, value_of: Callable[[Guard], bool | None]) -> Guard:
        """The guard with each variable replaced by its value, where `value_of` gives one."""
        done = {NEVER: NEVER, ALWAYS: ALWAYS}

        def visit(current: Guard) -> Guard:
            if current not in done:
                level, low, high = self._nodes[current]
                value = value_of(self._variables[level])
                if value is None:
                    done[current] = self._node(level, visit(low), visit(high))
                else:
                    done[current] = visit(high if value else low)
            return done[current]

        return visit(guard)

    def _node(self, level: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        key = (level, low, high)
        node = self._interned.get(key)
        if node is None:
            node = self._interned[key] = len(self._nodes)
            self._nodes.append(key)
        return node
