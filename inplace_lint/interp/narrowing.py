"""When a callee can be several costly things, follow some of them to the end of the program, not all for a part."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.interp.machine import Machine
from inplace_lint.tape.operands import ABSENT, Choice, Value

COSTLY_STEPS = 400
LATER_CALLS = 6  # a training loop has several passes, and each calls its networks more than once
_NARROWED = "the budget allows for only some of the things that this can be, and the others were not followed"


def call_each(m: Machine, callee: Choice, call: Callable[[Value], Value]) -> Value:
    guards, first_step, time = m.guards, m.budget.spent, m.time
    waiting = {id(option): guard for guard, option in callee.options if guards.both(guard, m.path)}
    followed, is_narrowed = 0, False

    def one(option: Value) -> Value:
        nonlocal followed, is_narrowed
        if option is None or guards.implies(m.path, m.abandoned):
            return ABSENT
        each = (m.budget.spent - first_step) // max(followed, 1)
        is_costly = each > COSTLY_STEPS and m.time > time and m.grants_left > 0
        if is_costly and m.budget.spent + LATER_CALLS * each * (followed + len(waiting)) > m.budget.size:
            m.abandoned = guards.either(m.abandoned, guards.any_of(waiting.values()))
            is_narrowed = m.is_short_of_steps = True
            return ABSENT
        followed += 1
        waiting.pop(id(option), None)
        return call(option)

    result = m.fork(callee, one)
    if is_narrowed:
        m.leave_gap("choices", _NARROWED, [], skipped="runs")
    return result
