"""The state of one entry point's interpretation, and the handling of guarded values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from inplace_lint.entries.lessons import Lessons
from inplace_lint.interp.values import Function, Scope, SymbolicInfo, Unknown, alternatives
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import UNKNOWN_CALL, History, Input, Op, Pass, Site, Storage, Tape, Tensor, Unchecked
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard, OutOfBudget
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, Value

MAX_OPTIONS = 8
MAX_NUMBERS = 4
MAX_CHOICE_NODES = 32
CONJUNCTIONS_PER_STEP = 4
REVIEW_STEPS = 30


@dataclass(slots=True, eq=False)
class OptionalCall:
    """A running call that is given up after `leash` steps without touching a tensor, or after its `share`."""

    first_step: int
    time: int
    leash: int
    share: int
    excused: int = 0


@dataclass(eq=False)
class GivenUp(Exception):
    call: OptionalCall
    is_idle: bool


def _is_count(value: Value) -> bool:
    return type(value) in (int, float) or (isinstance(value, Unknown) and value.scalar)


def _is_plain(value: Value) -> bool:
    """Whether a value can be forgotten at no cost to the tape."""
    if isinstance(value, Unknown):
        return value.scalar or not (
            value.origin or value.tensor or value.weights or value.optimizer or value.maybe_needs_grad
        )
    return type(value) in LITERALS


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
    returns: list[tuple[Guard, Value]] = field(default_factory=list)
    raised: Guard = NEVER
    loop: LoopExits | None = None
    on_yield: Callable[[Value], None] | None = None


@dataclass(frozen=True, slots=True)
class Modes:
    """Torch's thread-local switches, each as the guard under which it is on."""

    grad: Guard = ALWAYS
    inference: Guard = NEVER
    inference_site: Site | None = None
    autocast: Guard = NEVER
    unchecked: Unchecked | None = None
    copies_saves: bool = False


class Machine:
    """`path` is the guard of the code that is running, and `node` is the expression being applied."""

    def __init__(
        self, project: Project, tape: Tape, scope: Scope, start: ir.Node, budget: int, lessons: Lessons
    ) -> None:
        self.lessons = lessons
        self.home = scope.path
        self.project = project
        self.tape = tape
        self.guards = tape.guards
        self.path: Guard = ALWAYS
        self.frame = Frame(scope, start, ALWAYS)
        self.node: ir.Node = start
        self.modes = Modes()
        self.loop_pass: Pass | None = None
        self.time = 0
        self.steps = 0
        self.budget = budget
        self.share = self.remote_share = budget // 2
        self._next_review = 0
        self._charged = 0
        self.last_effect = 0  # the step at which a tensor or a layer was last made
        self.optional_calls: list[OptionalCall] = []
        self.gave_up = False  # on a call that was doing something
        self.answers: dict[Function, Value] = {}
        self.effects = 0  # counts the changes that can outlast a call
        self.module_stores = 0
        self.made_layers = 0
        self.has_saves = False
        self.may_have_written = False  # to a result that is not known to be a tensor
        self.stand_ins: set[Storage] | None = None  # their weights, or None if this run may use none
        self.modules: dict[str, Scope] = {scope.path: scope}
        self.active: list[ir.Function] = []
        self.called: dict[tuple[str, ir.Function], bool] = {}  # whether gradients were ever on
        self.externals = SymbolicInfo()
        self.module_depth = 0  # how many `nn.Module` constructors and calls are running
        self.outer_module: Value = None
        self.chain_call: ir.Node | None = None  # the call of the `Sequential` that is running its layers
        self.users: dict[History, Value] = {}  # the outermost module that used each weight
        self.stepped: set[History] = set()  # weights that have a known optimizer
        self.counters: list[tuple[dict[Any, Value], object]] = []
        self.catching = 0
        self.last_return: Site | None = None

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > self._next_review:
            self._review()

    def limit_to(self, budget: int) -> None:
        self.budget = budget
        self._next_review = min(self._next_review, budget)

    def _review(self) -> None:
        work = self.guards.work // CONJUNCTIONS_PER_STEP
        self.steps, self._charged = self.steps + work - self._charged, work
        if self.steps > self.budget:
            raise OutOfBudget
        self._next_review = min(self.steps + REVIEW_STEPS, self.budget)
        last_backward = self.tape.backwards[-1].time if self.tape.backwards else -1
        leash = 0
        for call in reversed(self.optional_calls):
            used, leash = self.steps - call.first_step, max(leash, call.leash)
            is_idle = call.first_step >= self.last_effect and used > leash
            if is_idle or (used - call.excused > call.share and call.time > last_backward):
                # It was this call that used up the leashes and the shares of its callers.
                self.last_effect = self.steps
                for caller in self.optional_calls:
                    caller.excused += used
                raise GivenUp(call, is_idle)

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the machine back at this point of the program, for abandoning a call."""
        state = self.frame, self.path, self.node, self.modes, self.loop_pass, self.module_depth, self.catching
        outer, depth, optional = self.outer_module, len(self.active), len(self.optional_calls)

        def restore() -> None:
            self.frame, self.path, self.node, self.modes, self.loop_pass, self.module_depth, self.catching = state
            self.outer_module = outer
            del self.active[depth:], self.optional_calls[optional:]

        return restore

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

    @contextmanager
    def switched(self, modes: Modes) -> Iterator[None]:
        before, self.modes = self.modes, modes
        try:
            yield
        finally:
            self.modes = before

    def without_grad(self) -> Any:
        return self.switched(replace(self.modes, grad=NEVER))

    def narrow(self, value: Value) -> Value:
        """A value without the options that the current path rules out."""
        if not isinstance(value, Choice):
            return value
        both, path = self.guards.both, self.path
        options = [option for option in value.options if both(option[0], path)]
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
        if all(_is_plain(value) for _, value in options) and any(
            guards.is_larger(g, MAX_CHOICE_NODES) for g, _ in options
        ):
            return Unknown(scalar=all(_is_count(value) for _, value in options))
        if len(options) > MAX_OPTIONS:
            options[MAX_OPTIONS - 1 :] = [self._blurred(options[MAX_OPTIONS - 1 :])]
        return Choice(options)

    def _blurred(self, options: list[tuple[Guard, Value]]) -> tuple[Guard, Value]:
        """One unknown for several options. Gradients still reach each of them."""
        guards, rest, tracked = self.guards, NEVER, NEVER
        inputs = []
        for guard, value in options:
            rest = guards.either(rest, guard)
            tensor = value.as_tensor() if isinstance(value, Unknown) and value.origin else value
            tensor = tensor.tensor if isinstance(tensor, Unknown) else tensor
            if isinstance(tensor, Tensor) and (flows := guards.both(guard, tensor.history.needs_grad)):
                inputs.append(Input("input", tensor, guard, tensor.history.needs_grad, tensor.history.op, flows))
                tracked = guards.either(tracked, flows)
        if not inputs:
            return rest, Unknown()
        op = Op(self.tick(), self.site(), rest, ALWAYS, UNKNOWN_CALL, None, {}, inputs, tracked)
        self.tape.ops.append(op)
        return rest, Unknown(origin=op)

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
        self.path = entry
        result = self.join(results, entry)
        return Unknown() if result is ABSENT else result

    def under(self, guard: Guard, action: Callable[[], Value]) -> Value:
        """Run an action on the paths where a guard holds. Gives ABSENT if there are none."""
        entry = self.path
        self.path = self.guards.both(entry, guard)
        result = action() if self.path else ABSENT
        self.path = entry
        return result

    def boolean(self, guard: Guard) -> Value:
        if not self.guards.both(guard, self.path):
            return False
        if self.guards.implies(self.path, guard):
            return True
        return Choice([(guard, True), (self.guards.negate(guard), False)])

    def select(self, condition: Guard, new: Guard, old: Guard) -> Guard:
        guards = self.guards
        return guards.either(guards.both(condition, new), guards.without(old, condition))
