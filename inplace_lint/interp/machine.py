"""The state of one entry point's interpretation, and the handling of guarded values.

The interpreter is a set of plain functions that take a `Machine`, always named `m`. Both sides of an unknown test run,
one after the other, each under a guard: `m.path` says on which paths the running code is. A variable that the sides set
differently holds a `Choice`. `narrow`, `join` and `fork` take choices apart and put them together.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import msgspec

from inplace_lint.interp.changes import EVERYTHING, Changes, Stores, is_alike
from inplace_lint.interp.host import Host
from inplace_lint.interp.relations import Relations
from inplace_lint.interp.shared_state import SharedState
from inplace_lint.interp.values import Args, Class, Function, Scope, SymbolicInfo, Unknown, Value, alternatives
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import (
    Gap,
    GapKind,
    Pass,
    Site,
    Skipped,
    Tape,
)
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice
from inplace_lint.tape.record import Record

MAX_PLAIN_OPTIONS = 8
MAX_NUMBERS = 4
MAX_CHOICE_NODES = 32
_GUARD = itemgetter(0)


def _is_count(value: Value) -> bool:
    return type(value) in (int, float) or (isinstance(value, Unknown) and value.scalar)


@dataclass(slots=True, eq=False)
class LoopExits:
    breaks: Guard = NEVER
    continues: Guard = NEVER


class Frame(Record):
    """One running function or module. `live` covers the paths that have entered it and not yet returned."""

    scope: Scope
    statement: ir.Node
    live: Guard
    function: Function | None = None
    caller: Site | None = None
    receiver: Value = None
    on_yield: Callable[[Value], None] | None = None
    args: Args | None = None
    outer: Frame | None = None  # the caller's
    began: int = 0  # on the tape's clock
    start: Position | None = None  # of a call
    first_effort: int | None = None  # see `leaving`
    returns: list[tuple[Guard, Value]] = msgspec.field(default_factory=list)
    raised: Guard = NEVER
    unmatched: Guard = NEVER  # the paths on which no test of the latest `if`/`elif` chain held
    loop: LoopExits | None = None


class Position(Record):
    """Where a machine is. It returns there after an import, or when a call is left early."""

    frame: Frame
    path: Guard
    node: ir.Node
    loop_pass: Pass | None
    managed_depth: int
    catching: int
    is_importing: bool
    depth: int
    of_host: object = None


class Machine:
    def __init__(self, host: Host, project: Project, tape: Tape, scope: Scope, start: ir.Node, limits: Limits) -> None:
        # What it runs against.
        self.host = host
        self.project = project
        self.limits = limits
        self.home = scope.path  # the file of the entry point
        self.entered: ir.Function | None = None  # its function

        # What it writes.
        self.tape = tape
        self.guards = tape.guards
        self.budget = tape.budget
        self.spend = tape.budget.spend
        self.time = 0  # of the latest event
        self.last_tracked = 0  # the time of the latest event that gradients can see
        self.reached: set[ir.Node] = set()  # the statements that have run
        self.used: set[object] = set()  # the host's objects that have been called
        self.reshaped = 0  # how often the host has built one, or has frozen or thawed a part
        self.last_return: Site | None = None  # of the entry point

        # Where it is: see `Position`.
        self.frame = Frame(scope, start, ALWAYS)
        self.path: Guard = ALWAYS  # the guard of the running code
        self.node: ir.Node = start  # the expression that is being applied
        self.loop_pass: Pass | None = None
        self.managed_depth = 0  # how many constructors and calls of the host's objects are running
        self.catching = 0  # how many `try` bodies with handlers are running
        self.is_importing = False
        self.active: list[ir.Function] = []  # the running functions, outermost first

        # What it knows of the program.
        self.modules: dict[str, Scope] = {scope.path: scope}
        self.classes: list[Class] = []
        self.shared_state = SharedState()
        self.changes = Changes()
        self.externals = SymbolicInfo()  # the answers to tests on what lies outside the project
        self.replaced: dict[str, Value] = {}  # names from outside the project that the program has assigned
        self.relations = Relations(tape.guards)
        tape.consistent = self.relations.consistent
        self.decided: list[Guard] = []  # conditions that the path has answered

        # What its loops go by.
        self.milestones: list[ir.Node] = []  # where the host saw a round of work end: each backward
        self.loops_run: set[object] = set()  # each with the call that it ran in
        self.repeated_steps: Counter[ir.Node] = Counter()  # what each has taken since it last came to anything new
        self.skips_repeats = False
        self.has_skipped_repeats = False
        self.counters: list[tuple[dict[str, Value], str]] = []  # variables that a pass has counted up

        # What it has given up: see `leaving`.
        self.follows_calls = True  # those that the entered function makes
        self.is_hurried = False
        self.left: dict[ir.Function, str] = {}  # each with its gap, if it leaves one

    def release(self) -> None:
        """Break the cycles among a finished run's values, as `Tape.release` does among its events."""
        for cls in self.classes:
            cls.mro = []
            cls.scope = None
        for scope in self.modules.values():
            scope.variables.clear()
        self.used.clear()
        self.changes.repeatable.clear()
        self.budget.on_review = None

    @property
    def novelty(self) -> int:
        """It grows when the run comes to a new statement, or to an object of the host's that it has not used."""
        return len(self.reached) + len(self.used) + self.reshaped

    def position(self) -> Position:
        return Position(
            frame=self.frame,
            path=self.path,
            node=self.node,
            loop_pass=self.loop_pass,
            managed_depth=self.managed_depth,
            catching=self.catching,
            is_importing=self.is_importing,
            depth=len(self.active),
        )

    def return_to(self, position: Position) -> None:
        self.frame = position.frame
        self.path = position.path
        self.node = position.node
        self.loop_pass = position.loop_pass
        self.managed_depth = position.managed_depth
        self.catching = position.catching
        self.is_importing = position.is_importing
        del self.active[position.depth :]

    def reset_for_import(self) -> None:
        self.loop_pass = None
        self.managed_depth = 0
        self.catching = 0
        self.is_importing = True

    def skips_calls(self) -> bool:
        """The wrappers around a function that runs alone are still followed, since they may turn gradients off."""
        return not (self.follows_calls or self.is_importing) and (self.entered is None or self.entered in self.active)

    def note_call(self, path: str, function: ir.Function) -> None:
        """A function of the project is about to run."""

    def note_global_store(self, path: str, name: str, value: Value = None) -> None:
        if not self.is_importing:
            self.shared_state.note(path, name, value, is_from_outside=path != self.frame.scope.path)

    def note_store(self, stores: Stores, name: str, old: Value, new: Value, born: int) -> None:
        """A variable or an attribute is assigned, in a scope or an object that was `born` at some time."""
        self.changes.assigned.append(name)
        if not (self.is_importing or is_alike(old, new)):
            stores.note(name, born)
            if born < self.changes.oldest and not all(self.is_plain(it) for _, it in alternatives(new)):
                self.changes.oldest = born

    def note_change(self, born: int = EVERYTHING) -> None:
        """Something that was `born` at some time changes in a way that a later call would have to repeat."""
        if born < self.changes.oldest and not self.is_importing:
            self.changes.oldest = born

    def leave_gap(
        self,
        kind: GapKind,
        message: str,
        reachable: list[Value],
        site: Site | None = None,
        skipped: Skipped = "anything",
    ) -> None:
        touched = self.host.storages(self, reachable)
        self.tape.gaps.append(Gap(self.time, site or self.site(), kind, message, touched, skipped))

    def has_relied_on_path(self, first_decision: int) -> bool:
        """Whether the code that has run since then might have done more on other paths."""
        variables = self.guards.variables
        decided = set(self.decided[first_decision:])
        return self.path != ALWAYS and any(not variables(self.path).isdisjoint(variables(it)) for it in decided)

    def is_plain(self, value: Value) -> bool:
        """Whether an unknown in place of a value costs only precision, and loses no event."""
        if type(value) is Unknown:
            return value.scalar or not self.host.carries(value)
        return type(value) in LITERALS

    def is_discarded(self) -> bool:
        """Whether nothing takes the result of the running expression."""
        statement = self.frame.statement
        return type(statement) is ir.Evaluate and statement.value is self.node

    def tick(self) -> int:
        self.time += 1
        return self.time

    def site(self, node: ir.Node | None = None) -> Site:
        """Where the user's code is now. Inside a model of third-party code, that is the call into it."""
        frame = self.frame
        if frame.scope.is_model and frame.caller is not None:
            return frame.caller.on_pass(self.loop_pass)
        function = frame.function.node if frame.function else None
        return Site(node or self.node, frame.statement, frame.scope.path, function, frame.caller, self.loop_pass)

    def narrow(self, value: Value) -> Value:
        """A value without the options that the current path rules out."""
        if type(value) is not Choice:
            return value
        if value.narrowed is None or value.narrowed[0] != self.path:
            value.narrowed = self.path, self._possible(value.options)
        options = value.narrowed[1]
        if len(options) < len(value.options):
            self.decided += map(_GUARD, value.options)
        if not options:
            return ABSENT
        if len(options) == 1 and self.guards.implies(self.path, options[0][0]):
            return options[0][1]
        return value if len(options) == len(value.options) else Choice(options, (self.path, options))

    def _possible(self, options: list[tuple[Guard, Value]]) -> list[tuple[Guard, Value]]:
        meet = self.guards.meet
        path = self.path
        return [option for option in options if meet(option[0], path)]

    def join(self, results: list[tuple[Guard, Value]], within: Guard, *, keeps_guards: bool = False) -> Value:
        """One value from several with exclusive guards, for use on the paths `within`."""
        guards = self.guards
        merged: dict[object, tuple[Guard, Value]] = {}
        for outer, result in results:
            for inner, value in alternatives(result):
                if value is not ABSENT and (guard := outer if inner == ALWAYS else guards.both(outer, inner)):
                    key = (type(value), value) if type(value) in LITERALS else id(value)
                    merged[key] = (guards.either(merged[key][0], guard) if key in merged else guard), value
        options = list(merged.values())
        if not options:
            return ABSENT
        if len(options) == 1 and guards.implies(within, options[0][0]):
            return options[0][1]
        if len(options) > MAX_NUMBERS and all(_is_count(value) for _, value in options):
            return Unknown(scalar=True)  # a counter under conditions: its exact guards would grow without bound
        is_tangled = True in [guards.is_larger(guard, MAX_CHOICE_NODES) for guard, _ in options]
        if len(options) > MAX_PLAIN_OPTIONS or is_tangled:
            if all(type(value) is bool for _, value in options):  # a test will keep what matters of its guard
                truth = guards.any_of(guard for guard, value in options if value)
                return Unknown(scalar=True, known=SymbolicInfo(answers={"truth": truth}))
            if all(self.is_plain(value) for _, value in options):
                return Unknown(scalar=all(_is_count(value) for _, value in options))
            if not any(self.host.matters(self, value) for _, value in options):
                return self.host.blend(self, options)
            options = self._fewer(options)
        return Choice(self._untangled(options, within) if is_tangled and not keeps_guards else options)

    def _untangled(self, options: list[tuple[Guard, Value]], within: Guard) -> list[tuple[Guard, Value]]:
        """New conditions choose between options whose own have grown large, since every use would pay for those.

        The rules still know that an option is there only under its own.
        """
        guards = self.guards
        options = [(guards.given(guard, within), value) for guard, value in options]
        if not any(guards.is_larger(guard, MAX_CHOICE_NODES) for guard, _ in options):
            return options
        rest = ALWAYS
        simple = []
        for place, (guard, value) in enumerate(options):
            chosen = rest if place == len(options) - 1 else guards.both(rest, guards.fresh())
            rest = guards.without(rest, chosen)
            simple.append((chosen, value))
            guards.note_stand_in(chosen, guard, within)
        return simple

    def _fewer(self, options: list[tuple[Guard, Value]]) -> list[tuple[Guard, Value]]:
        """One unknown takes the place of all the options that have no part in a graph, and of any past the limit."""
        kept = [option for option in options if option[1] is None or self.host.matters(self, option[1])]
        limit = self.limits.alternatives
        if len(kept) > limit:
            kept = [option for option in kept if option[1] is None or self.host.matters(self, option[1], much=True)]
        if lost := [value for _, value in kept[limit:]]:
            self.leave_gap("choices", f"this can be more than {limit} things, and the rest were not followed", lost)
        kept = kept[:limit]
        staying = {guard for guard, _ in kept}
        rest = [option for option in options if option[0] not in staying]
        if len(rest) < 2:
            return kept + rest
        return [*kept, (self.guards.any_of(guard for guard, _ in rest), self.host.blend(self, rest))]

    def updated(self, old: Value, new: Value, within: Guard) -> Value:
        """What a place that exists on the paths `within` holds once the current path has stored `new` in it."""
        path = self.path
        if path in (within, ALWAYS):
            return new
        elsewhere = self.guards.without(within, path)
        if not elsewhere:
            return new
        # The old value must never show through on this path.
        return self.join([(path, new), (elsewhere, old)], within, keeps_guards=True)

    def updated_local(self, old: Value, new: Value) -> Value:
        """The same for a variable of the running function. Its guards leave out the callers' paths, to stay small."""
        here = self.guards.given(self.path, self.frame.live)
        return self.join([(here, new), (self.guards.negate(here), old)], self.frame.live, keeps_guards=True)

    def fork(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Apply an action to each option of a value, on that option's paths."""
        if type(value) is not Choice:
            return action(value)
        entry = self.path
        node = self.node
        results = []
        for guard, option in value.options:
            path = self.guards.both(entry, guard)
            if path:
                self.spend()
                self.path, self.node = path, node
                results.append((guard, action(option)))
            else:
                self.decided.append(guard)
        self.path = entry
        result = self.join(results, entry)
        if type(result) is Choice and len(result.options) == 1 and type(only := result.options[0][1]) in LITERALS:
            # `cache.get(net)` is None for every `net`. The paths that have no `net` have raised.
            return only if all(it is not ABSENT for _, it in results) else result
        return Unknown() if result is ABSENT else result

    def under(self, guard: Guard, action: Callable[[], Value]) -> Value:
        """Run an action on the paths where a guard holds. Gives ABSENT if there are none."""
        entry = self.path
        self.path = self.guards.both(entry, guard)
        if not self.path:
            self.decided.append(guard)
        result = action() if self.path else ABSENT
        self.path = entry
        return result

    def answer(self, guard: Guard) -> bool | None:
        """Whether a guard holds here, if the path tells."""
        may_hold = self.guards.meet(guard, self.path)
        if may_hold and self.guards.meet(self.guards.negate(guard), self.path):
            return None
        self.decided.append(guard)
        return may_hold

    def boolean(self, guard: Guard) -> Value:
        if (answer := self.answer(guard)) is not None:
            return answer
        return Choice([(guard, True), (self.guards.negate(guard), False)])

    def select(self, condition: Guard, new: Guard, old: Guard) -> Guard:
        guards = self.guards
        return guards.either(guards.both(condition, new), guards.without(old, condition))
