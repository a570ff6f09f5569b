"""Calls that need not be inlined. Most of a real program is logging, configuration and initialisation."""

from __future__ import annotations

from inplace_lint.entries import relevance
from inplace_lint.interp import calls, containers, unknowns
from inplace_lint.interp.machine import GivenUp, Machine, OptionalCall
from inplace_lint.interp.values import Args, Function, Instance, Seq, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, Value
from inplace_lint.torchmodel import modules

LONG_LEASH = 1200
MODEL_LEASH = 400
SHORT_LEASH = 80
QUIET_CALLS = 2
_GROWING = frozenset(("append", "extend", "insert"))


def call(m: Machine, function: Function, args: Args) -> Value:
    node = function.node
    if not m.active or function.scope.is_model or relevance.leads_to_training(node):
        return calls.call_function(m, function, args)
    if not args.positional and not args.keywords and function.scope.kind == "module":
        return _ask_once(m, function)
    statement = m.frame.statement
    if not m.has_saves and isinstance(statement, ir.Evaluate) and statement.value is m.node:
        return _unless_quiet(m, function, args)
    return _on_leash(m, function, args)


def _leash(m: Machine, function: Function) -> int:
    if m.tape.kind in ("script", "training"):
        return LONG_LEASH
    is_near = (
        function.scope.path == m.home or function.node.name == "__init__" or relevance.handles_tensors(function.node)
    )
    return MODEL_LEASH if is_near else SHORT_LEASH


def _on_leash(m: Machine, function: Function, args: Args) -> Value:
    """Give up a call that runs for long without touching a tensor or making a layer."""
    leash = _leash(m, function)
    share = m.share if function.scope.path == m.home else m.remote_share
    if m.lessons.idle.get(function.node, 0) >= leash or m.lessons.costly.get(function.node, 0) >= share:
        m.gave_up |= function.node in m.lessons.costly
        return _skipped(m, function, args)
    restore, attempt, layers = m.snapshot(), OptionalCall(m.steps, m.time, leash, share), m.made_layers
    m.optional_calls.append(attempt)
    try:
        result = calls.call_function(m, function, args)
    except GivenUp as given_up:
        if given_up.call is not attempt:
            raise
        restore()
        if not given_up.is_idle:
            m.lessons.costly[function.node], m.gave_up = share, True
        elif function.node not in m.lessons.productive:
            m.lessons.idle[function.node] = leash
        return _skipped(m, function, args)
    m.optional_calls.pop()
    if m.made_layers > layers:
        m.lessons.productive.add(function.node)
    return result


def _skipped(m: Machine, function: Function, args: Args) -> Value:
    """A callee that was not followed may have added layers, so those that are known may not be neighbours."""
    for value in (*args.positional, *args.keywords.values()):
        if isinstance(value, Instance) and modules.SEQUENTIAL in value.cls.mro and m.module_depth and not m.has_saves:
            modules.add_unknown_layer(m, value)
        elif isinstance(value, Seq) and value.kind == "list" and not _GROWING.isdisjoint(function.node.calls):
            containers.append(m, value, Unknown())
            value.open = True
    return unknowns.opaque_call(m, args, function.node)


def _ask_once(m: Machine, function: Function) -> Value:
    """A question about the environment, such as `is_available()`, has one answer."""
    answer = m.answers.get(function, ABSENT)
    if answer is not ABSENT:
        return m.narrow(answer)
    before = m.effects, m.time, m.modes
    answer = _on_leash(m, function, Args([]))
    if before == (m.effects, m.time, m.modes) and relevance.is_query(function.node):
        if isinstance(answer, Choice) and m.path != ALWAYS and all(type(v) is bool for _, v in answer.options):
            answer = Unknown(scalar=True)  # its guards hold only on this path
        if isinstance(answer, Unknown) or (isinstance(answer, (*LITERALS, Choice)) and m.path == ALWAYS):
            m.answers[function] = answer
    return answer


def _unless_quiet(m: Machine, function: Function, args: Args) -> Value:
    """Before anything is saved, a procedure that only fills or checks tensors need not be seen again."""
    key = (function.node, *(v.cls.node or v.cls if isinstance(v, Instance) else type(v) for v in args.positional))
    lessons = m.lessons
    if lessons.quiet_calls[key] >= QUIET_CALLS and key not in lessons.loud_calls:
        return None
    before = m.effects, m.modes
    result = _on_leash(m, function, args)
    if before == (m.effects, m.modes) and not m.has_saves:
        lessons.quiet_calls[key] += 1
    else:
        lessons.loud_calls.add(key)
    return result
