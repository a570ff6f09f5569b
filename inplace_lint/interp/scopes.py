"""Names. A module's or class's statements run only when a name that they bind is wanted.

So an entry point reads only the files that it needs, and starts from a world that no other one has touched.
"""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.interp import imports, statements
from inplace_lint.interp.changes import EVERYTHING
from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.values import Deferred, Dict, Scope, Seq, Unknown, Value, alternatives
from inplace_lint.syntax import ir
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, Choice


def lookup(m: Machine, name: str) -> Value:
    scope: Scope | None = m.frame.scope
    module = m.frame.scope
    while scope is not None:
        if (name in scope.variables or scope.pending is not None) and (value := member(m, scope, name)) is not ABSENT:
            return value
        module = scope
        scope = scope.parent
    value = imports.from_stars(m, module, name)
    if value is ABSENT:
        value = imports.builtin(name)
    if value is ABSENT:
        if name in module.variables:  # bound on other paths only
            return Unknown(name)
        value = Unknown(name)
    module.variables[name] = value
    return value


def member(m: Machine, scope: Scope, name: str) -> Value:
    """A name of one scope, or ABSENT."""
    if scope.pending is not None and (scope.started is None or name not in scope.started):
        _run_pending(m, scope, name)
    value = scope.variables.get(name, ABSENT)
    if type(value) is Deferred:
        scope.variables[name] = ABSENT  # an import cycle ends here
        value = scope.variables[name] = value.resolve()
    if type(value) is Choice:
        value = m.narrow(value)
        for _, option in alternatives(value):
            if type(option) is Deferred:
                return m.fork(value, lambda option: option.resolve() if isinstance(option, Deferred) else option)
    return value


def home_of(scope: Scope, name: str) -> Scope:
    """The scope that an assignment to a name changes."""
    if scope.outer_names is None or name not in scope.outer_names:
        return scope
    is_global = scope.outer_names[name]
    while scope.parent is not None:
        scope = scope.parent
        if not is_global and name in scope.variables:
            break
    return scope


def store(m: Machine, name: str, value: Value) -> None:
    frame = m.frame
    scope = frame.scope if frame.scope.outer_names is None else home_of(frame.scope, name)
    within = frame.live
    if scope is not frame.scope:
        member(m, scope, name)
        within = scope.created_under
        if scope.kind == "module":
            m.note_global_store(scope.path, name, value)
    if scope.is_captured:
        born = scope.born if scope.kind == "function" else EVERYTHING  # the others are made when they are first used
        m.note_store(m.changes.variables, name, scope.variables.get(name, ABSENT), value, born)
    if scope.kind != "function" and isinstance(value, (Dict, Seq)):
        value.home = scope.path
    if scope is not frame.scope or scope.kind != "function":
        value = m.updated(scope.variables.get(name, ABSENT), value, within)
    elif m.path != within and name in scope.variables:  # where the first assignment is skipped, a read would raise
        value = m.updated_local(scope.variables[name], value)
    scope.variables[name] = value


def at_import_time(m: Machine, scope: Scope, node: ir.Node, action: Callable[[], Value]) -> Value:
    """Run an action as if its module were being imported, whatever is running now."""
    saved = m.position()
    m.reset_for_import()
    m.path = scope.created_under if scope.kind == "class" else ALWAYS
    m.frame = Frame(scope, node, m.path, outer=m.frame)
    try:
        return action()
    finally:
        m.return_to(saved)


def _run_pending(m: Machine, scope: Scope, name: str) -> None:
    assert scope.pending is not None
    scope.start(name)
    for statement in scope.pending.get(name, ()):
        run_once(m, scope, statement)


def run_once(m: Machine, scope: Scope, statement: ir.Stmt) -> None:
    if scope.start(statement):
        at_import_time(m, scope, statement, lambda: statements.run_block(m, (statement,)))
