"""The state of one entry point's interpretation, and the handling of guarded values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from inplace_lint.interp.host import Host
from inplace_lint.interp.relations import Relations
from inplace_lint.interp.values import Args, Function, Scope, SymbolicInfo, Unknown, alternatives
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
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, Value

OBJECT = "<object>"
MAX_OPTIONS = 32
MAX_PLAIN_OPTIONS = 8
MAX_NUMBERS = 4
MAX_CHOICE_NODES = 32
MAX_GRANTS = 5  # of more steps, each after giving up the call or loop that used the last ones
GRANT_SHARE = 8


def _is_count(value: Value) -> bool:
    return type(value) in (int, float) or (isinstance(value, Unknown) and value.scalar)


@dataclass(slots=True, eq=False)
class LoopExits:
    breaks: Guard = NEVER
    continues: Guard = NEVER


@dataclass(slots=True, eq=False)
class Frame:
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
    first_step: int = 0
    first_variable: int = 0
    first_time: int = 0
    returns: list[tuple[Guard, Value]] = field(default_factory=list)
    raised: Guard = NEVER
    unmatched: Guard = NEVER  # the paths on which no test of the latest `if`/`elif` chain held
    loop: LoopExits | None = None


class Machine:
    """`path` is the guard of the code that is running, and `node` is the expression being applied."""

    def __init__(self, host: Host, project: Project, tape: Tape, scope: Scope, start: ir.Node) -> None:
        self.host = host
        self.home = scope.path
        self.project = project
        self.tape = tape
        self.guards = tape.guards
        self.relations = Relations(tape.guards)
        tape.consistent = self.relations.consistent
        self.budget = tape.budget
        self.spend = tape.budget.spend
        self.grants_left = MAX_GRANTS
        self.is_short_of_steps = False
        self.path: Guard = ALWAYS
        self.abandoned: Guard = NEVER  # paths that are not followed any further, to save steps
        self.frame = Frame(scope, start, ALWAYS)
        self.node: ir.Node = start
        self.loop_pass: Pass | None = None
        self.time = 0
        self.modules: dict[str, Scope] = {scope.path: scope}
        self.active: list[ir.Function] = []
        self.externals = SymbolicInfo()
        self.managed_depth = 0  # how many constructors and calls of managed objects are running
        self.milestones: list[ir.Node] = []  # where the host saw a round of work end; loops follow them
        self.counters: list[tuple[dict[Any, Value], object]] = []
        self.global_stores: list[tuple[str, str]] = []
        self.registered: list[Value] = []  # the values of those stores
        self.configured: set[str] = set()  # modules whose settings have changed, as opposed to their caches
        self.is_importing = False
        self.runs_decorators = True
        self.decided: list[Guard] = []  # conditions that the path has answered
        self.idlers: set[ir.Function] = set()  # given up as idle, and not followed again
        self.identities: dict[Value, int] = {}  # what `id` has given
        self.catching = 0
        self.last_return: Site | None = None

    def save(self) -> tuple[Any, ...]:
        return (
            self.frame,
            self.path,
            self.node,
            self.loop_pass,
            self.managed_depth,
            self.catching,
            self.is_importing,
            len(self.active),
        )

    def restore(self, saved: tuple[Any, ...]) -> None:
        (
            self.frame,
            self.path,
            self.node,
            self.loop_pass,
            self.managed_depth,
            self.catching,
            self.is_importing,
            depth,
        ) = saved
        del self.active[depth:]

    def reset_for_import(self) -> None:
        self.loop_pass, self.managed_depth, self.catching, self.is_importing = None, 0, 0, True

    def note_call(self, path: str, function: ir.Function) -> None:
        """A function of the project is about to run."""

    def note_global_store(self, path: str, name: str, value: Value = None) -> None:
        """`name` is that of a module's variable, OBJECT, or empty when a container of the module takes a value."""
        if not self.is_importing:
            self.global_stores.append((path, name))
            self.registered.append(value)
            if name == OBJECT or (name and (path != self.frame.scope.path or type(value) in (bool, str))):
                self.configured.add(path)

    def gives_up(self, first_step: int, *, is_outermost: bool = False) -> bool:
        """When the budget has run out, whether to leave the call or loop that began at a step, and go on after it.

        The innermost one that used most of the steps is left. The last grant is kept for the outermost call.
        """
        budget = self.budget
        is_culprit = budget.spent - max(first_step, budget.granted_at) > (budget.limit - budget.granted_at) // 2
        if self.grants_left < (1 if is_outermost else 2) or not (is_culprit or is_outermost):
            return False
        self.grants_left -= 1
        self.is_short_of_steps = True
        budget.grant(budget.size // GRANT_SHARE)
        return True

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
        variables, decided = self.guards.variables, set(self.decided[first_decision:])
        return self.path != ALWAYS and any(not variables(self.path).isdisjoint(variables(it)) for it in decided)

    def is_plain(self, value: Value) -> bool:
        """Whether an unknown in place of a value costs only precision, and loses no event."""
        if isinstance(value, Unknown):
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
            if frame.caller.loop_pass is self.loop_pass:
                return frame.caller
            return replace(frame.caller, loop_pass=self.loop_pass)
        function = frame.function.node if frame.function else None
        return Site(node or self.node, frame.statement, frame.scope.path, function, frame.caller, self.loop_pass)

    def narrow(self, value: Value) -> Value:
        """A value without the options that the current path rules out."""
        if not isinstance(value, Choice):
            return value
        both, path = self.guards.both, self.path
        options = [option for option in value.options if both(option[0], path)]
        if len(options) < len(value.options):
            self.decided.extend(guard for guard, _ in value.options)
        if not options:
            return ABSENT
        if len(options) == 1 and self.guards.implies(path, options[0][0]):
            return options[0][1]
        return value if len(options) == len(value.options) else Choice(options)

    def join(self, results: list[tuple[Guard, Value]], within: Guard) -> Value:
        """One value from several with exclusive guards, for use on the paths `within`."""
        guards = self.guards
        options: list[tuple[Guard, Value]] = []
        for outer, result in results:
            for inner, value in alternatives(result):
                guard = guards.both(outer, inner)
                if not guard or value is ABSENT:
                    continue
                for index, (other_guard, other) in enumerate(options):
                    if other is value or (type(other) is type(value) and type(value) in LITERALS and other == value):
                        options[index] = (guards.either(other_guard, guard), other)
                        break
                else:
                    options.append((guard, value))
        if not options:
            return ABSENT
        if len(options) == 1 and guards.implies(within, options[0][0]):
            return options[0][1]
        if len(options) > MAX_NUMBERS and all(_is_count(value) for _, value in options):
            return Unknown(scalar=True)  # a counter under conditions: its exact guards would grow without bound
        if len(options) > MAX_PLAIN_OPTIONS or any(guards.is_larger(guard, MAX_CHOICE_NODES) for guard, _ in options):
            if all(self.is_plain(value) for _, value in options):
                return Unknown(scalar=all(_is_count(value) for _, value in options))
            if not any(self.host.matters(self, value) for _, value in options):
                return self.host.blend(self, options)
            options = self._fewer(options)
        return Choice(options)

    def _fewer(self, options: list[tuple[Guard, Value]]) -> list[tuple[Guard, Value]]:
        """One unknown takes the place of all the options that have no part in a graph, and of any past the limit."""
        kept = [option for option in options if option[1] is None or self.host.matters(self, option[1])]
        if len(kept) > MAX_OPTIONS:
            kept = [option for option in kept if option[1] is None or self.host.matters(self, option[1], much=True)]
        if lost := [value for _, value in kept[MAX_OPTIONS:]]:
            self.leave_gap(
                "choices", f"this can be more than {MAX_OPTIONS} things, and the rest were not followed", lost
            )
        kept = kept[:MAX_OPTIONS]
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
        return self.join([(path, new), (elsewhere, old)], within)

    def fork(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Apply an action to each option of a value, on that option's paths."""
        if not isinstance(value, Choice):
            return action(value)
        entry, node = self.path, self.node
        results = []
        for guard, option in value.options:
            path = self.guards.both(entry, guard)
            if path:
                self.spend()
                self.path, self.node = path, node
                results.append((path, action(option)))
            else:
                self.decided.append(guard)
        self.path = entry
        result = self.join(results, entry)
        return Unknown() if result is ABSENT else result

    def under(self, guard: Guard, action: Callable[[], Value]) -> Value:
        """Run an action on the paths where a guard holds. Gives ABSENT if there are none."""
        entry = self.path
        self.path = self.guards.both(entry, guard)
        self.decided.extend(() if self.path else (guard,))
        result = action() if self.path else ABSENT
        self.path = entry
        return result

    def boolean(self, guard: Guard) -> Value:
        if (here := self.guards.both(guard, self.path)) in (NEVER, self.path):
            self.decided.append(guard)
            return here != NEVER
        return Choice([(guard, True), (self.guards.negate(guard), False)])

    def select(self, condition: Guard, new: Guard, old: Guard) -> Guard:
        guards = self.guards
        return guards.either(guards.both(condition, new), guards.without(old, condition))
