"""Guards: the conditions under which an event happens or a value holds.

A guard is a reduced ordered binary decision diagram, named by an integer. Equal conditions get equal integers,
so "can these events happen together?" is a conjunction and a comparison with `NEVER`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

Guard: TypeAlias = int
NEVER: Guard = 0
ALWAYS: Guard = 1

MAX_CONDITION_NODES = 12
_BRANCH_LEVELS = 2**24
_GUARD_BITS = 24


class OutOfBudget(Exception):
    """An entry point has used all the work that it was given."""


class Guards:
    """The diagrams of one entry point. Newer variables sit nearer the root, so entering a branch is cheap.

    A guard's lowest bit negates it, and the rest number its node. Each node is listed under both of its guards.
    """

    def __init__(self) -> None:
        self._nodes: list[tuple[int, Guard, Guard]] = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._tree_sizes = [0]  # a cheap upper bound on each node's diagram
        self._interned: dict[int, Guard] = {}
        self._conjunctions: dict[int, Guard] = {}  # one integer is a faster key than a tuple
        self._variables: dict[int, Guard] = {}
        self._supports: dict[Guard, set[Guard]] = {}
        self._summaries: dict[Guard, Guard] = {}
        self._forgotten: dict[Guard, Guard] = {}
        self._restrictions: dict[tuple[Guard, Guard], Guard] = {}
        self._visits = 0
        self._conjunction_limit = self._node_limit = 2**_GUARD_BITS // 4

    def allow(self, work: int) -> None:
        """Raise `OutOfBudget` after about so much more work, however much of it one operation wants."""
        self._conjunction_limit, self._node_limit = len(self._conjunctions) + work, len(self._interned) + work

    def fresh(self, *, is_branch: bool = True) -> Guard:
        """A new condition, independent of all others.

        Branches choose between values whose own conditions are made later. With those nearer the root, a choice
        would need a node for each combination of them.
        """
        level = len(self._variables) + is_branch * _BRANCH_LEVELS
        variable = self._variables[level] = self._node(level, NEVER, ALWAYS)
        return variable

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a >> 1 == b >> 1:
            return a if a == b else NEVER
        conjunctions, key = self._conjunctions, a << _GUARD_BITS | b
        known = conjunctions.get(key)
        if known is None:
            if len(conjunctions) > self._conjunction_limit:
                raise OutOfBudget
            level, a_low, a_high = self._nodes[a]
            b_level, b_low, b_high = self._nodes[b]
            if level > b_level:
                b_low = b_high = b
            elif level < b_level:
                level, a_low, a_high = b_level, a, a
            low = a_low and b_low and self.both(a_low, b_low)
            high = a_high and b_high and self.both(a_high, b_high)
            known = conjunctions[key] = low if low == high else self._node(level, low, high)
        return known

    def negate(self, guard: Guard) -> Guard:
        return guard ^ 1

    def either(self, a: Guard, b: Guard) -> Guard:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, b ^ 1)

    def implies(self, a: Guard, b: Guard) -> bool:
        return not self.both(a, b ^ 1)

    def all_of(self, *guards: Guard) -> Guard:
        result = ALWAYS
        for guard in guards:
            result = self.both(result, guard)
        return result

    def any_of(self, guards: Iterable[Guard]) -> Guard:
        return self.all_of(*(guard ^ 1 for guard in guards)) ^ 1

    def given(self, guard: Guard, known: Guard) -> Guard:
        """A guard that agrees with `guard` wherever `known` holds, and is usually smaller."""
        if guard <= ALWAYS or known <= ALWAYS:
            return guard
        if guard >> 1 == known >> 1:
            return int(guard == known)
        result = self._restrictions.get((guard, known))
        if result is None:
            level, low, high = self._nodes[guard]
            known_level, known_low, known_high = self._nodes[known]
            if known_level > level:
                result = self.given(guard, self.either(known_low, known_high))
            elif known_level < level:
                result = self._node(level, self.given(low, known), self.given(high, known))
            elif not known_low:
                result = self.given(high, known_high)
            elif not known_high:
                result = self.given(low, known_low)
            else:
                result = self._node(level, self.given(low, known_low), self.given(high, known_high))
            self._restrictions[guard, known] = result
        return result

    def is_larger(self, guard: Guard, nodes: int) -> bool:
        return self._tree_sizes[guard >> 1] > nodes and len(self._below(guard, nodes)) > nodes

    def simplified(self, guard: Guard, known: Guard) -> Guard:
        """A small substitute for a guard, on the paths `known`.

        A large one becomes a new variable. It forgets the branches that it implies, but not the other conditions.
        """
        guard = self.given(guard, known)
        positive = guard & ~1
        if positive not in self._summaries:
            self._summaries[positive] = self._summary(positive)
        return self._summaries[positive] ^ (guard & 1)

    def _summary(self, guard: Guard) -> Guard:
        if not self.is_larger(guard, MAX_CONDITION_NODES):
            return guard
        is_affordable = not self.is_larger(guard, 8 * MAX_CONDITION_NODES)
        return guard if is_affordable and max(self._below_branches(guard)) > ALWAYS else self.forgetting_branches(guard)

    def forgetting_branches(self, guard: Guard) -> Guard:
        """A guard in which one new variable stands for all the branches that this one depends on."""
        if guard not in self._forgotten:
            outcomes = self._below_branches(guard)
            sometimes = self.both(self.fresh(), self.any_of(outcomes))
            self._forgotten[guard] = self.either(self.all_of(*outcomes), sometimes)
        return self._forgotten[guard]

    def _below_branches(self, guard: Guard) -> set[Guard]:
        below_branches = set()
        seen, pending = set(), [guard]
        while pending:
            current = pending.pop()
            if self._nodes[current][0] < _BRANCH_LEVELS:
                below_branches.add(current)
            elif current not in seen:
                seen.add(current)
                pending += self._nodes[current][1:]
        return below_branches

    @property
    def variable_count(self) -> int:
        return len(self._variables)

    @property
    def work(self) -> int:
        return len(self._conjunctions) + len(self._restrictions) + self._visits // 2

    def variables(self, guard: Guard) -> set[Guard]:
        """The variables that a guard depends on."""
        if guard not in self._supports:
            nodes = self._below(guard, len(self._nodes))
            self._supports[guard] = {self._variables[self._nodes[node][0]] for node in nodes}
        return self._supports[guard]

    def leading_literals(self, guard: Guard) -> list[Guard]:
        """Some variables or negated variables that a guard implies: those that the top of its diagram shows."""
        found = []
        while guard > ALWAYS:
            level, low, high = self._nodes[guard]
            if low and high:
                break
            found.append(self._variables[level] ^ (not high))
            guard = low or high
        return found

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

        result = visit(guard)
        self._visits += len(done)
        return result

    def _below(self, guard: Guard, limit: int) -> set[Guard]:
        seen: set[Guard] = set()
        pending = [guard]
        while pending and len(seen) <= limit:
            current = pending.pop() & ~1
            if current and current not in seen:
                seen.add(current)
                pending += self._nodes[current][1:]
        self._visits += len(seen)
        return seen

    def _node(self, level: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        negated = low & 1
        low, high = low ^ negated, high ^ negated
        key = (level << _GUARD_BITS | low) << _GUARD_BITS | high
        node = self._interned.get(key)
        if node is None:
            if len(self._interned) > self._node_limit:
                raise OutOfBudget
            node = self._interned[key] = len(self._nodes)
            self._nodes += ((level, low, high), (level, low ^ 1, high ^ 1))
            self._tree_sizes.append(1 + self._tree_sizes[low >> 1] + self._tree_sizes[high >> 1])
        return node ^ negated
