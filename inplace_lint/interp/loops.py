"""Loops. How many passes stand for a loop depends on what it does.

A loop over known elements runs in full. One of unknown length that builds or applies layers is assumed to have
exactly two passes, so that tests such as `i == n - 1` stay consistent with each other. A loop that reaches a
milestone or follows a schedule has one exact pass and then one or two with unknown counters, so that
`if step > 1000` is entered too. Such a pass also stands for the middle of a long range, and for the rest of a
table of plain data that is very long, or of which each pass only asks another question about an unknown.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from inplace_lint import conventions
from inplace_lint.facts.scan import facts_of
from inplace_lint.interp import conditions, expressions, iteration, operators, statements, subscripts
from inplace_lint.interp.changes import NOTHING
from inplace_lint.interp.machine import LoopExits, Machine
from inplace_lint.interp.values import (
    Class,
    Dict,
    Function,
    Generator,
    Instance,
    LazySequence,
    Partial,
    Scope,
    Seq,
    SymbolicInfo,
    Unknown,
    Value,
    alternatives,
    now,
)
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.events import Pass, Skipped
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Choice, External

MAX_EXACT_PASSES = 48
MAX_EXACT_ROUNDS = 4  # passes that reach a milestone
MAX_WHILE_ROUNDS = 8
SEARCH_PASSES = 3
MAX_TABLE_PASSES = 200
HURRIED_ROUNDS = 2  # what a loop that trains still gets when the run has to hurry
MAX_ELEMENT_DEPTH = 3
_CODE = (Instance, Function, Partial, Class, External, Dict, Seq)  # what can make a pass do something else
_TRAINING_CALLS = frozenset(("backward", "manual_backward", "step", "zero_grad"))


class _Run:
    """One run of a loop."""

    def __init__(self, m: Machine, node: ir.Node, *, has_like_passes: bool = True) -> None:
        self.m = m
        self.has_like_passes = has_like_passes
        self.node = node
        self.site = m.site(node)
        self.passes = 0
        self.first_counter = len(m.counters)
        self.milestones: set[ir.Node] = set()
        self.found_new_milestone = False
        self.is_cut = False
        place = node, self.site.caller and self.site.caller.node
        self._idle_passes: Counter[tuple[object, ...]] = Counter()  # for each kind of element
        self.identity = object()  # for the tape, which must not keep the machine alive
        self._began = m.time
        self._is_repeat = place in m.loops_run
        self._known_statements = len(m.reached)
        m.loops_run.add(place)

    def repeats_an_earlier_run(self) -> bool:
        """Whether more passes would only show what those of an earlier run did. Nested loops would multiply them."""
        m = self.m
        return self._is_repeat and len(m.reached) == self._known_statements and self._has_reached_all()

    def has_only_computed(self, since: int, *, is_counted: bool) -> bool:
        """As an evaluation or an optimizer's own loop does: a pass that builds no graph leaves none for the next."""
        m = self.m
        if m.managed_depth or m.time == since or m.last_tracked > since:
            return False
        has_written = any(write.time > since for write in m.tape.writes[-1:])
        is_an_update = has_written and not (is_counted or self.milestones or _collects(self.node))
        return not m.host.tracks(m) or (is_an_update and self._has_reached_all())

    def _has_reached_all(self) -> bool:
        return self.m.reached.issuperset(_working_statements(self.node))

    def is_worn_out(self, element: Value = 0) -> bool:
        """Whether a pass is not worth making, since the loop has cost much since it last came to anything new."""
        m = self.m
        if not m.skips_repeats or m.is_importing:
            return False
        if m.repeated_steps[self.node] <= m.limits.repeated_steps or _freezes(self.node):
            return False
        if m.last_tracked > self._began and _fills_places(self.node):
            return False
        parts = _telling_parts(element)
        like_passes = self._idle_passes[tuple(map(_likeness, parts))] if parts else self.passes
        is_enough = like_passes >= 2 and not self.found_new_milestone
        if self._is_repeat and self.passes >= 1:
            is_a_name = str in map(type, parts) and not any(map(m.host.owns, parts))
            is_enough |= not is_a_name and not any(isinstance(it, _CODE) for it in parts)
        if not (is_enough and all(it.statement in m.reached for it in facts_of(self.node).live if not it.is_opt_in)):
            return False
        m.has_skipped_repeats = True
        return True

    def pass_for(self, element: Value, body: Callable[[], object]) -> None:
        """One that only initialises a layer is idle. One that applies, keeps or changes it cannot stand for another."""
        m = self.m
        changes = m.changes
        born = now()
        before = m.last_tracked, changes.count
        oldest = changes.oldest
        changes.oldest = NOTHING
        try:
            self.one_pass(body)
            if changes.oldest >= born and before == (m.last_tracked, changes.count):
                self._idle_passes[tuple(map(_likeness, _telling_parts(element)))] += 1
        finally:
            changes.oldest = min(oldest, changes.oldest)

    def one_pass(self, body: Callable[[], object]) -> None:
        m = self.m
        if m.is_hurried and self.passes and not self.is_cut:
            self._cut_if_possible()
        if self.is_cut:
            return
        first_step = m.budget.spent
        known = m.novelty
        outer = m.loop_pass
        seen = len(m.milestones)
        m.loop_pass = Pass(self.identity, self.site, self.passes, outer)
        m.spend()
        body()
        m.loop_pass = outer
        if m.novelty > known:
            m.repeated_steps[self.node] = 0
        elif self.passes:
            m.repeated_steps[self.node] += m.budget.spent - first_step
        self.passes += 1
        reached = m.milestones[seen:]
        self.found_new_milestone = not self.milestones.issuperset(reached)
        self.milestones.update(reached)

    def _cut_if_possible(self) -> None:
        if not (self.milestones or _calls_training(self.node)):
            self._cut("layers")
        elif self.passes >= HURRIED_ROUNDS:
            self._cut("runs" if self.has_like_passes else "anything")

    def _cut(self, skipped: Skipped) -> None:
        m = self.m
        self.is_cut = True
        variables = m.frame.scope.variables
        used = [variables.get(node.id) for node in walk(self.node) if isinstance(node, ir.Name)]
        message = "the budget ran out in this loop, and its later passes were skipped"
        m.leave_gap("loop", message, used, self.site, skipped)

    def is_open_ended(self) -> bool:
        return bool(self.milestones) or (not _has_known_depth(self.m) and _has_schedule(self.node))

    def may_have_kept_its_graph(self) -> bool:
        """With `retain_graph=step % 4 != 0`, the exact first pass keeps nothing for the second."""
        is_undecided = any(last.retains > ALWAYS for last in self.m.tape.backwards[-1:])
        return bool(self.milestones) and (is_undecided or _detaches_now_and_then(self.node))

    def widen_counters(self) -> None:
        for variables, name in self.m.counters[self.first_counter :]:
            value = variables.get(name)
            if type(value) is int:
                variables[name] = _counter(value)
        del self.m.counters[self.first_counter :]


def _has_known_depth(m: Machine) -> bool:
    """Inside a model, a loop must agree with the one that built its layers. A method that runs alone has none."""
    return bool(m.managed_depth) and m.follows_calls


@per_node
def _has_schedule(loop: ir.Node) -> bool:
    """Whether later passes may do what the first ones do not, as under `if step > 100` or `if step % 4 == 3`."""
    tests = (node.test for node in walk(loop) if isinstance(node, ir.If))
    return _calls_training(loop) or any(_is_threshold(part) for test in tests for part in walk(test))


@per_node
def _working_statements(loop: ir.Node) -> list[ir.Node]:
    return [node for node in walk(loop) if isinstance(node, (ir.Assign, ir.AugAssign, ir.Evaluate))]


@per_node
def _collects(loop: ir.Node) -> bool:
    """A list of batches that came out shorter would shorten the loop that trains on them."""
    return type(loop) is ir.Comprehension or any(type(it) is ir.Yield or last_name(it) == "append" for it in walk(loop))


@per_node
def _freezes(loop: ir.Node) -> bool:
    """Weights that a shortened loop left as they were would give false errors."""
    return any(type(it) is ir.Attribute and it.attr in ("requires_grad", "requires_grad_") for it in walk(loop))


@per_node
def _fills_places(loop: ir.Node) -> bool:
    """A shortened `for i in range(n): parts[i] = net(x)` would leave the graphs of an earlier step in `parts`."""
    if not isinstance(loop, ir.For) or _calls_training(loop):
        return False
    variables = {it.id for it in walk(loop.target) if type(it) is ir.Name}
    targets = [target for it in walk(loop) if type(it) is ir.Assign for target in it.targets]
    indices = [it.index for target in targets for it in walk(target) if type(it) is ir.Subscript]
    return any(type(it) is ir.Name and it.id in variables for index in indices for it in walk(index))


@per_node
def _calls_training(loop: ir.Node) -> bool:
    return any(isinstance(it, ir.Attribute) and it.attr in _TRAINING_CALLS for it in walk(loop))


@per_node
def _detaches_now_and_then(loop: ir.Node) -> bool:
    """As `if step % 10 == 0: state = state.detach()` does."""
    branches = (it for it in walk(loop) if isinstance(it, ir.If) and any(map(_is_threshold, walk(it.test))))
    assigned = (it.value for branch in branches for it in branch.body if isinstance(it, ir.Assign))
    calls = (it for value in assigned for it in walk(value) if isinstance(it, ir.Call))
    return any(conventions.DETACHING.search(last_name(it)) for it in calls)


def _is_threshold(node: ir.Node) -> bool:
    match node:
        case ir.Compare(left=ir.BinOp(op="%")):
            return True
        case ir.Compare(comparators=(ir.Const(value=int(bound)),)):
            return bound > 1
    return (
        isinstance(node, ir.Compare) and node.ops in ((">",), (">=",)) and not isinstance(node.comparators[0], ir.Const)
    )


def _counter(at_least: int) -> Unknown:
    return Unknown(scalar=True, known=SymbolicInfo(at_least=at_least, is_whole=True, is_counter=True))


def note_counter(m: Machine, variables: dict[str, Value], name: str, node: ir.AugAssign) -> None:
    if m.loop_pass is not None and node.op == "+" and type(variables.get(name)) is int:
        m.counters.append((variables, name))


def run_for(m: Machine, node: ir.For) -> None:
    frame = m.frame
    iterable = expressions.evaluate(m, node.iterable)
    outer = frame.loop
    exits = LoopExits()
    frame.loop = exits
    alive = m.path

    def body(item: Value) -> None:
        # A generator hands its values over from its own frame, and on its own paths.
        nonlocal alive
        inner = m.frame
        path = m.path
        m.frame = frame
        m.path = m.guards.both(path, alive)
        if m.path:
            entered = m.path
            frame.statement = node
            _forget_earlier_elements(frame.scope, node.target)
            statements.assign(m, node.target, item)
            _run_body(m, node.body, exits)
            if m.path != entered:
                alive = m.guards.either(m.guards.without(alive, entered), m.path)
        m.frame, m.path = inner, path

    m.node = node.iterable
    run_loop(m, node, iterable, body)
    frame.loop, m.path = outer, alive
    _leave(m, node.orelse, exits)


def _forget_earlier_elements(scope: Scope, target: ir.Expr) -> None:
    """Over optional elements, a loop's variable would become a choice between all of them."""
    for name in getattr(target, "items", (target,)):
        old = scope.variables.get(name.id) if isinstance(name, ir.Name) else None
        if isinstance(name, ir.Name) and isinstance(old, Choice) and len(old.options) > MAX_EXACT_ROUNDS:
            scope.variables[name.id] = Choice(old.options[:1])


def _run_body(m: Machine, body: tuple[ir.Stmt, ...], exits: LoopExits) -> None:
    statements.run_block(m, body)
    m.path = m.guards.either(m.path, exits.continues)
    exits.continues = NEVER


def _leave(m: Machine, orelse: tuple[ir.Stmt, ...], exits: LoopExits) -> None:
    statements.run_block(m, orelse)
    m.path = m.guards.either(m.path, exits.breaks)


def run_while(m: Machine, node: ir.While) -> None:
    frame = m.frame
    outer = frame.loop
    exits = LoopExits()
    frame.loop = exits
    run = _Run(m, node)
    entry = m.path
    finished = NEVER
    while m.path and not run.is_cut and not run.is_worn_out():
        frame.statement = node
        staying = m.guards.both(m.path, expressions.test(m, node.test))
        is_exact = staying == m.path == entry and not isinstance(node.test, ir.Const)
        if not staying or (run.passes >= 2 and not _wants_another(run, is_exact)):
            break
        if run.passes and not is_exact and run.repeats_an_earlier_run():
            break
        if run.passes >= 2 or not is_exact:
            # Flags such as `done` decide the exit, so paths that fail the test must not run the body.
            finished = m.guards.either(finished, m.guards.without(m.path, staying))
            m.path = staying
        if run.passes == 0:
            statements.rule_out(m, finished, entry)
        run.one_pass(lambda: _run_body(m, node.body, exits))
        if run.is_open_ended() and (not is_exact or run.passes >= MAX_EXACT_ROUNDS - 1):
            run.widen_counters()
    frame.loop = outer
    m.path = m.guards.either(m.path, finished)
    _leave(m, node.orelse, exits)


def _wants_another(run: _Run, is_exact: bool) -> bool:
    if run.found_new_milestone and run.passes < MAX_WHILE_ROUNDS:
        return True
    limit = MAX_EXACT_ROUNDS if run.is_open_ended() else MAX_EXACT_PASSES
    return is_exact and run.passes < limit


def run_loop(m: Machine, node: ir.Node, iterable: Value, body: Callable[[Value], None]) -> None:
    source = iteration.source_of(m, iterable)
    if isinstance(source, Choice):
        is_of_streams = all(isinstance(option, LazySequence) for _, option in source.options)
        source = iteration.of_any(m, source) if is_of_streams and _calls_training(node) else iteration.as_seq(m, source)
    elements = map(subscripts.bare, source.items) if isinstance(source, Seq) else ()
    run = _Run(m, node, has_like_passes=all(map(_is_number, elements)))

    def visit(item: Value) -> None:
        if not (run.is_cut or run.is_worn_out(item)):
            run.pass_for(item, lambda: iteration.visit_element(m, item, body))

    if isinstance(source, Generator):
        _consume(m, source, visit)
    elif isinstance(source, Seq):
        iteration.walk_through(m, source, _shortening_searches(m, source, visit))
    else:
        _run_lazy_sequence(run, source, body)


def _leaves(value: Value, depth: int = 0) -> Iterator[Value]:
    for _, option in alternatives(subscripts.bare(value)):
        if type(option) is Seq and depth < MAX_ELEMENT_DEPTH:
            for item in option.items:
                yield from _leaves(item, depth + 1)
        else:
            yield option


def _telling_parts(element: Value) -> list[Value]:
    return [it for it in _leaves(element) if type(it) not in (int, Unknown)]


def _likeness(part: Value) -> object:
    """Layers that a loop built alike are one object. Torch's own, such as two `nn.Conv2d`, differ only in weights."""
    if isinstance(part, Instance) and isinstance(part.contents, Seq):
        return tuple([_likeness(item) for item in _leaves(part.contents)])
    return part.cls if isinstance(part, Instance) and part.cls.scope is None else part


def _is_number(value: Value) -> bool:
    return all(isinstance(it, int) or (isinstance(it, Unknown) and it.scalar) for _, it in alternatives(value))


def _shortening_searches(m: Machine, table: Seq, visit: Callable[[Value], None]) -> Callable[[Value], None]:
    if len(table.items) <= 3 * SEARCH_PASSES:
        return visit
    time = m.time
    variables = m.guards.variable_count
    passes = 0
    is_done = False

    def shortened(item: Value) -> None:
        nonlocal passes, is_done
        if not is_done:
            if passes == SEARCH_PASSES and m.time == time:
                is_costly = m.guards.variable_count >= variables + passes or len(table.items) > MAX_TABLE_PASSES
                is_done = is_costly and subscripts.is_plain_data(m, table)
            passes += 1
            visit(_any_like(item) if is_done else item)

    return shortened


def _any_like(item: Value) -> Value:
    return Seq(item.kind, [*map(_any_like, item.items)]) if isinstance(item, Seq) else Unknown()


def _consume(m: Machine, generator: Generator, visit: Callable[[Value], None]) -> None:
    own_pass = m.loop_pass

    def consume(item: Value) -> None:
        inner = m.loop_pass
        m.loop_pass = own_pass
        visit(item)
        m.loop_pass = inner

    generator.run(consume)


def _run_lazy_sequence(run: _Run, stream: LazySequence, body: Callable[[Value], None]) -> None:
    m = run.m

    def visit(index: Value) -> None:
        run.one_pass(lambda: body(stream.element(run.passes, index)))

    length = iteration.expected_length(m, stream, pin=_has_known_depth(m))
    if not isinstance(stream.length, int):
        m.tape.guesses.loops.add(run.identity)
    while not run.is_cut and (not isinstance(length, int) or run.passes < length):
        if run.is_worn_out():
            run.widen_counters()
            return
        began = m.time
        visit(run.passes)
        if run.has_only_computed(began, is_counted=isinstance(length, int)):
            run.widen_counters()
            return
        is_long = not isinstance(length, int) or (length > MAX_EXACT_ROUNDS and bool(run.milestones))
        if is_long and not m.managed_depth and run.is_open_ended() and run.repeats_an_earlier_run():
            run.widen_counters()
            return
        if not isinstance(length, int) and not run.is_open_ended():
            length = iteration.expected_length(m, stream, pin=True)
        if not isinstance(length, int) or (length > MAX_EXACT_ROUNDS and _has_many_rounds(run, length)):
            _later_passes(run, visit, length)
            return
        if run.passes == 2 and length > MAX_EXACT_PASSES:
            visit(_counter(run.passes))
            visit(length - 1)
            return


def _has_many_rounds(run: _Run, length: int) -> bool:
    return bool(run.milestones) or (length > MAX_EXACT_PASSES and run.is_open_ended())


def _later_passes(run: _Run, visit: Callable[[Value], None], length: Value) -> None:
    m = run.m
    index: Value = run.passes - 1
    for _ in range(2):
        if isinstance(length, int) and run.passes >= length:
            return
        # Another pass follows, so that one was not the last.
        was_last = conditions.ordering(m, ">=", operators.binary(m, "+", index, 1), length)
        if was_last != ALWAYS:
            statements.rule_out(m, m.guards.both(m.path, was_last), m.path)
        run.widen_counters()
        index = _counter(run.passes) if isinstance(index, int) else operators.binary(m, "+", index, 1)
        visit(index)
        if not (run.found_new_milestone or run.may_have_kept_its_graph()):
            return
