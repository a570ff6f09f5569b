"""Loops. How many passes stand for a loop depends on what it does.

A loop over known elements runs in full. One of unknown length that builds or applies layers is assumed to have
exactly two passes, so that tests such as `i == n - 1` stay consistent with each other. A training loop has one
exact pass and then one or two with unknown counters, so that `if step > 1000` is entered too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from inplace_lint.interp import conditions, expressions, iteration, operators, statements
from inplace_lint.interp.machine import LoopExits, Machine
from inplace_lint.interp.values import Generator, LazySequence, Seq, SymbolicInfo, Unknown
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Pass
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Choice, Value

MAX_EXACT_PASSES = 48
MAX_EXACT_TRAINING_PASSES = 4
MAX_TRAINING_PASSES = 8  # over known elements, which may each be another network
MAX_LOOP_STEPS = 4000
MAX_LAYER_LOOP_STEPS = 400  # after that, only the last pass of a range is run
_TRAINING_CALLS = ("backward", "step", "zero_grad", "manual_backward")


class _Run:
    """One run of a loop."""

    def __init__(self, m: Machine, node: ir.Node) -> None:
        self.m = m
        self.node = node
        self.site = m.site(node)
        self.passes = 0
        self.first_step = m.steps
        self.first_counter = len(m.counters)
        self.backward_sites: set[ir.Node] = set()
        self.found_new_backward = False

    def one_pass(self, body: Callable[[], object]) -> None:
        m = self.m
        m.spend()
        outer, seen = m.loop_pass, len(m.tape.backwards)
        m.loop_pass = Pass(self, self.site, self.passes, outer)
        body()
        m.loop_pass = outer
        self.passes += 1
        sites = {backward.site.node for backward in m.tape.backwards[seen:]}
        self.found_new_backward = not sites <= self.backward_sites
        self.backward_sites |= sites

    def trains(self) -> bool:
        return bool(self.backward_sites) or (not self.m.module_depth and _mentions_training(self.node))

    def is_costly(self) -> bool:
        is_in_model = self.m.module_depth and not self.backward_sites
        return self.m.steps - self.first_step > (MAX_LAYER_LOOP_STEPS if is_in_model else MAX_LOOP_STEPS)

    def widen_counters(self) -> None:
        for variables, name in self.m.counters[self.first_counter :]:
            value = variables.get(name)
            if type(value) is int:
                variables[name] = _counter(value)
        del self.m.counters[self.first_counter :]


@lru_cache(maxsize=1024)
def _mentions_training(loop: ir.Node) -> bool:
    return any(
        isinstance(node, ir.Attribute) and (node.attr in _TRAINING_CALLS or node.attr.startswith(("train_", "update")))
        for node in walk(loop)
    )


def _counter(at_least: int) -> Unknown:
    return Unknown(scalar=True, known=SymbolicInfo(at_least=at_least))


def note_counter(m: Machine, variables: dict[Any, Value], name: str, node: ir.AugAssign) -> None:
    if m.loop_pass is not None and node.op == "+" and type(variables.get(name)) is int:
        m.counters.append((variables, name))


def run_for(m: Machine, node: ir.For) -> None:
    frame = m.frame
    iterable = expressions.evaluate(m, node.iterable)
    outer, exits = frame.loop, LoopExits()
    frame.loop = exits
    alive = m.path

    def body(item: Value) -> None:
        # A generator hands its values over from its own frame, and on its own paths.
        nonlocal alive
        inner, path = m.frame, m.path
        m.frame, m.path = frame, m.guards.both(path, alive)
        if m.path:
            entered, frame.statement = m.path, node
            statements.assign(m, node.target, item)
            _run_body(m, node.body, exits)
            if m.path != entered:
                alive = m.guards.either(m.guards.without(alive, entered), m.path)
        m.frame, m.path = inner, path

    m.node = node.iterable
    run_loop(m, node, iterable, body)
    frame.loop, m.path = outer, alive
    _leave(m, node.orelse, exits)


def _run_body(m: Machine, body: tuple[ir.Stmt, ...], exits: LoopExits) -> None:
    statements.run_block(m, body)
    m.path, exits.continues = m.guards.either(m.path, exits.continues), NEVER


def _leave(m: Machine, orelse: tuple[ir.Stmt, ...], exits: LoopExits) -> None:
    statements.run_block(m, orelse)
    m.path = m.guards.either(m.path, exits.breaks)


def run_while(m: Machine, node: ir.While) -> None:
    frame = m.frame
    outer, exits = frame.loop, LoopExits()
    frame.loop = exits
    run, entry, finished = _Run(m, node), m.path, NEVER
    while m.path:
        frame.statement = node
        staying = m.guards.both(m.path, expressions.test(m, node.test))
        is_exact = staying == m.path == entry and not isinstance(node.test, ir.Const)
        if not staying or (run.passes >= 2 and not _wants_another(run, is_exact)):
            break
        if run.passes >= 2 or not is_exact:
            # Flags such as `done` decide the exit, so paths that fail the test must not run the body.
            finished, m.path = m.guards.either(finished, m.guards.without(m.path, staying)), staying
        if run.passes == 0:
            statements.rule_out(m, finished, entry)
        run.one_pass(lambda: _run_body(m, node.body, exits))
        if run.trains() and (not is_exact or run.passes >= MAX_EXACT_TRAINING_PASSES - 1):
            run.widen_counters()
    frame.loop = outer
    m.path = m.guards.either(m.path, finished)
    _leave(m, node.orelse, exits)


def _wants_another(run: _Run, is_exact: bool) -> bool:
    if run.found_new_backward and run.passes < MAX_TRAINING_PASSES:
        return True
    limit = MAX_EXACT_TRAINING_PASSES if run.trains() else MAX_EXACT_PASSES
    return is_exact and run.passes < limit and not run.is_costly()


def run_loop(m: Machine, node: ir.Node, iterable: Value, body: Callable[[Value], None]) -> None:
    source = iteration.source_of(m, iterable)
    if isinstance(source, Choice):
        source = iteration.as_seq(m, source)
    run = _Run(m, node)

    def visit(item: Value) -> None:
        if not run.backward_sites or run.passes < MAX_TRAINING_PASSES:
            run.one_pass(lambda: iteration.visit_element(m, item, body))

    if isinstance(source, Generator):
        _consume(m, source, visit)
    elif isinstance(source, Seq):
        for item in iteration.as_seq(m, source).items:
            visit(item)
    else:
        _run_stream(run, source, body)


def _consume(m: Machine, generator: Generator, visit: Callable[[Value], None]) -> None:
    own_pass = m.loop_pass

    def consume(item: Value) -> None:
        inner, m.loop_pass = m.loop_pass, own_pass
        visit(item)
        m.loop_pass = inner

    generator.run(consume)


def _run_stream(run: _Run, stream: LazySequence, body: Callable[[Value], None]) -> None:
    m = run.m

    def visit(index: Value) -> None:
        run.one_pass(lambda: body(stream.element(run.passes, index)))

    length = iteration.expected_length(m, stream, pin=bool(m.module_depth))
    while not isinstance(length, int) or run.passes < length:
        visit(run.passes)
        if not isinstance(length, int) and not run.trains():
            length = iteration.expected_length(m, stream, pin=True)
        if not isinstance(length, int) or (length > MAX_EXACT_TRAINING_PASSES and _is_long_training(run, length)):
            _later_passes(run, visit, length)
            return
        if 2 <= run.passes < length and (length > MAX_EXACT_PASSES or (length > 3 and run.is_costly())):
            visit(length - 1)
            return


def _is_long_training(run: _Run, length: int) -> bool:
    return bool(run.backward_sites) or (length > MAX_EXACT_PASSES and run.trains())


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
        index = _counter(run.passes)
        visit(index)
        if not run.found_new_backward:
            return
