"""Guards: the conditions under which an event happens or a value holds.

A guard is a reduced ordered binary decision diagram, named by an integer. Equal conditions get equal integers,
so "can these events happen together?" is a conjunction and a comparison with `NEVER`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

Guard: TypeAlias = int
NEVER: Guard = 0
ALWAYS: Guard = 1

MAX_CONDITION_NODES = 12
_MAX_EXACT_NODES = 5  # of a test; the paths of all that it guards hold these
_MAX_SEARCH_NODES = 3000
_BRANCH_LEVELS = 2**24
_NO_FLOOR = 2 * _BRANCH_LEVELS
_GUARD_BITS = 24
_WORK_BETWEEN_PAUSES = 1024


class OutOfBudget(Exception):
    """An entry point has used all the work that it was given."""


class _StandIn(NamedTuple):
    variables: set[Guard]
    guard: Guard
    original: Guard
    within: Guard


class Guards:
    """The diagrams of one entry point. Newer variables sit nearer the root, so entering a branch is cheap.

    A guard's lowest bit negates it, and the rest number its node. Each node is listed under both of its guards.
    """

    def __init__(self) -> None:
        # By guard: its level, its guards without and with that variable, and the lowest level in its diagram.
        self._nodes = [(-1, NEVER, NEVER, _NO_FLOOR), (-1, ALWAYS, ALWAYS, _NO_FLOOR)]
        self._tree_sizes = [0]  # a cheap upper bound on each node's diagram
        self._interned: dict[int, Guard] = {}
        self._conjunctions: dict[int, Guard] = {}  # one integer is a faster key than a tuple
        self._meeting: set[int] = set()  # pairs that can hold together, and whose conjunction was not built
        self._variables: dict[int, Guard] = {}
        self._supports: dict[Guard, set[Guard]] = {}
        self._summaries: dict[Guard, Guard] = {}
        self._forgotten: dict[Guard, Guard] = {}
        self._restrictions: dict[tuple[Guard, Guard], Guard] = {}
        self._is_larger: dict[int, bool] = {}
        self._visits = 0
        self._stand_ins: list[_StandIn] = []
        self.on_pause: Callable[[], None] | None = None  # may raise, since one operation can want any amount of work

    def release(self) -> None:
        """Free the tables, which the collector would take for a few small objects. No guard may be used afterwards."""
        for table in (self._nodes, self._interned, self._conjunctions, self._meeting):
            table.clear()
        for answers in (self._restrictions, self._supports, self._stand_ins):
            answers.clear()
        self.on_pause = None

    def fresh(self, *, is_branch: bool = True) -> Guard:
        """A new condition, independent of all others.

        Branches choose between values whose own conditions are made later. With those nearer the root, a choice
        would need a node for each combination of them.
        """
        level = len(self._variables) + (_BRANCH_LEVELS if is_branch else 0)
        variable = self._variables[level] = self._node(level, NEVER, ALWAYS)
        return variable

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return b if a else NEVER
        if a >> 1 == b >> 1:
            return a if a == b else NEVER
        conjunctions = self._conjunctions
        key = a << _GUARD_BITS | b
        known = conjunctions.get(key)
        if known is None:
            level, a_low, a_high, _ = self._nodes[a]
            b_level, b_low, b_high, _ = self._nodes[b]
            known = a
            if level > b_level:
                b_low = b_high = b
            elif level < b_level:
                level, a_low, a_high, b_low, b_high, known = b_level, b_low, b_high, a, a, b
            low = self.both(a_low, b_low) if a_low > ALWAYS and b_low > ALWAYS else a_low * b_low  # 0 and 1 multiply
            high = self.both(a_high, b_high) if a_high > ALWAYS and b_high > ALWAYS else a_high * b_high
            if low != a_low or high != a_high:
                known = low if low == high else self._node(level, low, high)
            conjunctions[key] = known
            if not len(conjunctions) % _WORK_BETWEEN_PAUSES:
                self._pause()
        return known

    def meet(self, a: Guard, b: Guard) -> bool:
        """Whether two guards can hold together. One way is enough, so this is far cheaper than `both`."""
        if a > b:
            a, b = b, a
        if a <= ALWAYS:
            return a == ALWAYS
        if a >> 1 == b >> 1:
            return a == b
        level, a_low, a_high, a_floor = self._nodes[a]
        b_level, b_low, b_high, b_floor = self._nodes[b]
        if level > b_level:
            if a_floor > b_level:
                return True
            b_low = b_high = b
        elif level < b_level:
            if b_floor > level:
                return True
            a_low = a_high = a
        key = a << _GUARD_BITS | b
        if key in self._meeting:
            return True
        if (known := self._conjunctions.get(key)) is not None:
            return known != NEVER
        if (a_low and b_low and self.meet(a_low, b_low)) or (a_high and b_high and self.meet(a_high, b_high)):
            self._meeting.add(key)
            return True
        self._conjunctions[key] = NEVER
        if not len(self._conjunctions) % _WORK_BETWEEN_PAUSES:
            self._pause()
        return False

    def _pause(self) -> None:
        if self.on_pause is not None:
            self.on_pause()

    def negate(self, guard: Guard) -> Guard:
        return guard ^ 1

    def either(self, a: Guard, b: Guard) -> Guard:
        return self.both(a ^ 1, b ^ 1) ^ 1 if a and b else a or b

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, b ^ 1)

    def implies(self, a: Guard, b: Guard) -> bool:
        return b == ALWAYS or a == b or not self.meet(a, b ^ 1)

    def all_of(self, *guards: Guard) -> Guard:
        result = ALWAYS
        for guard in guards:
            result = self.both(result, guard)
        return result

    def any_of(self, guards: Iterable[Guard]) -> Guard:
        none = ALWAYS
        for guard in guards:
            none = self.both(none, guard ^ 1)
        return none ^ 1

    def given(self, guard: Guard, known: Guard) -> Guard:
        """A guard that agrees with `guard` wherever `known` holds, and is usually smaller."""
        if guard <= ALWAYS or known <= ALWAYS:
            return guard
        if guard >> 1 == known >> 1:
            return int(guard == known)
        result = self._restrictions.get((guard, known))
        if result is None:
            level, low, high, floor = self._nodes[guard]
            known_level, known_low, known_high, known_floor = self._nodes[known]
            if floor > known_level or known_floor > level:
                return guard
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
        if self._tree_sizes[guard >> 1] <= nodes:
            return False
        key = nodes << _GUARD_BITS | guard >> 1
        if key not in self._is_larger:
            self._is_larger[key] = len(self._below(guard, nodes)) > nodes
        return self._is_larger[key]

    def abridged(self, guard: Guard, nodes: int) -> Guard:
        """A guard, or a stand-in for it if it is large."""
        if not self.is_larger(guard, nodes):
            return guard
        if guard not in self._forgotten:
            self.note_stand_in(self.forgetting_branches(guard), guard)
        return self._forgotten[guard]

    def note_stand_in(self, stand_in: Guard, original: Guard, within: Guard = ALWAYS) -> None:
        """On the paths `within`, a guard with new variables is to hold only where a larger one does."""
        new = {variable for variable in self.variables(stand_in) if variable > max(original, within)}
        self._stand_ins.append(_StandIn(new, stand_in, original, within))

    def spelled_out(self, guard: Guard, nodes: int) -> Guard:
        """A guard with the conditions behind the stand-ins that it mentions, for as long as it stays small."""
        for stand_in in reversed(self._stand_ins):
            if not stand_in.variables.isdisjoint(self.variables(guard)):
                if self.is_larger(guard, nodes):
                    break
                guard = self.without(guard, self._broken(stand_in))
        return guard

    def holds_behind_stand_ins(self, guard: Guard) -> bool | None:
        """Whether a guard can hold with the conditions behind its stand-ins, or None if that is too hard to tell."""
        variables = set(self.variables(guard))
        conditions = []
        for stand_in in reversed(self._stand_ins):
            if not stand_in.variables.isdisjoint(variables):
                conditions.append(self.negate(self._broken(stand_in)))
                variables |= self.variables(conditions[-1])
        path = self.path_where(guard, conditions)
        return None if path is None else bool(path)

    def excludes(self, guard: Guard, other: Guard) -> bool:
        """Whether two guards never hold together, as far as the budget lets one look behind their stand-ins."""
        if not self.meet(guard, other):
            return True
        try:
            return self.holds_behind_stand_ins(self.both(guard, other)) is False
        except OutOfBudget:
            return False

    def path_where(self, guard: Guard, conditions: list[Guard]) -> Guard | None:
        """Values for a guard's variables with which some conditions can hold too. None if that is too hard to tell.

        A condition joins the guard only once a path has failed on it.
        """
        wanted = self.variables(guard)
        conditions = conditions[:]
        while guard and not self.is_larger(guard, _MAX_SEARCH_NODES):
            chosen: dict[int, bool] = {}
            failed = next((it for it in (guard, *conditions) if not self._choose(it, chosen)), None)
            if failed is None:
                levels = sorted(chosen.keys() & (self._nodes[variable][0] for variable in wanted))
                return self.all_of(*(self._variables[level] ^ (not chosen[level]) for level in levels))
            conditions.remove(failed)
            guard = self.both(guard, failed)
        return None if guard else NEVER

    def _broken(self, stand_in: _StandIn) -> Guard:
        return self.all_of(stand_in.within, self.negate(stand_in.original), stand_in.guard)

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
        if not self.is_larger(guard, _MAX_EXACT_NODES):
            return guard
        if not self.is_larger(guard, 8 * MAX_CONDITION_NODES) and max(self._below_branches(guard)) > ALWAYS:
            return guard
        summary = self.forgetting_branches(guard)
        if not self.is_larger(guard, MAX_CONDITION_NODES):  # the rules can afford to look behind it
            self.note_stand_in(summary, guard)
            self.note_stand_in(self.negate(summary), self.negate(guard))
        return summary

    def forgetting_branches(self, guard: Guard) -> Guard:
        """A guard in which one new variable stands for all the branches that this one depends on."""
        if guard not in self._forgotten:
            outcomes = self._below_branches(guard)
            sometimes = self.both(self.fresh(), self.any_of(outcomes))
            self._forgotten[guard] = self.either(self.all_of(*outcomes), sometimes)
        return self._forgotten[guard]

    def _below_branches(self, guard: Guard) -> set[Guard]:
        below_branches = set()
        seen = set()
        pending = [guard]
        while pending:
            current = pending.pop()
            level, low, high, _ = self._nodes[current]
            if level < _BRANCH_LEVELS:
                below_branches.add(current)
            elif current not in seen:
                seen.add(current)
                pending += (low, high)
        return below_branches

    @property
    def variable_count(self) -> int:
        return len(self._variables)

    @property
    def work(self) -> int:
        return len(self._conjunctions) + len(self._restrictions) + (len(self._meeting) + self._visits) // 2

    def variables(self, guard: Guard) -> set[Guard]:
        """The variables that a guard depends on."""
        if guard not in self._supports:
            nodes = self._below(guard, len(self._nodes))
            self._supports[guard] = {self._variables[self._nodes[node][0]] for node in nodes}
        return self._supports[guard]

    def _choose(self, guard: Guard, chosen: dict[int, bool]) -> bool:
        """Add values of variables to those `chosen`, so that a guard holds, if that is possible. No node is made."""
        failed: set[Guard] = {NEVER}

        def search(current: Guard) -> bool:
            if current == ALWAYS or current in failed:
                return current == ALWAYS
            level, low, high, _ = self._nodes[current]
            value = chosen.get(level)
            for option in (False, True) if value is None else (value,):
                if search(high if option else low):
                    chosen[level] = option
                    return True
            failed.add(current)
            return False

        is_possible = search(guard)
        self._visits += len(failed)
        return is_possible

    def leading_literals(self, guard: Guard) -> list[Guard]:
        """Some variables or negated variables that a guard implies: those that the top of its diagram shows."""
        found = []
        while guard > ALWAYS:
            level, low, high, _ = self._nodes[guard]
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
                level, low, high, _ = self._nodes[current]
                value = value_of(self._variables[level])
                if value is None:
                    done[current] = self._node(level, visit(low), visit(high))
                else:
                    done[current] = visit(high if value else low)
            return done[current]

        result = visit(guard)
        self._visits += len(done)
        return result

    def _below(self, guard: Guard, limit: int) -> list[Guard]:
        """The nodes of a diagram, or some more than `limit` of them."""
        nodes = self._nodes
        found = [guard & ~1] if guard > ALWAYS else []
        seen = {NEVER, *found}
        for current in found:
            if len(found) > limit:
                break
            _, low, high, _ = nodes[current]
            if low not in seen:  # only `high` is ever negated
                seen.add(low)
                found.append(low)
            if (high := high & ~1) not in seen:
                seen.add(high)
                found.append(high)
        self._visits += len(found)
        return found

    def _node(self, level: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        if negated := low & 1:
            low, high = low ^ 1, high ^ 1
        key = (level << _GUARD_BITS | low) << _GUARD_BITS | high
        node = self._interned.get(key)
        if node is None:
            nodes = self._nodes
            sizes = self._tree_sizes
            node = self._interned[key] = len(nodes)
            floor, high_floor = nodes[low][3], nodes[high][3]
            if high_floor < floor:
                floor = high_floor
            if level < floor:
                floor = level
            nodes.append((level, low, high, floor))
            nodes.append((level, low ^ 1, high ^ 1, floor))
            sizes.append(1 + sizes[low >> 1] + sizes[high >> 1])
        return node ^ negated
