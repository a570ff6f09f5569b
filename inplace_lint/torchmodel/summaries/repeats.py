"""A call that this run has made before becomes one op, with the gradients and the saves that it was seen to have.

That needs a call which changed nothing of its caller's, like arguments, and no change since to a name that it read.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from inplace_lint.interp import calls
from inplace_lint.interp.changes import NOTHING
from inplace_lint.interp.values import Args, Function, Value, now
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Op
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import ABSENT
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel import left_calls
from inplace_lint.torchmodel.state import Modes, TorchMachine
from inplace_lint.torchmodel.summaries import links, wear
from inplace_lint.torchmodel.summaries.likeness import Given
from inplace_lint.torchmodel.summaries.outlines import Maker, NoOutline, Outliner, Repeat
from inplace_lint.torchmodel.summaries.shapes import NoShape, of_guard

WORTHWHILE_STEPS = 20
MAX_PATHS = 4  # that are remembered for one call
_ALWAYS_READ = frozenset(("requires_grad", "forward"))


class _Start(Record):
    """Where a run stood when a call began."""

    born: int
    time: int
    steps: int
    path: Guard
    modes: Modes
    evaluating: object
    ops: int
    writes: int
    gaps: int
    impossible: int
    raised: Guard
    entered: int
    repeatable: int
    assigned: int
    decided: int


@dataclass(slots=True, eq=False, kw_only=True)
class Seen:
    start: _Start
    parts: list[Value]
    result: Maker
    sources: set[Op]
    holds_on: Guard  # the paths on which it would have done no more
    ended: int
    last_op: int
    last_entered: int
    changes: list[tuple[Guard, Callable[[], Value]]]
    assigned: frozenset[str]  # `for key in self.state: self.state[key] = 0` mentions none of them
    # Worked out at the first repeat.
    graph: links.Links | None = None
    functions: frozenset[ir.Function] = frozenset()
    attributes: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()


def call(m: TorchMachine, function: Function, args: Args) -> Value:
    if m.skips_repeats and function.node in m.memo.repeats and (result := _repeated(m, function, args)) is not ABSENT:
        return result
    if function.node in m.memo.worn:
        return wear.skipped_call(m, function, args)
    tape = m.tape
    changes = m.changes
    start = _Start(
        born=now(),
        time=m.time,
        steps=m.budget.spent,
        path=m.path,
        modes=m.modes,
        evaluating=m.evaluating,
        ops=len(tape.ops),
        writes=len(tape.writes),
        gaps=len(tape.gaps),
        impossible=len(tape.impossible),
        raised=m.frame.raised,
        entered=len(m.memo.entered),
        repeatable=len(changes.repeatable),
        assigned=len(changes.assigned),
        decided=len(m.decided),
    )
    oldest = changes.oldest
    changes.oldest = NOTHING
    reached = len(m.reached)
    try:
        result = calls.call_function(m, function, args)
        steps = m.budget.spent - start.steps
        is_worthwhile = steps >= WORTHWHILE_STEPS and function.node.name != "__init__"
        if steps > m.limits.worn_steps and len(m.reached) == reached:
            wear.note_idle_call(m, function, result)
        if is_worthwhile and function.node not in m.memo.refused and _has_changed_nothing(m, start):
            with suppress(NoShape, NoOutline):
                _learn(m, function, Given(args), result, start)
        return result
    finally:
        changes.oldest = min(oldest, changes.oldest)


def _has_changed_nothing(m: TorchMachine, start: _Start) -> bool:
    if m.changes.oldest < start.born or m.path != start.path or m.modes != start.modes:
        return False
    if m.frame.raised != start.raised or start.path in m.tape.impossible[start.impossible :]:
        return False  # it raises or exits
    if len(m.tape.gaps) > start.gaps or left_calls.has_trained_since(m, start.time):
        return False
    return all(links.is_new(it.tensor, start.time) and not it.clobbers for it in m.tape.writes[start.writes :])


def _learn(m: TorchMachine, function: Function, given: Given, result: Value, start: _Start) -> None:
    outliner = Outliner(m, given.parts, start.time, start.born)
    seen = Seen(
        start=start,
        parts=given.parts,
        result=outliner.outline(result),
        sources=outliner.sources,
        holds_on=m.path if m.has_relied_on_path(start.decided) else ALWAYS,
        ended=now(),
        last_op=len(m.tape.ops),
        last_entered=len(m.memo.entered),
        changes=m.changes.repeatable[start.repeatable :],
        assigned=frozenset(filter(None, m.changes.assigned[start.assigned :])),
    )
    key = _key(m, function, given, start.evaluating)
    earlier = m.memo.repeats.setdefault(function.node, {}).setdefault(key, [])
    earlier[:] = seen, *earlier[: MAX_PATHS - 1]


def _key(m: TorchMachine, function: Function, given: Given, evaluating: object) -> object:
    """It holds the place of the call, so the code around that has already run once with the real result."""
    modes = m.modes
    switches = of_guard(modes.grad), of_guard(modes.inference), of_guard(modes.autocast), modes.unchecked
    return function.scope, m.node, given.key, switches, modes.copies_saves, evaluating


def _repeated(m: TorchMachine, function: Function, args: Args) -> Value:
    """ABSENT if no like call has been seen, or something that it read has changed."""
    try:
        given = Given(args)
    except NoShape:
        return ABSENT
    earlier = m.memo.repeats[function.node].get(_key(m, function, given, m.evaluating), ())
    if (seen := next((it for it in earlier if m.guards.implies(m.path, it.holds_on)), None)) is None:
        return ABSENT
    if not seen.functions:
        _complete(m, function.node, seen)
    if seen.graph is None or _has_new_state(m, seen):
        return ABSENT
    m.has_skipped_repeats = True
    m.memo.entered += seen.functions
    m.changes.assigned += seen.assigned
    for guard, change in seen.changes:
        m.under(m.guards.given(guard, seen.start.path), change)
    op = links.record_again(m, seen.graph, given.parts)
    m.memo.omissions.repeats[op] = function.node
    if len(seen.sources) <= 1:
        m.memo.omissions.seen.add(op)
    result: Value = seen.result(Repeat(m, given.parts, op))
    return result


def _complete(m: TorchMachine, function: ir.Function, seen: Seen) -> None:
    start = seen.start
    seen.functions = frozenset((function, *m.memo.entered[start.entered : seen.last_entered]))
    attributes, variables = zip(*map(_names_in, seen.functions), strict=True)
    seen.attributes = _ALWAYS_READ.union(seen.assigned, *attributes)
    seen.variables = frozenset[str]().union(*variables)
    ops = m.tape.ops[start.ops : seen.last_op]
    m.spend(len(ops) // 8)
    seen.graph = links.of_call(m, ops, seen.sources, seen.parts, start.time, start.path)


def _has_new_state(m: TorchMachine, seen: Seen) -> bool:
    attributes = m.changes.attributes
    variables = m.changes.variables
    return any(
        attributes.has_changed(seen.attributes, since) or variables.has_changed(seen.variables, since)
        for since in (seen.start.born, seen.ended)
    )


@per_node
def _names_in(function: ir.Function) -> tuple[set[str], set[str]]:
    """The attributes and keys that it mentions, and the variables that are not its own."""
    nodes = list(walk(function))
    attributes = {it.attr for it in nodes if type(it) is ir.Attribute}
    attributes.update(it.value for it in nodes if type(it) is ir.Const and type(it.value) is str and it.value)
    own = {it.name for it in nodes if type(it) is ir.Param}
    targets = (target for it in nodes for target in getattr(it, "targets", (getattr(it, "target", None),)))
    own.update(it.id for target in targets for it in getattr(target, "items", (target,)) if type(it) is ir.Name)
    own -= {name for it in nodes if type(it) is ir.Outer for name in it.names}
    return attributes, {it.id for it in nodes if type(it) is ir.Name} - own
