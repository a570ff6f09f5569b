"""Run statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from inplace_lint.interp import (
    attributes,
    calls,
    conditions,
    definitions,
    expressions,
    handlers,
    imports,
    iteration,
    loops,
    operators,
    scopes,
    subscripts,
    warm_ups,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Context, Instance, Unknown, Value
from inplace_lint.ops.schema import METADATA
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.unparse import unparse
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, Choice

_IN_SETTINGS = (ir.Name, ir.Attribute, ir.Const, ir.UnaryOp, ir.BoolOp, ir.Compare)


def run_block(m: Machine, body: Iterable[ir.Stmt]) -> None:
    frame = m.frame
    for statement in body:
        if not m.path:
            return
        m.spend()
        m.reached.add(statement)
        frame.statement = m.node = statement
        _RUNNERS[type(statement)](m, statement)


def assign(m: Machine, target: ir.Expr, value: Value) -> None:
    if type(target) is ir.Name:
        scopes.store(m, target.id, value)
        if m.loop_pass is not None:
            m.host.note_binding(m, value, target, stored=False)
    elif type(target) is ir.Collection:
        _unpack(m, target, value)
    elif type(target) is ir.Attribute:
        _assign_attribute(m, target, expressions.evaluate(m, target.value), value)
    elif isinstance(target, ir.Subscript):
        _assign_item(m, target, expressions.evaluate(m, target.value), expressions.evaluate(m, target.index), value)


def _assign_attribute(m: Machine, target: ir.Attribute, owner: Value, value: Value) -> None:
    m.node = m.frame.statement
    attributes.assign(m, owner, target.attr, value)
    m.host.note_binding(m, value, target, stored=True)


def _assign_item(m: Machine, target: ir.Subscript, owner: Value, index: Value, value: Value) -> None:
    m.node = m.frame.statement
    subscripts.assign(m, owner, index, value)
    m.host.note_binding(m, value, target, stored=True)


def _unpack(m: Machine, target: ir.Collection, value: Value) -> None:
    m.node = target
    star = next((i for i, item in enumerate(target.items) if isinstance(item, ir.Starred)), None)
    for item, part in zip(target.items, iteration.unpacked(m, value, len(target.items), star), strict=True):
        assign(m, item.value if isinstance(item, ir.Starred) else item, part)


def _run_assign(m: Machine, node: ir.Assign) -> None:
    value = expressions.evaluate(m, node.value)
    for target in node.targets:
        assign(m, target, value)


def _run_declare(m: Machine, node: ir.Declare) -> None:
    if node.value is not None:
        assign(m, node.target, expressions.evaluate(m, node.value))


def _run_augmented(m: Machine, node: ir.AugAssign) -> None:
    def combined(old: Value) -> Value:
        operand = expressions.evaluate(m, node.value)
        m.node = node
        return operators.augmented(m, node.op, old, operand)

    target = node.target
    if isinstance(target, ir.Name):
        value = combined(expressions.evaluate(m, target))
        assign(m, target, value)
        loops.note_counter(m, scopes.home_of(m.frame.scope, target.id).variables, target.id, node)
    elif isinstance(target, ir.Attribute):
        owner = expressions.evaluate(m, target.value)
        m.node = target
        value = combined(attributes.get(m, owner, target.attr))
        if target.attr not in ("data", "grad"):  # the write has been made; storing it back changes nothing
            _assign_attribute(m, target, owner, value)
        if isinstance(owner, Instance):
            loops.note_counter(m, owner.attributes, target.attr, node)
    elif isinstance(target, ir.Subscript):
        owner, index = expressions.evaluate(m, target.value), expressions.evaluate(m, target.index)
        m.node = target
        _assign_item(m, target, owner, index, combined(subscripts.get(m, owner, index)))


def _run_evaluate(m: Machine, node: ir.Evaluate) -> None:
    match node.value:
        case (
            ir.Call(
                func=ir.Name(id="exit" | "quit")
                | ir.Attribute(value=ir.Name(id="sys" | "os"), attr="exit" | "_exit" | "abort")
            ) as call
        ):
            for argument in call.args:
                expressions.evaluate(m, argument)
            _run_raise(m, node)
        case value:
            expressions.evaluate(m, value)


def _run_delete(m: Machine, node: ir.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ir.Subscript):
            subscripts.delete(m, expressions.evaluate(m, target.value), expressions.evaluate(m, target.index))
        elif isinstance(target, ir.Attribute) and isinstance(owner := expressions.evaluate(m, target.value), Instance):
            attributes.store(m, owner, target.attr, ABSENT)


def _run_return(m: Machine, node: ir.Return) -> None:
    frame = m.frame
    value = None if node.value is None else expressions.evaluate(m, node.value)
    frame.returns.append((m.path, value))
    if len(m.active) == 1 and value is not None:
        m.last_return = m.site(node)
    frame.live = NEVER if m.path == frame.live else m.guards.without(frame.live, m.path)
    m.path = NEVER


def _run_raise(m: Machine, _: ir.Stmt) -> None:
    m.frame.raised = m.guards.either(m.frame.raised, m.path)
    m.path = NEVER


def _run_break(m: Machine, _: ir.Break) -> None:
    if m.frame.loop is not None:
        m.frame.loop.breaks = m.guards.either(m.frame.loop.breaks, m.path)
    m.path = NEVER


def _run_continue(m: Machine, _: ir.Continue) -> None:
    if m.frame.loop is not None:
        m.frame.loop.continues = m.guards.either(m.frame.loop.continues, m.path)
    m.path = NEVER


def _run_assert(m: Machine, node: ir.Assert) -> None:
    """Most assertions check shapes, so only those on settings are worth evaluating."""
    if isinstance(node.test, ir.Const) and not node.test.value:
        never_returns(m)
    elif isinstance(node.test, ir.Call) and last_name(node.test) == "isinstance" and m.path != m.frame.live:
        if not expressions.test(m, node.test):  # this branch is for another kind of value
            _run_raise(m, node)
    elif _is_on_settings(node.test):
        rule_out(m, m.guards.without(m.path, expressions.test(m, node.test)), m.path)


@per_node
def _is_on_settings(test: ir.Expr) -> bool:
    parts = list(walk(test))
    is_plain = all(isinstance(it, _IN_SETTINGS) and getattr(it, "attr", "") not in METADATA for it in parts)
    return is_plain and not (isinstance(test, ir.Compare) and test.ops[0] not in conditions.ORDERINGS)


def never_returns(m: Machine) -> None:
    """The running statement ends the program. Where all of a function would be lost, that may be a misjudgement."""
    frame = m.frame
    if frame.function is not None and frame.function.node.body[-1] is frame.statement:
        _run_raise(m, frame.function.node.body[-1])
    else:
        rule_out(m, m.path, frame.live)


def rule_out(m: Machine, paths: Guard, among: Guard) -> None:
    """Note that no real run takes some paths. If that would leave none, the analysis has misjudged them."""
    if paths and paths != among and not m.catching:
        m.tape.impossible.append(paths)


def _run_if(m: Machine, node: ir.If) -> None:
    guards = m.guards
    entry = m.path
    frame = m.frame
    condition = warm_ups.test(m, node)
    taken = guards.both(entry, condition)
    if taken in (NEVER, entry):
        frame.unmatched = entry
        run_block(m, node.body if taken else node.orelse)
        frame.unmatched = NEVER if taken else frame.unmatched
        return
    skipped = guards.without(entry, condition)
    raised_before = frame.raised
    frame.raised = NEVER
    m.path = taken
    run_block(m, node.body)
    after_body = m.path
    m.path = skipped
    frame.unmatched = skipped
    run_block(m, node.orelse)
    m.path = entry if (after_body, m.path) == (taken, skipped) else guards.either(after_body, m.path)
    if frame.raised not in (NEVER, entry) and not m.catching:
        # Carrying "did not raise" in every later guard would cost much and tell nothing.
        rule_out(m, frame.raised, entry)
        m.path = guards.either(m.path, frame.raised)
        frame.raised = NEVER
    frame.raised = guards.either(raised_before, frame.raised)
    if node.orelse and _is_exhaustive(node):
        rule_out(m, frame.unmatched, entry)


@per_node
def _is_exhaustive(node: ir.If) -> bool:
    """An `if`/`elif` chain that compares one subject with strings or types is taken to cover every case."""
    tests = [node.test]
    link = node
    while len(link.orelse) == 1 and isinstance(link.orelse[0], ir.If):
        link = link.orelse[0]
        tests.append(link.test)
    subjects = set(map(_compared_subject, tests))
    return len(tests) > 1 and not link.orelse and len(subjects) == 1 and None not in subjects


def _compared_subject(test: ir.Expr) -> str | None:
    match test:
        case ir.Compare(left=left, ops=("==" | "in" | "is",), comparators=(right,)) if not isinstance(left, ir.Const):
            is_number = isinstance(right, ir.Const) and not isinstance(right.value, str)
            return None if is_number else unparse(left, 200)
        case ir.Call(func=ir.Name(id="isinstance"), args=(subject, _)):
            return f"type({unparse(subject, 200)})"
        case ir.BoolOp(op="or", left=left, right=right) if _compared_subject(left) == _compared_subject(right):
            return _compared_subject(left)
    return None


def _run_with(m: Machine, node: ir.With) -> None:
    frame = m.frame
    manager = expressions.evaluate(m, node.manager)
    exits: list[Guard] = []

    def body(value: Value) -> None:
        inner = m.frame
        path = m.path
        m.frame = frame
        if node.target is not None:
            assign(m, node.target, value)
        run_block(m, node.body)
        exits.append(m.path)
        m.frame, m.path = inner, path

    def enter(option: Value) -> None:
        m.node = node.manager
        entered = len(exits)
        if isinstance(option, Context):
            option.around(body)
        elif isinstance(option, Instance) and attributes.exists(m, option, "__enter__") == ALWAYS:
            body(calls.call_method(m, option, "__enter__"))
            calls.call_method(m, option, "__exit__", None, None, None)
        if len(exits) == entered:
            ops = len(m.tape.ops)
            body(option if isinstance(option, Unknown) else Unknown())
            m.tape.guesses.ignores_a_wrapper |= len(m.tape.ops) > ops

    if isinstance(manager, Choice) and not any(
        isinstance(option, (Context, Instance)) for _, option in manager.options
    ):
        manager = Unknown()
    m.fork(manager, enter)
    m.path = NEVER
    for path in exits:
        m.path = m.guards.either(m.path, path)


def _run_outer(m: Machine, node: ir.Outer) -> None:
    scope = m.frame.scope
    if scope.kind == "function":
        scope.outer_names = {**(scope.outer_names or {}), **dict.fromkeys(node.names, node.is_global)}


_RUNNERS: dict[type, Callable[[Machine, Any], object]] = {
    ir.Assign: _run_assign,
    ir.Declare: _run_declare,
    ir.AugAssign: _run_augmented,
    ir.Evaluate: _run_evaluate,
    ir.Delete: _run_delete,
    ir.Return: _run_return,
    ir.Raise: _run_raise,
    ir.Break: _run_break,
    ir.Continue: _run_continue,
    ir.Assert: _run_assert,
    ir.If: _run_if,
    ir.With: _run_with,
    ir.Try: lambda m, node: handlers.run_try(m, node),
    ir.Outer: _run_outer,
    ir.For: lambda m, node: loops.run_for(m, node),
    ir.While: lambda m, node: loops.run_while(m, node),
    ir.Function: lambda m, node: definitions.define_function(m, node),
    ir.ClassDef: lambda m, node: definitions.define_class(m, node),
    ir.Import: lambda m, node: imports.run_import(m, node),
    ir.ImportFrom: lambda m, node: imports.run_import_from(m, node),
}
