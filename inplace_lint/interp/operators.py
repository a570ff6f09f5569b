"""Arithmetic, augmented assignment and comparison."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from inplace_lint.interp import (
    attributes,
    calls,
    conditions,
    containers,
    iteration,
    registrations,
    remainders,
    strings,
    unknowns,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Dict, Instance, Seq, SymbolicInfo, Unknown, Value
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice

MAX_INTEGER = 2**62
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
_SPECIAL_NAMES = {symbol: function.__name__.rstrip("_") for symbol, function in _OPERATORS.items()}
_ELEMENTWISE = frozenset(("<", "<=", ">", ">=", "==", "!="))
_NEGATED = {"!=": "==", "is not": "is", "not in": "in"}


def binary(m: Machine, op: str, left: Value, right: Value) -> Value:
    left, right = conditions.pinned_value(left), conditions.pinned_value(right)
    if isinstance(left, (int, float)) and isinstance(right, (int, float)):
        return _of_numbers(op, left, right)
    if isinstance(left, str) and op == "%":
        return strings.formatted(m, left, right)
    is_arithmetic = not isinstance(left, (Seq, Instance, str)) and not isinstance(right, (Seq, Instance, str))
    if is_arithmetic and (m.host.owns(left) or m.host.owns(right)):
        return m.host.operate(m, op, left, right)
    if op in "&|^" and bool in (type(left), type(right)):
        return _of_flags(m, op, conditions.truth(m, left), conditions.truth(m, right))
    if type(left) is Choice:
        return m.fork(left, lambda option: ABSENT if option is None else binary(m, op, option, right))
    if type(right) is Choice:
        return m.fork(right, lambda option: ABSENT if option is None else binary(m, op, left, option))
    for receiver, other, prefix in ((left, right, ""), (right, left, "r")):
        if type(receiver) is Instance:
            method = attributes.find(m, receiver, f"__{prefix}{_SPECIAL_NAMES[op]}__")
            if method is not ABSENT:
                return calls.call_with(m, method, other)
    if isinstance(left, (Seq, Dict)) or type(right) is Seq:
        return _of_containers(m, op, left, right)
    if isinstance(left, str) or isinstance(right, str):
        return _concatenated(m, left, right) if op == "+" else Unknown(scalar=True)
    return _of_unknowns(m, op, left, right)


def _concatenated(m: Machine, left: Value, right: Value) -> Value:
    text = strings.joined(m, [left, right])
    first, second = _default_of(left), _default_of(right)
    return unknowns.with_default(text, first + second) if isinstance(first, str) and isinstance(second, str) else text


def _default_of(value: Value) -> Value:
    return value.default if isinstance(value, Unknown) else value


def _of_flags(m: Machine, op: str, left: Guard, right: Guard) -> Value:
    both = m.guards.both(left, right)
    either = m.guards.either(left, right)
    return m.boolean(both if op == "&" else either if op == "|" else m.guards.without(either, both))


def _of_numbers(op: str, left: float, right: float) -> Value:
    if op in ("**", "<<") and abs(right) > 64:
        return Unknown(scalar=True)
    try:
        result = _OPERATORS[op](left, right)
    except (ArithmeticError, TypeError, ValueError):
        return Unknown(scalar=True)
    is_usable = isinstance(result, float) or (isinstance(result, int) and abs(result) < MAX_INTEGER)
    value: Value = result
    return value if is_usable else Unknown(scalar=True)


def _of_containers(m: Machine, op: str, left: Value, right: Value) -> Value:
    if isinstance(left, Dict) and op == "|":
        merged = containers.copied(m, left)
        assert isinstance(merged, Dict)
        containers.update(m, merged, right)
        return merged
    sequence, other = (left, right) if isinstance(left, Seq) else (right, left)
    if not isinstance(sequence, Seq):
        return Unknown()
    if op in ("+", "|"):
        first, second = iteration.as_seq(m, left), iteration.as_seq(m, right)
        return Seq(sequence.kind, first.items + second.items, m.path, first.open or second.open)
    if op != "*":
        return Unknown()
    items = iteration.present(m, sequence.items)
    if isinstance(other, int) and other * len(items) <= iteration.MAX_ELEMENTS:
        return Seq(sequence.kind, items * other, m.path, sequence.open)
    result = Seq(sequence.kind, items * iteration.ASSUMED_LENGTH, m.path, open=True)
    if len(items) == 1 and isinstance(items[0], LITERALS):
        result.more = lambda _: items[0]
    return result


def _of_unknowns(m: Machine, op: str, left: Value, right: Value) -> Value:
    if op == "+" and any(map(_is_flag, (left, right))):
        # Flags are added up to check that only one is set.
        left, right = (m.boolean(conditions.truth(m, it)) if _is_flag(it) else it for it in (left, right))
        return binary(m, op, left, right)
    if op == "%" and (result := remainders.of(m, left, right)) is not None:
        return result
    if (result := m.host.operate(m, op, left, right)) is ABSENT:
        result = Unknown(scalar=all(not isinstance(side, Unknown) or side.scalar for side in (left, right)))
    if isinstance(result, Unknown):
        result.known = _derived_facts(op, left, right)
        result.facts.is_result = True
        first, second = _default_of(left), _default_of(right)
        if isinstance(first, (int, float)) and isinstance(second, (int, float)):
            result.default = _of_numbers(op, first, second)
    return result


def _is_flag(value: Value) -> bool:
    return isinstance(value, Unknown) and type(value.default) is bool


def _derived_facts(op: str, left: Value, right: Value) -> SymbolicInfo | None:
    if op in ("+", "*") and isinstance(left, (int, float)):
        left, right = right, left
    if isinstance(left, Unknown):
        facts = left.facts
        if op in ("+", "-") and isinstance(right, int):
            return SymbolicInfo(base=facts.base or facts, offset=facts.offset + (right if op == "+" else -right))
        key = _identity(right.facts) if isinstance(right, Unknown) else right
        result = (facts.base or facts).derive((op, facts.offset, key))
        if op in ("*", "/", "//") and facts.base is None and isinstance(right, (int, float)) and right > 0:
            result.made_from = facts, "*", float(right if op == "*" else 1 / right)
        return result
    return right.facts.derive((left, op)) if isinstance(right, Unknown) else None


def _identity(facts: SymbolicInfo) -> object:
    return facts.base or facts, facts.offset


def unary(m: Machine, op: str, operand: Value) -> Value:
    operand = conditions.pinned_value(operand)
    if op == "+":
        return operand
    if (result := m.host.operate(m, "neg" if op == "-" else "invert", operand)) is not ABSENT:
        return result
    if isinstance(operand, Choice):
        return m.fork(operand, lambda option: unary(m, op, option))
    return binary(m, "-", 0 if op == "-" else -1, operand)


def augmented(m: Machine, op: str, target: Value, operand: Value) -> Value:
    if isinstance(target, Choice):
        return m.fork(target, lambda option: ABSENT if option is None else augmented(m, op, option, m.narrow(operand)))
    target = conditions.pinned_value(target)
    if isinstance(target, Seq) and target.kind != "tuple" and op in ("+", "|"):
        containers.extend(m, target, operand)
        return target
    if isinstance(target, Dict) and op == "|":
        containers.update(m, target, operand)
        return target
    if isinstance(target, Instance):
        method = attributes.find(m, target, f"__i{_SPECIAL_NAMES[op]}__")
        if method is not ABSENT:
            return calls.call_with(m, method, operand)
    elif (result := m.host.operate(m, f"{op}=", target, operand)) is not ABSENT:
        return result
    return binary(m, op, target, operand)


def compare(m: Machine, op: str, left: Value, right: Value) -> Value:
    is_elementwise = op in _ELEMENTWISE and not any(
        isinstance(side, (str, Seq)) or side is None for side in (left, right)
    )
    if is_elementwise and (m.host.owns(left) or m.host.owns(right)):
        return m.host.operate(m, op, left, right)
    guard = _guard_of(m, op, left, right)
    if (
        guard not in (ALWAYS, NEVER)
        and op in conditions.ORDERINGS
        and isinstance(left, Unknown)
        and m.host.carries(left)
    ):
        mask = m.host.operate(m, op, left, right)
        if isinstance(mask, Unknown):
            mask.facts.answers["truth"] = guard
        if mask is not ABSENT:
            return mask
    return m.boolean(guard)


def _guard_of(m: Machine, op: str, left: Value, right: Value) -> Guard:
    if op in _NEGATED:
        return m.guards.negate(_guard_of(m, _NEGATED[op], left, right))
    if op in conditions.ORDERINGS:
        return conditions.ordering(m, op, left, right)
    if op != "in":
        return conditions.equality(m, left, right, identity=op == "is")
    if isinstance(right, Instance) and (method := attributes.find(m, right, "__contains__")) is not ABSENT:
        return conditions.truth(m, calls.call_with(m, method, left))
    if isinstance(right, Dict) and isinstance(left, str) and right.home and left not in right.entries:
        registrations.fill_for_test(m, right, left)
    return conditions.membership(m, left, right)
