"""The other ops that take a hazard's tensor: those that a replay needs too, and those that it has to leave out."""

from __future__ import annotations

from bisect import bisect_left
from typing import cast

from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import BACKWARD_HOOK, Backward, Op, Save, Storage, Tape, Write

MAX_USES = 24  # the latest before the write


def returning_their_argument(tape: Tape, write: Write) -> list[Op]:
    """The tape gives these no handle of their own, so only the source shows that the write is to their result."""
    written, site = wording.written_node(write), write.op.site
    while isinstance(written, ir.Subscript):
        written = written.value
    found = []
    for op in _uses_before(tape, write):
        if op.form is None or op.form.result != "same" or op.form.writes or op.inputs[0].tensor is not write.tensor:
            continue
        match op.site.statement, written:
            case ir.Assign(targets=(ir.Name(id=name),), value=value), ir.Name(id=used) if name == used:
                is_source = value is op.site.node
            case _:
                is_source = written is not None and op.site.node in walk(written)
        if is_source and (op.site.caller, op.site.function) == (site.caller, site.function):
            found.append(op)
    return found[-1:]


def other_saver(tape: Tape, save: Save, write: Write, backward: Backward) -> Op | None:
    """An op that the same write may break, whatever torch says of the one that the finding names."""
    savers = [other.op for other in write.clobbers]
    savers += [op for op in _uses_before(tape, write) if op.form is None and op.name != BACKWARD_HOOK]
    needed = graph.reached(tape.guards, backward)
    return next((op for op in savers if op in needed and op.name != save.op.name), None)


def _uses_before(tape: Tape, write: Write) -> list[Op]:
    if _uses_before not in tape.answers:
        by_storage: dict[Storage, list[Op]] = {}
        for op in tape.ops:
            for storage in {edge.tensor.storage for edge in op.inputs}:
                by_storage.setdefault(storage, []).append(op)
        tape.answers[_uses_before] = by_storage
    uses = cast("dict[Storage, list[Op]]", tape.answers[_uses_before]).get(write.tensor.storage, [])
    end = bisect_left(uses, write.op.time, key=lambda op: op.time)
    return uses[max(end - MAX_USES, 0) : end]
