"""Tests on `step % period`, which schedule most of what a training loop does only now and then."""

from __future__ import annotations

from math import gcd

from inplace_lint.interp import conditions
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import SymbolicInfo, Unknown, Value
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard


def of(m: Machine, dividend: Value, period: Value) -> Value | None:
    """`dividend % period` for a count that is not known, or None."""
    if not all(type(it) is int or (isinstance(it, Unknown) and not m.host.owns(it)) for it in (dividend, period)):
        return None
    if isinstance(dividend, Unknown) and (dividend.origin is not None or dividend.tensor is not None):
        return None
    if period == 0 or (isinstance(period, int) and period < 0):
        return None
    if dividend == 0 or period == 1:
        return 0
    left, right = (it.facts if isinstance(it, Unknown) else it for it in (dividend, period))
    if isinstance(left, SymbolicInfo) and period == 2 and (earliest := _earliest(left)) is not None:
        return earliest % 2
    facts = _shared(m, left, right).derive(("%", left.offset if isinstance(left, SymbolicInfo) else left))
    facts.made_from = (left, "%", right)
    facts.is_whole = True
    return Unknown(scalar=True, known=facts)


def _earliest(count: SymbolicInfo) -> int | None:
    """What a loop's counter would be if the analysis had skipped no passes."""
    base = count.base or count
    return base.at_least + count.offset if base.is_counter and base.at_least is not None else None


def _shared(m: Machine, count: object, period: object) -> SymbolicInfo:
    """The remainder of a count's base, which all its offsets share."""
    base = (count.base or count) if isinstance(count, SymbolicInfo) else m.externals
    return base.derive(("%", (period.base or period, period.offset) if isinstance(period, SymbolicInfo) else period))


def equals(m: Machine, count: object, period: object, rest: int) -> Guard:
    """Whether `count % period` is `rest`. A negative `rest` counts back from the period."""
    if isinstance(period, int) and rest >= period:
        return NEVER
    if not isinstance(count, SymbolicInfo):
        assert isinstance(count, int) and isinstance(period, SymbolicInfo)
        return _divides(m, period, count - rest)
    shift = count.offset - rest
    earliest = _earliest(count)
    shared = _shared(m, count, period)
    if isinstance(period, SymbolicInfo):
        answer = m.guards.either(conditions.ask(m, shared, shift), _divides(m, period, 1))
        return answer if earliest is None else m.guards.either(answer, _divides(m, period, earliest - rest))
    assert isinstance(period, int)
    if period == 2:
        return conditions.equals(m, shared, 0) ^ (shift % 2)
    residue = -shift % period
    if earliest is not None and rest == 0 and earliest % period == 0 and not shared.answers:
        # A period that the very next pass would begin is not skipped over.
        shared.answers["==", residue] = shared.equal_to_any = ALWAYS
    is_new = ("==", residue) not in shared.answers
    answer = conditions.equals(m, shared, residue)
    if is_new:
        _relate_periods(m, count.base or count, period, residue, answer)
    return answer


def _relate_periods(m: Machine, count: SymbolicInfo, period: int, residue: int, answer: Guard) -> None:
    """Every tenth step is also a fifth one."""
    for key, other in list(count.derived.items()):
        match key:
            case ("%", int(other_period)) if other_period != period and (common := gcd(period, other_period)) > 1:
                for question, guard in other.answers.items():
                    assert isinstance(question, tuple)
                    if (question[1] - residue) % common:
                        m.tape.impossible.append(m.guards.both(answer, guard))
                    elif common in (period, other_period):
                        rare, frequent = (guard, answer) if common == period else (answer, guard)
                        m.tape.impossible.append(m.guards.without(rare, frequent))


def _divides(m: Machine, period: SymbolicInfo, number: int) -> Guard:
    if number <= 0:
        return conditions.certain(number == 0)
    is_one = conditions.equals(m, period, 1)
    return is_one if number == 1 else m.guards.either(is_one, conditions.ask(m, period, ("divides", number)))
