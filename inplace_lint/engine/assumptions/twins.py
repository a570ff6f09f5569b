"""The other runs in which a hazard's lines fail in the same way.

After `if distributed: model = DDP(model)`, one call runs the model's lines once for each value of `model`. The rules
tell the hazard in one of those runs, but it does not depend on the test.
"""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.rule import Hazard
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Op, Tape, Write
from inplace_lint.tape.guards import ALWAYS, Guard

MAX_NODES = 500  # past this, the test is listed as an assumption


def fails_either_way(hazard: Hazard, tape: Tape, test: Guard) -> bool:
    """Whether the same lines fail if `test`, which holds in the hazard's run, does not."""
    guards = tape.guards
    literals = guards.leading_literals(test)
    values = dict.fromkeys(map(guards.negate, literals), False) | dict.fromkeys(literals, True)
    otherwise = guards.without(guards.assuming(hazard.guard, values.get), test)
    if not otherwise:
        return False
    for twin in _twins(hazard, tape):
        otherwise = guards.without(otherwise, twin)
        if guards.is_larger(otherwise, MAX_NODES):
            return False
    return not tape.can_hold(otherwise)


def _twins(hazard: Hazard, tape: Tape) -> Iterator[Guard]:
    guards = tape.guards
    save = hazard.save
    write = hazard.write
    backward = hazard.backward
    if save and write and backward:
        for twin in _runs_of_write(write, tape):
            for broken in (other for other in twin.clobbers if _is_same_line(other.op, save.op)):
                needed = (reach for run, reach in _reaching(backward, broken.op, tape) if run.time > twin.time)
                yield guards.all_of(broken.guard, twin.guard, guards.any_of(needed))
    elif write and not (save or hazard.read or hazard.function_call):
        for twin in _runs_of_write(write, tape):
            if twin.tensor.protection == write.tensor.protection:
                yield guards.all_of(twin.guard, twin.op.grad_mode, twin.leaf if write.leaf else ALWAYS)
    elif hazard.op and hazard.earlier_backward and backward:
        for op in (op for op in tape.ops if _is_same_line(op, hazard.op)):
            for first, frees in _reaching(hazard.earlier_backward, op, tape):
                needed = (reach for run, reach in _reaching(backward, op, tape) if run.time > first.time)
                yield guards.all_of(op.keeps, guards.without(frees, first.retains), guards.any_of(needed))


def _runs_of_write(write: Write, tape: Tape) -> Iterator[Write]:
    return (twin for twin in tape.writes if _is_same_line(twin.op, write.op))


def _reaching(backward: Backward, op: Op, tape: Tape) -> Iterator[tuple[Backward, Guard]]:
    """The runs of a backward's line that reach an op, and when they do."""
    for run in tape.backwards:
        if run.site.node is backward.site.node and (reach := graph.reached(tape.guards, run).get(op)):
            yield run, reach


def _is_same_line(first: Op, second: Op) -> bool:
    return first.site.node is second.site.node and first.name == second.name
