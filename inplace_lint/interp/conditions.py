"""Turn tests into guards, so that the same question about an unknown always gets the same answer."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from inplace_lint.interp import remainders, text_tests
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import HOST_TYPES
from inplace_lint.interp.values import (
    Class,
    Dict,
    GuardedElement,
    Instance,
    LazySequence,
    Seq,
    SymbolicInfo,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.tape.guards import ALWAYS, MAX_CONDITION_NODES, NEVER, Guard
from inplace_lint.tape.operands import LITERALS, Choice, External

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MAX_UNDECIDED = 3  # options of one value; each can double the size of the answer
MAX_SEARCHED = 32
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def certain(value: bool) -> Guard:
    return ALWAYS if value else NEVER


def ask(m: Machine, facts: SymbolicInfo, question: object) -> Guard:
    answer = facts.answers.get(question)
    if answer is None:
        answer = facts.answers[question] = m.guards.fresh()
    return answer


def across(m: Machine, value: Value, test: Callable[[Value], Guard]) -> Guard:
    """The guard under which a test holds for whichever option a value takes."""
    guards = m.guards
    answers = []
    undecided = 0
    for guard, option in alternatives(value):
        if answer := test(option):
            answers.append((guard, answer))
            undecided += answer > ALWAYS
    shared = guards.fresh() if undecided > MAX_UNDECIDED else NEVER  # options that decide the test still do
    result = NEVER
    for guard, answer in answers:
        result = guards.either(result, guard if answer == ALWAYS else guards.both(guard, shared or answer))
    return guards.simplified(result, m.path) if undecided > 1 else result


def presence(m: Machine, value: Value) -> Guard:
    """The guard under which there is a value at all."""
    result = NEVER
    for guard, _ in alternatives(value):
        result = m.guards.either(result, guard)
    return result


def pinned_value(value: Value) -> Value:
    """The integer that a loop has assumed for an unknown, if it has."""
    if type(value) is Unknown and value.known is not None:
        pinned = (value.known.base or value.known).pinned
        if pinned is not None:
            return pinned + value.known.offset
    return value


def facts_of(m: Machine, value: Value) -> SymbolicInfo | None:
    if type(value) is Unknown:
        return value.facts
    return m.externals.derive(value.name) if type(value) is External else None


def truth(m: Machine, value: Value) -> Guard:
    if type(value) is Unknown:
        value = pinned_value(value)
    if isinstance(value, LITERALS):
        return ALWAYS if value else NEVER
    if type(value) is Choice:
        return across(m, value, partial(truth, m))
    if (facts := facts_of(m, value)) is not None:
        if "truth" not in facts.answers:
            # Zero stands for every false value but None.
            is_none = NEVER if type(value) is Unknown and _is_present(value) else equals(m, facts, None)
            facts.answers["truth"] = m.guards.negate(m.guards.either(is_none, equals(m, facts, 0)))
        return facts.answers["truth"]
    if type(value) is Instance and value.contents is not None:
        value = value.contents
    if isinstance(value, (Seq, Dict)):
        return _not_empty(m, value)
    if isinstance(value, LazySequence):
        return truth(m, value.length)
    return m.host.truth(m, value)


def _not_empty(m: Machine, container: Seq | Dict) -> Guard:
    result = has_known_elements(m, container)
    return m.guards.either(result, m.guards.fresh()) if container.open and result != ALWAYS else result


def has_known_elements(m: Machine, container: Seq | Dict) -> Guard:
    guards = m.guards
    result = NEVER
    optional = []
    for item in container.items if isinstance(container, Seq) else container.entries.values():
        present = item.guard if isinstance(item, GuardedElement) else presence(m, item)
        if guards.implies(m.path, present):
            return present
        optional.append(guards.given(present, m.path))
    for present in optional:
        result = guards.either(result, present)
        if guards.is_larger(result, MAX_CONDITION_NODES):
            return _tie_elements(m, container)
    return result


def _tie_elements(m: Machine, container: Seq | Dict) -> Guard:
    """A new condition that every element needs, so that `if not terms: return` leaves none behind."""
    has_any = m.guards.fresh()
    needed = m.guards.either(has_any, m.guards.negate(m.path))

    def tied(item: Value) -> Value:
        if isinstance(item, GuardedElement):
            return GuardedElement(m.guards.both(item.guard, needed), item.value)
        return Choice([(m.guards.both(guard, needed), option) for guard, option in alternatives(item)])

    if isinstance(container, Seq):
        container.items = list(map(tied, container.items))
    else:
        container.entries.update({key: tied(item) for key, item in container.entries.items()})
    return has_any


def _is_present(unknown: Unknown) -> bool:
    """Whether an unknown is the result of an op, and so not None."""
    return unknown.origin is not None and unknown.parent is None


def equals(m: Machine, facts: SymbolicInfo, constant: object) -> Guard:
    """An unknown equals at most one constant, so each new one excludes those before it."""
    if facts.base is not None:
        if not isinstance(constant, (int, float)):
            return NEVER
        return equals(m, facts.base, constant - facts.offset)
    if facts.at_least is not None and not (isinstance(constant, (int, float)) and constant >= facts.at_least):
        return NEVER
    if facts.prefix and not (isinstance(constant, str) and constant.startswith(facts.prefix)):
        return NEVER
    answer = facts.answers.get(("==", constant))
    if answer is not None:
        return answer
    if facts.made_from is not None and isinstance(constant, str):
        match facts.made_from:
            case (SymbolicInfo() as whole, "startswith" | "endswith" as place, int(size)) if size == len(constant):
                return text_tests.has_text(m, whole, place, constant)
    if facts.made_from is not None and facts.made_from[1] == "%":
        count, _, period = facts.made_from
        answer = remainders.equals(m, count, period, constant) if isinstance(constant, int) and constant >= 0 else NEVER
        facts.answers["==", constant] = answer
        return answer
    variable = m.guards.fresh()
    answer = facts.answers["==", constant] = m.guards.without(variable, facts.equal_to_any)
    facts.equal_to_any = m.guards.either(facts.equal_to_any, answer)
    if isinstance(constant, (int, float)):
        m.relations.note(variable, facts, constant)
    elif isinstance(constant, str) and "texts" in facts.derived:
        text_tests.relate(m, facts, ("==", constant))
    return answer


def agreeing_with_default(m: Machine, value: Unknown, answer: Guard, of_default: Callable[[Value], Guard]) -> Guard:
    """An answer about an unknown, made to agree with its default on the paths where it has that value."""
    if not isinstance(value.default, LITERALS):
        return answer
    return m.select(equals(m, value.facts, value.default), of_default(value.default), answer)


def _ordered(m: Machine, op: str, facts: SymbolicInfo, constant: float) -> Guard:
    if facts.base is not None:
        return _ordered(m, op, facts.base, constant - facts.offset)
    guards = m.guards
    equal = equals(m, facts, constant)
    is_above = facts.at_least is not None and facts.at_least >= constant
    variable = ALWAYS if is_above else ask(m, facts, (">", constant))
    m.relations.note(variable, facts, constant)
    above = guards.without(variable, equal)
    if op in (">", "<="):
        return above if op == ">" else guards.negate(above)
    not_below = guards.either(above, equal)
    return not_below if op == ">=" else guards.negate(not_below)


def _difference(left: SymbolicInfo, right: SymbolicInfo) -> tuple[SymbolicInfo | None, int, bool]:
    """Restate `left ? right` as `subject ? constant`. The flag says that the sides were swapped."""
    left_base = left.base or left
    right_base = right.base or right
    if left_base is right_base:
        return None, right.offset - left.offset, False
    if ("-", left_base) in right_base.derived:
        return right_base.derived["-", left_base], left.offset - right.offset, True
    subject = left_base.derive(("-", right_base))
    subject.made_from = left_base, "-", right_base
    return subject, right.offset - left.offset, False


def ordering(m: Machine, op: str, left: Value, right: Value) -> Guard:
    left, right = pinned_value(left), pinned_value(right)
    if isinstance(left, Choice):
        return across(m, left, lambda option: ordering(m, op, option, right))
    if isinstance(right, Choice):
        return across(m, right, lambda option: ordering(m, op, left, option))
    if isinstance(left, (int, float)) and isinstance(right, (int, float)):
        return certain(ORDERINGS[op](left, right))
    left_facts, right_facts = facts_of(m, left), facts_of(m, right)
    if left_facts is not None and right_facts is not None:
        subject, constant, swapped = _difference(left_facts, right_facts)
        if subject is None:
            return certain(ORDERINGS[op](0, constant))
        return _ordered(m, MIRRORED[op] if swapped else op, subject, constant)
    if left_facts is not None and isinstance(right, (int, float)):
        return _ordered(m, op, left_facts, right)
    if right_facts is not None and isinstance(left, (int, float)):
        return _ordered(m, MIRRORED[op], right_facts, left)
    return m.guards.fresh()


def equality(m: Machine, left: Value, right: Value, *, identity: bool = False) -> Guard:
    left, right = pinned_value(left), pinned_value(right)
    if type(left) is Choice:
        return across(m, left, partial(_equality_with, m, right, identity))
    if type(right) is Choice:
        return across(m, right, partial(equality, m, left, identity=identity))
    if left is right:
        return ALWAYS
    if isinstance(left, LITERALS) and isinstance(right, LITERALS):
        return certain(left == right and (not identity or type(left) is type(right)))
    if type(right) is Unknown and type(left) is not Unknown:
        left, right = right, left
    if type(left) is Unknown:
        return _unknown_equality(m, left, right)
    if type(left) is External or type(right) is External:
        return _external_equality(m, left, right)
    if m.host.operate(m, "is", left, right) is True:
        return ALWAYS
    if not identity and type(left) is Seq and type(right) is Seq:
        return _sequence_equality(m, left, right)
    if not identity and type(left) is Dict and type(right) is Dict:
        return m.guards.fresh()
    return NEVER


def _equality_with(m: Machine, right: Value, identity: bool, left: Value) -> Guard:
    return equality(m, left, right, identity=identity)


def _unknown_equality(m: Machine, left: Unknown, right: Value) -> Guard:
    if isinstance(right, Unknown):
        match left.facts.made_from:
            case (count, "%", SymbolicInfo() as period) if right.facts.base is period and right.facts.offset < 0:
                return remainders.equals(m, count, period, right.facts.offset)
        subject, constant, _ = _difference(left.facts, right.facts)
        return certain(constant == 0) if subject is None else equals(m, subject, constant)
    if right is True:
        return truth(m, left)
    if right is None and _is_present(left):
        return NEVER
    if isinstance(right, Seq) and not right.items:
        return equals(m, left.facts, 0)
    if isinstance(right, Seq):  # two displays may well be equal, so they exclude each other only if they are known
        items = tuple(map(pinned_value, right.items))
        is_known = not right.open and all(isinstance(item, LITERALS) for item in items)
        return equals(m, left.facts, items) if is_known else ask(m, left.facts, ("equals", items))
    return equals(m, left.facts, right)


def _external_equality(m: Machine, left: Value, right: Value) -> Guard:
    if not isinstance(left, External):
        left, right = right, left
    assert isinstance(left, External)
    if isinstance(right, External):
        return certain(HOST_TYPES.get(left.name, left.name) == HOST_TYPES.get(right.name, right.name))
    if right is None or isinstance(right, (Class, Instance)) or m.host.owns(right):
        return NEVER
    if left.name.endswith(".__version__") and isinstance(right, str) and not right[:1].isdigit():
        return NEVER  # `torch.__version__ == "parrots"` tests for another framework
    return equals(m, m.externals.derive(left.name), right)


def _sequence_equality(m: Machine, left: Seq, right: Seq) -> Guard:
    if not left.items or not right.items:
        return m.guards.negate(m.guards.either(truth(m, left), truth(m, right)))
    if left.open or right.open or any(isinstance(item, GuardedElement) for item in left.items + right.items):
        return m.guards.fresh()
    if len(left.items) != len(right.items):
        return NEVER
    m.spend(len(left.items))
    return m.guards.all_of(*(equality(m, a, b) for a, b in zip(left.items, right.items, strict=True)))


def membership(m: Machine, item: Value, container: Value) -> Guard:
    if isinstance(container, Choice):
        return across(m, container, lambda option: membership(m, item, option))
    if isinstance(item, Choice):
        return across(m, item, lambda option: membership(m, option, container))
    if isinstance(container, Instance) and container.contents is not None:
        container = container.contents
    if isinstance(container, str) and isinstance(item, str):
        return certain(item in container)
    if isinstance(container, Dict):
        return _has_key(m, container, item)
    if isinstance(container, Seq) and _is_worth_searching(container, item):
        result = m.guards.fresh() if container.open else NEVER
        m.spend(len(container.items) // 8)
        for element in container.items:
            guard, value = (element.guard, element.value) if isinstance(element, GuardedElement) else (ALWAYS, element)
            result = m.guards.either(result, m.guards.both(guard, equality(m, item, value)))
        return result
    if (facts := facts_of(m, container)) is not None:
        if isinstance(item, str):
            return text_tests.has_text(m, facts, "contains", item)
        return ask(m, facts, ("contains", item.facts if isinstance(item, Unknown) else item))
    return ask(m, item.facts, ("in", container)) if isinstance(item, Unknown) else m.guards.fresh()


def _is_worth_searching(container: Seq, item: Value) -> bool:
    """Each unknown or optional element can double the size of the answer."""
    if isinstance(item, (Instance, Class)):
        return True
    undecided = sum(isinstance(element, (GuardedElement, Unknown, Choice)) for element in container.items)
    return undecided <= MAX_UNDECIDED and (len(container.items) <= MAX_SEARCHED or not isinstance(item, Unknown))


def key_of(value: Value) -> object:
    """A value as a dictionary key."""
    value = pinned_value(value)
    return tuple(map(key_of, value.items)) if isinstance(value, Seq) and value.kind == "tuple" else value


def asked_for(m: Machine, container: Dict, key: object) -> Guard:
    """The answer that the program got when it tested an open dict for a key, or NEVER."""
    if isinstance(key, Unknown):
        return key.facts.answers.get(("in", container), NEVER)
    return m.externals.derive(container).answers.get(key, NEVER) if isinstance(key, tuple) else NEVER


def _has_key(m: Machine, container: Dict, item: Value) -> Guard:
    key = key_of(item)
    if key in container.entries:
        return presence(m, container.entries[key])
    if isinstance(item, Unknown) and (container.entries or container.home):
        if len(container.entries) <= 8 and not container.open and not container.home:
            return membership(m, item, Seq("list", list(container.entries)))
        return ask(m, item.facts, ("in", container))
    # A module's table may be filled by code that has not been run.
    if container.open or (container.home and not container.entries):
        return ask(m, m.externals.derive(container), key)
    return NEVER
