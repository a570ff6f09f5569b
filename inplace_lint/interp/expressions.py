"""Evaluate expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from inplace_lint.interp import (
    attributes,
    calls,
    conditions,
    containers,
    definitions,
    iteration,
    loops,
    operators,
    scopes,
    statements,
    strings,
    subscripts,
    warm_ups,
)
from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.values import (
    Args,
    Deferred,
    Dict,
    Function,
    Generator,
    Instance,
    Partial,
    Scope,
    Seq,
    SymbolicInfo,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.syntax import ir
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.guesses import OpenTest
from inplace_lint.tape.operands import ABSENT, Choice, SliceValue

_UNRESOLVED = (type(ABSENT), Choice, Deferred)


def evaluate(m: Machine, node: ir.Expr) -> Value:
    return _EVALUATORS[type(node)](m, node)


def test(m: Machine, node: ir.Expr) -> Guard:
    """The guard under which an expression is true."""
    if type(node) is ir.UnaryOp and node.op == "not":
        return m.guards.negate(test(m, node.operand))
    if type(node) is ir.BoolOp:
        guards = m.guards
        entry = m.path
        left = test(m, node.left)
        m.path = guards.both(entry, left) if node.op == "and" else guards.without(entry, left)
        right = test(m, node.right) if m.path else NEVER
        m.path = entry
        return guards.both(left, right) if node.op == "and" else guards.either(left, right)
    guard = conditions.truth(m, evaluate(m, node))
    if guard <= ALWAYS:
        return guard
    if (answer := m.answer(guard)) is not None:
        return conditions.certain(answer)
    guard = m.guards.simplified(guard, m.path)
    note_open_test(m, node, guard)
    return guard


def note_open_test(m: Machine, node: ir.Expr, guard: Guard) -> None:
    if not m.frame.scope.is_model:
        m.tape.guesses.tests.append(OpenTest(m.site(node), guard))


def _name(m: Machine, node: ir.Name) -> Value:
    scope = m.frame.scope
    value = scope.variables.get(node.id, ABSENT)
    return scopes.lookup(m, node.id) if type(value) in _UNRESOLVED or scope.pending is not None else value


def _attribute(m: Machine, node: ir.Attribute) -> Value:
    owner = _EVALUATORS[type(node.value)](m, node.value)
    m.node = node
    return attributes.get(m, owner, node.attr)


def _subscript(m: Machine, node: ir.Subscript) -> Value:
    owner, index = evaluate(m, node.value), evaluate(m, node.index)
    m.node = node
    return subscripts.get(m, owner, index)


def _slice(m: Machine, node: ir.Slice) -> Value:
    parts = (node.lower, node.upper, node.step)
    return SliceValue(*(None if part is None else conditions.pinned_value(evaluate(m, part)) for part in parts))


def _call(m: Machine, node: ir.Call) -> Value:
    callee = _EVALUATORS[type(node.func)](m, node.func)
    positional, is_open = _spread(m, node.args, unknown_count=1)
    args = Args(positional, {}, is_open)
    for keyword in node.keywords:
        value = evaluate(m, keyword.value)
        if keyword.name is not None:
            args.keywords[keyword.name] = value
        else:
            args.keywords.update(_keywords_of(m, value, callee))
            args.is_open |= not isinstance(value, Dict) or value.open
    m.node = node
    return calls.call(m, callee, args)


def _keywords_of(m: Machine, value: Value, callee: Value) -> dict[str, Value]:
    if isinstance(value, Unknown):
        is_batch = isinstance(callee, (Instance, Function, Partial)) and not m.managed_depth
        return {"**": value} if is_batch or m.host.carries(value) else {}
    merged = Dict({}, m.path)
    containers.update(m, merged, value)
    entries = ((key, m.narrow(entry)) for key, entry in merged.entries.items())
    return {key: entry for key, entry in entries if isinstance(key, str) and entry is not ABSENT}


def _spread(m: Machine, nodes: Iterable[ir.Expr], unknown_count: int = 2) -> tuple[list[Value], bool]:
    """The values of a display or an argument list, and whether there may be more of them."""
    values: list[Value] = []
    is_open = False
    for node in nodes:
        if type(node) is ir.Const:
            values.append(node.value)
        elif type(node) is ir.Starred:
            spread = iteration.as_seq(m, evaluate(m, node.value), unknown_count)
            values += spread.items
            is_open |= spread.open
        else:
            values.append(_EVALUATORS[type(node)](m, node))
    return values, is_open


def _binary(m: Machine, node: ir.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    m.node = node
    return operators.binary(m, node.op, left, right)


def _unary(m: Machine, node: ir.UnaryOp) -> Value:
    if node.op == "not":
        return m.boolean(test(m, node))
    operand = evaluate(m, node.operand)
    m.node = node
    return operators.unary(m, node.op, operand)


def _either(m: Machine, condition: Guard, first: Callable[[], Value], second: Callable[[], Value]) -> Value:
    if condition in (ALWAYS, NEVER):
        return first() if condition else second()
    otherwise = m.guards.negate(condition)
    value = m.narrow(m.join([(condition, m.under(condition, first)), (otherwise, m.under(otherwise, second))], m.path))
    return Unknown() if value is ABSENT else value


def _boolean(m: Machine, node: ir.BoolOp) -> Value:
    left = evaluate(m, node.left)
    holds = conditions.truth(m, left)
    keeps_left = holds if node.op == "or" else m.guards.negate(holds)
    if keeps_left in (ALWAYS, NEVER):
        return left if keeps_left else evaluate(m, node.right)
    right = m.under(m.guards.negate(keeps_left), lambda: evaluate(m, node.right))
    if right is ABSENT or not _is_answer(right) or (node.op == "or" and not _is_answer(left)):
        return _either(m, keeps_left, lambda: left, lambda: right)
    # Only the truth of a chain of tests matters, and one guard holds that better than a choice of their values.
    combine = m.guards.either if node.op == "or" else m.guards.both
    return Unknown(scalar=True, known=SymbolicInfo(answers={"truth": combine(holds, conditions.truth(m, right))}))


def _is_answer(value: Value) -> bool:
    """A setting with another default than a bool, as in `width or 64`, is wanted for its value."""
    options = (option for _, option in alternatives(value))
    return all(type(it) is bool or (isinstance(it, Unknown) and it.scalar and _is_flag(it)) for it in options)


def _is_flag(setting: Unknown) -> bool:
    return setting.default is ABSENT or type(setting.default) is bool


def _conditional(m: Machine, node: ir.IfExp) -> Value:
    return _either(m, warm_ups.test(m, node), lambda: evaluate(m, node.body), lambda: evaluate(m, node.orelse))


def _compare(m: Machine, node: ir.Compare) -> Value:
    left = evaluate(m, node.left)
    results = []
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = evaluate(m, comparator)
        m.node = node
        results.append(operators.compare(m, op, left, right))
        left = right
    if len(results) == 1:
        if type(answer := results[0]) is Choice and answer.options[0][1] is True:
            note_open_test(m, node, answer.options[0][0])
        return answer
    return m.boolean(m.guards.all_of(*(conditions.truth(m, result) for result in results)))


def _collection(m: Machine, node: ir.Collection) -> Value:
    m.spend(len(node.items) // 4)
    items, is_open = _spread(m, node.items)
    return Seq(node.kind, items, m.path, is_open)


def _dict(m: Machine, node: ir.DictDisplay) -> Value:
    m.spend(len(node.keys) // 2)
    result = Dict({}, m.path)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(m, result, evaluate(m, value))
        else:
            subscripts.assign(m, result, evaluate(m, key), evaluate(m, value))
    return result


def _comprehension(m: Machine, node: ir.Comprehension) -> Value:
    outer = m.frame
    first = evaluate(m, node.clauses[0].iterable)

    def run(consume: Callable[[Value], None]) -> None:
        scope = Scope(outer.scope.path, outer.scope, created_under=m.path, is_model=outer.scope.is_model)
        before = m.frame
        consumer = m.node
        m.frame = Frame(
            scope=scope,
            statement=outer.statement,
            live=m.path,
            function=outer.function,
            caller=outer.caller,
            receiver=outer.receiver,
            on_yield=consume,
            args=None,
            outer=before,
        )
        _run_clause(m, node, 0, first)
        m.frame = before
        m.node = consumer

    if node.kind == "generator":
        return Generator(run)
    items = iteration.as_seq(m, Generator(run))
    items.open |= isinstance(first, Seq) and first.open
    if node.kind == "dict":
        result = Dict({}, m.path)
        containers.update(m, result, items)
        return result
    items.kind = node.kind
    return items


def _run_clause(m: Machine, node: ir.Comprehension, depth: int, iterable: Value) -> None:
    clause = node.clauses[depth]
    frame = m.frame

    def body(item: Value) -> None:
        inner = m.frame
        m.frame = frame  # a generator hands its values over from its own frame
        entry = m.path
        live = m.frame.live
        m.frame.live = entry  # each pass binds its own target
        statements.assign(m, clause.target, item)
        for condition in clause.tests:
            m.path = m.guards.both(m.path, test(m, condition)) if m.path else NEVER
        if m.path and depth + 1 < len(node.clauses):
            _run_clause(m, node, depth + 1, evaluate(m, node.clauses[depth + 1].iterable))
        elif m.path and node.key is not None:
            _hand_over(m, Seq("tuple", [evaluate(m, node.key), evaluate(m, node.element)]))
        elif m.path:
            _hand_over(m, evaluate(m, node.element))
        m.path = entry
        frame.live = live
        m.frame = inner

    if node.kind != "generator" and type(clause.iterable) is ir.Name and type(iterable) is Seq and iterable.is_iterator:
        m.node = node  # so that two comprehensions in one statement are two uses
    loops.run_loop(m, node, iterable, body)


def _hand_over(m: Machine, value: Value) -> None:
    frame = m.frame
    path = m.path
    if frame.on_yield is not None:
        frame.on_yield(value)
        m.frame, m.path = frame, path


def _yield(m: Machine, node: ir.Yield) -> Value:
    value = None if node.value is None else evaluate(m, node.value)
    if not node.delegates:
        _hand_over(m, value)
        return None
    for item in iteration.as_seq(m, value).items:
        iteration.visit_element(m, item, lambda element: _hand_over(m, element))
    return Unknown()


def _walrus(m: Machine, node: ir.Walrus) -> Value:
    value = evaluate(m, node.value)
    scopes.store(m, node.target, value)
    return value


_EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    ir.Const: lambda _, node: node.value,
    ir.Dots: lambda *_: Ellipsis,
    ir.Opaque: lambda *_: Unknown(scalar=True),
    ir.Name: _name,
    ir.Attribute: _attribute,
    ir.Subscript: _subscript,
    ir.Slice: _slice,
    ir.Starred: lambda m, node: evaluate(m, node.value),
    ir.Call: _call,
    ir.BinOp: _binary,
    ir.UnaryOp: _unary,
    ir.BoolOp: _boolean,
    ir.Compare: _compare,
    ir.IfExp: _conditional,
    ir.Collection: _collection,
    ir.DictDisplay: _dict,
    ir.Comprehension: _comprehension,
    ir.FString: lambda m, node: strings.joined(m, [evaluate(m, part) for part in node.parts]),
    ir.Walrus: _walrus,
    ir.Yield: _yield,
    ir.Function: lambda m, node: definitions.make_function(m, node),
}
