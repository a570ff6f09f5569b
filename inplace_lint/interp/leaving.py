"""When a call is left before its end. Its result is then that of unknown code.

A call is left when it runs on without a tracked op, as one that logs or validates does. If it may be setting up a
model, it gets far longer, and leaves a gap. Once a run has used its steps it has to hurry: it leaves every call but
those that lead to training, so that the backward and the step are still reached.
"""

from __future__ import annotations

from dataclasses import dataclass

from inplace_lint.interp.host import Stakes
from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.values import Args, Dict, Instance, Seq, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.tape.operands import LITERALS

_IDLE = "`{}` runs for long without touching a tensor or a layer, and was not followed to its end"
_HURRIED = "the budget ran out, and `{}` was not followed to its end"
_LAST_STEPS = 500  # to finish a run once its outermost call is left


@dataclass(eq=False, repr=False)
class Left(Exception):
    frame: Frame


class Watch:
    """Looks at the running calls whenever the budget is reviewed."""

    def __init__(self, m: Machine, *, is_exact: bool) -> None:
        self._m = m
        self._is_exact = is_exact
        self._stakes: dict[Frame, Stakes] = {}
        self._leads_to_training: dict[ir.Function, bool] = {}
        self._resize(m.budget.size)

    def _resize(self, steps: int) -> None:
        m = self._m
        self._last_step = int(steps * (1 + m.limits.reserve))
        m.budget.size = steps
        m.budget.limit = self._last_step + _LAST_STEPS

    def review(self) -> None:
        m = self._m
        spent = m.budget.spent
        if spent > m.budget.size and not m.is_hurried:
            if self._has_turned_out_to_train():
                self._resize(max(m.budget.size, m.limits.program_steps))
            elif self._tries_its_own_model():
                self._resize(max(m.budget.size, m.limits.model_steps))
        m.skips_repeats = spent > (m.limits.exact_thorough_steps if self._is_exact else m.limits.thorough_steps)
        m.is_hurried = spent > m.budget.size
        if m.is_hurried:
            self._hurry(spent)
        elif not self._is_exact:
            self._leave_idle_call(spent + m.limits.steps_per_question * m.guards.variable_count)

    def _has_turned_out_to_train(self) -> bool:
        """As a script does that takes its trainer from a registry."""
        m = self._m
        frame = m.frame
        if m.tape.kind != "script" or not m.follows_calls:
            return m.tape.kind == "function" and m.follows_calls and m.host.has_trained_since(m, 0)
        while frame.outer is not None and not (frame.function and m.host.leads_to_training(m, frame.function)):
            frame = frame.outer
        return frame.outer is not None or m.host.has_trained_since(m, 0) or m.host.has_an_optimizer(m)

    def _tries_its_own_model(self) -> bool:
        """`if __name__ == "__main__": Net(LAYERS)(x)` knows arguments that the model's own run has to guess."""
        m = self._m
        if m.tape.kind != "script" or not m.follows_calls:
            return False
        frame = m.frame
        paths = set()
        while frame.outer is not None:
            if _is_of_a_module(frame):
                paths.add(frame.scope.path)
            frame = frame.outer
        return frame.scope.path in paths

    def _leave_idle_call(self, effort: int) -> None:
        m = self._m
        frame = m.frame
        is_in_a_module = False
        while frame.outer is not None and frame.began >= m.last_tracked and not _is_import(frame):
            if frame.first_effort is None:
                frame.first_effort = effort
            if effort - frame.first_effort > m.limits.idle_steps and self._can_leave(frame):
                self._leave_if_idle(frame, effort - frame.first_effort, is_in_a_module)
            is_in_a_module |= _is_of_a_module(frame)
            frame = frame.outer

    def _leave_if_idle(self, frame: Frame, effort: int, is_in_a_module: bool) -> None:
        m = self._m
        if frame not in self._stakes:
            self._stakes[frame] = m.host.stakes_of(m, frame)
        if is_in_a_module and self._stakes[frame] == "data":  # its text did not show it: `self.policy_class(...)`
            self._stakes[frame] = "build"
        stakes = self._stakes[frame]
        if stakes == "data":
            self._leave(frame, "")
        is_at_work = stakes == "model" and frame.began < m.time  # as a teacher is, under `no_grad`
        if effort > m.limits.setup_steps and not is_at_work:
            self._leave(frame, _IDLE)

    def _hurry(self, spent: int) -> None:
        m = self._m
        frame = m.frame
        outermost = None
        while frame.outer is not None:
            if frame.args is not None and frame.on_yield is None:
                if spent <= self._last_step and self._is_needed(frame):
                    break
                outermost = frame
            frame = frame.outer
        if outermost is not None:
            if outermost.first_effort is None:
                outermost.first_effort = spent
            if not 0 <= spent - outermost.first_effort <= m.limits.hurried_call_steps or spent > self._last_step:
                self._leave(outermost, _HURRIED)

    def _can_leave(self, frame: Frame) -> bool:
        is_call = frame.args is not None and frame.on_yield is None and not frame.scope.is_model
        return is_call and not self._is_entry(frame)

    def _is_entry(self, frame: Frame) -> bool:
        outermost = frame
        while _extends(outermost, outermost.outer):
            outermost = outermost.outer or outermost
        is_outermost = outermost.outer is not None and outermost.outer.outer is None and self._m.tape.kind != "script"
        return is_outermost or (frame.function is not None and frame.function.node is self._m.entered)

    def _is_needed(self, frame: Frame) -> bool:
        m = self._m
        function = frame.function
        if function is None or self._is_entry(frame):
            return True
        if function.node not in self._leads_to_training:
            self._leads_to_training[function.node] = m.host.leads_to_training(m, function)
        return self._leads_to_training[function.node] or m.host.has_trained_since(m, frame.began)

    def _leave(self, frame: Frame, gap: str) -> None:
        assert frame.function is not None
        self._m.left[frame.function.node] = gap.format(frame.function.node.name)
        raise Left(frame)


def _extends(frame: Frame, caller: Frame | None) -> bool:
    """Whether a call is the `super().__init__()` of another."""
    if caller is None or caller.function is None or frame.function is None or caller.receiver is not frame.receiver:
        return False
    return frame.function.node.name == caller.function.node.name == "__init__"


def _is_of_a_module(frame: Frame) -> bool:
    return isinstance(frame.receiver, Instance) and frame.receiver.cls.managed


def _is_import(frame: Frame) -> bool:
    return frame.function is None and frame.on_yield is None


def skips(m: Machine, frame: Frame) -> bool:
    """Whether a function that was left once is not worth entering with these arguments."""
    assert frame.function is not None and frame.args is not None
    if m.is_importing or frame.on_yield is not None:
        return False
    is_vague = not any(isinstance(value, (*LITERALS, Seq, Dict)) for value in frame.args.positional)
    return m.is_hurried or (is_vague and not m.left[frame.function.node] and m.host.stakes_of(m, frame) == "data")


def result_of(m: Machine, frame: Frame) -> Value:
    """What the call has made so far may be part of its result, and what it holds may have changed."""
    assert frame.function is not None
    node = frame.function.node
    held = list(frame.scope.variables.values())
    if gap := m.left[node]:
        m.leave_gap("fuel", gap, held)
    forget_contents(held)
    if isinstance(owner := frame.receiver, Instance):
        for name in sorted(node.assigned_attributes.intersection(owner.attributes)):
            if not isinstance(owner.attributes[name], Instance):
                owner.attributes[name] = Unknown(name)
    return m.host.left_call(m, frame, Args(held))


def forget_contents(values: list[Value]) -> None:
    """Code that was not followed may have added to these lists and dicts."""
    for value in values:
        contents = value.contents if isinstance(value, Instance) else value
        if isinstance(contents, Seq) and contents.kind == "list":
            contents.items.append(Unknown())
            contents.open = True
        elif isinstance(contents, Dict):
            contents.open = True
