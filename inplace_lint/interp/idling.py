"""Give up calls that run for long without an event, such as those that log or validate, or that would never end."""

from __future__ import annotations

from dataclasses import dataclass

from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.values import Args, Class, GuardedElement, Instance, Seq, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.operands import ABSENT, Choice, Value

PATIENCE = 5_000
SHORT_PATIENCE = 600
COSTLY_STEPS = 150
FACTORY_SHARE = 5
MAX_QUESTIONS = 20  # about unknowns; past them, a call that only handles data will not give a known result


@dataclass(eq=False, repr=False)
class Idle(Exception):
    frame: Frame
    is_endless: bool = False


def is_vague(args: Args) -> bool:
    return all(isinstance(it, (Unknown, Choice, Class, Instance)) for it in args.positional)


def note_fruitless(m: Machine, frame: Frame) -> None:
    """A costly call that made unknown data from unknown data, as a tokeniser does, need not be followed again."""
    function, args = frame.function, frame.args
    if m.budget.on_review is None or function is None or args is None or function.node.assigned_attributes:
        return
    if is_vague(args) and all(_tells_nothing(it) for _, it in frame.returns):
        m.idlers.update([function.node] * m.host.handles_only_data(m, function, args))


def _tells_nothing(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.default is ABSENT and not (value.known and value.known.answers)
    if isinstance(value, Seq):
        items = [it.value if isinstance(it, GuardedElement) else it for it in value.items]
        return value.kind == "list" and bool(items) and all(map(_tells_nothing, items))
    return isinstance(value, Choice) and all(_tells_nothing(option) for _, option in value.options)


class Watch:
    """Looks at the running calls whenever the budget is reviewed."""

    def __init__(self, m: Machine, idlers: set[ir.Function]) -> None:
        self._m = m
        self._time = self._quiet_since = 0
        self._next_look = m.budget.size // FACTORY_SHARE
        self._handles_only_data: dict[Frame, bool] = {}
        m.idlers, m.budget.on_review = idlers, self._review

    def _review(self) -> None:
        m, spent = self._m, self._m.budget.spent
        if m.time != self._time:
            self._time, self._quiet_since = m.time, spent
        if spent > self._next_look:
            self._next_look = spent + SHORT_PATIENCE
            self._leave_endless_call()
        frame: Frame | None = m.frame if spent - self._quiet_since > SHORT_PATIENCE else None
        while frame is not None and (frame.args is None or frame.first_step >= self._quiet_since):
            if frame.on_yield is None and self._is_idle(frame, spent - frame.first_step):
                self._quiet_since = spent
                raise Idle(frame)
            frame = frame.outer

    def _leave_endless_call(self) -> None:
        """Better to lose a factory that builds every model it knows than to lose the code that trains one."""
        m, frame = self._m, self._m.frame
        while frame.outer is not None:
            is_remote_call = frame.args is not None and frame.on_yield is None and frame.scope.path != m.home
            is_long = is_remote_call and m.budget.spent - frame.first_step > m.budget.size // FACTORY_SHARE
            if is_long and frame.function is not None and m.host.is_endless(m, frame.function, frame.first_time):
                raise Idle(frame, is_endless=True)
            frame = frame.outer

    def _is_idle(self, frame: Frame, steps: int) -> bool:
        m, function = self._m, frame.function
        if function is None or frame.args is None or steps <= SHORT_PATIENCE:
            return False
        patience = PATIENCE if m.budget.spent < m.budget.size // 4 else PATIENCE // 5
        if frame.scope.path != m.home and steps > patience:
            return True
        if m.guards.variable_count - frame.first_variable <= MAX_QUESTIONS or function.node.assigned_attributes:
            return False
        if frame not in self._handles_only_data:
            self._handles_only_data[frame] = m.host.handles_only_data(m, function, frame.args)
        return self._handles_only_data[frame]
