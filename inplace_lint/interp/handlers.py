"""`try` statements.

Handlers run on the paths that reach a `raise`. Unknown code may fail too, so a handler that does work of its own is
also a branch, taken in place of the body:

    try:
        out = fused_attention(q, k, v)
    except RuntimeError:
        out = (q @ k.T).softmax(-1) @ v
"""

from __future__ import annotations

import sys

from inplace_lint.interp import conditions, statements
from inplace_lint.interp.machine import Machine
from inplace_lint.syntax import ir
from inplace_lint.syntax.bindings import names_bound
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.tape.guesses import Failure


def run_try(m: Machine, node: ir.Try) -> None:
    guards = m.guards
    frame = m.frame
    entry = m.path
    fallbacks = _fallbacks(node) or _keeping_a_default(m, node)
    failed = guards.both(entry, _failure(m, node)) if fallbacks else NEVER
    raised_before = frame.raised
    frame.raised = NEVER
    m.path = guards.without(entry, failed)
    m.catching += bool(node.handlers)
    statements.run_block(m, node.body)
    m.catching -= bool(node.handlers)
    caught = NEVER
    if node.handlers:
        caught = frame.raised
        frame.raised = NEVER
        m.path = guards.without(m.path, caught)
    statements.run_block(m, node.orelse)
    _run_one_of(m, node.handlers, caught)
    _run_one_of(m, fallbacks, failed)
    frame.raised = guards.either(raised_before, frame.raised)
    if node.final:
        finished = m.path
        m.path = entry
        live = frame.live
        frame.live = guards.either(frame.live, entry)
        statements.run_block(m, node.final)
        m.path = guards.both(finished, m.path)
        frame.live = live


def _run_one_of(m: Machine, handlers: tuple[tuple[ir.Stmt, ...], ...], paths: Guard) -> None:
    """Types of exceptions are not followed, so any handler may be the one."""
    guards = m.guards
    finished = m.path
    for handler in handlers if paths else ():
        m.path = paths if handler is handlers[-1] else guards.both(paths, guards.fresh())
        paths = guards.without(paths, m.path)
        statements.run_block(m, handler)
        finished = guards.either(finished, m.path)
    m.path = finished


@per_node
def _fallbacks(node: ir.Try) -> tuple[tuple[ir.Stmt, ...], ...]:
    """The handlers that do more than report, skip or raise."""
    goes_on = (handler for handler in node.handlers if handler and not isinstance(handler[-1], ir.Raise))
    return tuple(handler for handler in goes_on if any(_works(part) for it in handler for part in walk(it)))


def _keeping_a_default(m: Machine, node: ir.Try) -> tuple[tuple[ir.Stmt, ...], ...]:
    """After `fused = None`, a handler that passes over a failed `import fused` is a fallback too."""
    names = (name for it in node.body for name in names_bound(it)) if node.modules else ()
    if m.frame.scope.variables.keys().isdisjoint(names):
        return ()
    return tuple(handler for handler in node.handlers if ir.Raise not in map(type, handler))


def _works(node: ir.Node) -> bool:
    if isinstance(node, ir.Call):
        return last_name(node).endswith("_") or last_name(node) in ("backward", "step", "append")
    if isinstance(node, ir.Return):
        return node.value is not None
    return isinstance(node, (ir.Assign, ir.Declare, ir.AugAssign, ir.Function, ir.ClassDef, ir.Import, ir.ImportFrom))


def _failure(m: Machine, node: ir.Try) -> Guard:
    """When the body fails. It is the same each time, as it is for a missing package or an unsupported kernel."""
    scope = m.frame.scope
    optional = [name for name in node.modules if not _is_present(m, name)]
    if node.modules and not optional:
        return NEVER  # the handler is for another version or another layout of folders
    facts = m.externals.derive("failures")
    question = optional[0] if optional else (scope.path, node.at)
    is_new = question not in facts.answers
    guard = conditions.ask(m, facts, question)
    if is_new and not scope.is_model:
        m.tape.guesses.failures.append(Failure(m.site(node), guard, optional[0] if optional else ""))
    return guard


def _is_present(m: Machine, module: str) -> bool:
    name = module.lstrip(".")
    package = name.partition(".")[0]
    level = len(module) - len(name)
    if not level and (package == "torch" or package in sys.stdlib_module_names):
        return True
    return m.project.resolve(m.frame.scope.path, name, level) is not None
