"""What the gradient's route rests on: skipped code and unknown code. Of several routes, the surest one counts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from inplace_lint.engine.drafts import DraftNote
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.tape import graph
from inplace_lint.tape.events import (
    MAY_LACK_WEIGHTS,
    SPELLING,
    UNKNOWN_CALL,
    UNKNOWN_MODULE,
    Backward,
    Input,
    Op,
    Site,
    Storage,
    Tape,
)

Notes: TypeAlias = tuple[DraftNote, ...]

MAX_UNKNOWN_CALLS = 3  # that one finding lists


def notes(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    routes = _Routes(hazard, tape)
    op = hazard.save.op if hazard.save else hazard.op or (hazard.write.op if hazard.write else None)
    found: list[DraftNote] = []
    if (event := hazard.read or hazard.write or hazard.save) is not None:
        # Nothing undoes a checked write, but values can be put back until they are used.
        found += routes.skipped(
            {event.tensor.storage}, hazard.backward.time if hazard.is_silent and hazard.backward else event.time
        )
    if hazard.write is not None:
        found += routes.skipped_before(hazard.write.op)
    if op is not None:
        found += routes.skipped_before(op)
        if op.name == UNKNOWN_MODULE and not (hazard.save and hazard.save.seen_in and hazard.save.seen_in.form):
            is_of_input = hazard.save is not None and hazard.save.slot == "input"
            kept = "its input" if is_of_input else "its weights" if hazard.save else "tensors"
            message = f"{_callee(op.site)} saves {kept} for its backward"
            found.append(DraftNote.at(op.site, "unknown code", message, is_weak=is_of_input))
        if hazard.takes_other_results(tape):
            message = f"the results of {_callee(op.site)} share a graph"
            found.append(DraftNote.at(op.site, "unknown code", message, is_weak=True))
        for backward in filter(None, (hazard.earlier_backward, hazard.backward)):
            found += routes.from_loss(backward, op)
        if hazard.backward is not None:
            found += routes.to_weights(op)
    unknown = sorted(dict.fromkeys(it for it in found if it.kind != "gap"), key=lambda it: not it.is_weak)
    yield from (note for note in found if note.kind == "gap")
    yield from unknown[:MAX_UNKNOWN_CALLS]


class _Routes:
    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        self._hazard = hazard
        self._guards = tape.guards
        self._gaps = [gap for gap in tape.gaps if gap.touched]

    def skipped(self, storages: set[Storage], until: int) -> Notes:
        """The gaps that could have changed these tensors, or what holds them, by some time."""
        message = "the code that was skipped leaves these tensors as they were"
        gaps = (gap for gap in self._gaps if gap.time <= until and not storages.isdisjoint(gap.touched))
        return tuple(DraftNote.at(gap.site, "gap", message, is_weak=True) for gap in gaps)

    def skipped_before(self, op: Op) -> Notes:
        """Once an op has taken its inputs, nothing that happens to them takes it out of the graph."""
        return self.skipped({edge.tensor.storage for edge in op.inputs}, op.time) if self._gaps else ()

    def from_loss(self, backward: Backward, op: Op) -> Notes:
        best: dict[Op, Notes] = {}

        def follow(edges: list[Input], so_far: Notes) -> None:
            for edge in filter(self._carries, edges):
                if edge.source is not None:
                    best[edge.source] = min(best.get(edge.source, so_far), so_far, key=_doubt)

        follow(backward.roots, self.skipped({root.tensor.storage for root in backward.roots}, backward.time))
        for later in graph.reached(self._guards, backward):
            if later.time > op.time and later in best:
                follow(later.inputs, self._through(later, best[later]))
        return best.get(op, ())

    def to_weights(self, op: Op) -> Notes:
        """Why an op needs a gradient at all."""
        save = self._hazard.save
        causes = op.form.saves.get(save.slot) if save and op.form else None
        edges = [edge for edge in op.inputs if causes is None or edge.param in causes]
        best: dict[Op | None, Notes] = {None: ()}

        def surest(taker: Op, edges: list[Input]) -> Notes:
            routes = (best.get(it.source, ()) + _about_weights(taker, it) for it in filter(self._carries, edges))
            return min(routes, key=_doubt, default=())

        for earlier in sorted(_ancestors(edges), key=lambda each: each.time):
            best[earlier] = self._through(earlier, surest(earlier, earlier.inputs))
        return surest(op, edges)

    def _carries(self, edge: Input) -> bool:
        return self._guards.meet(edge.flows, self._hazard.guard)

    def _through(self, op: Op, so_far: Notes) -> Notes:
        own = self.skipped_before(op)
        if op.name in (UNKNOWN_CALL, UNKNOWN_MODULE) and SPELLING not in op.args:
            message = f"gradients pass through {_callee(op.site)}"
            own += (DraftNote.at(op.site, "unknown code", message, is_weak=op.name == UNKNOWN_CALL),)
        return tuple(dict.fromkeys(so_far + own)) if own else so_far


def _about_weights(op: Op, edge: Input) -> Notes:
    if MAY_LACK_WEIGHTS not in op.args or edge.param != "weight":
        return ()
    return (DraftNote.at(op.site, "unknown code", f"{_callee(op.site)} has weights that train", is_weak=True),)


def _doubt(notes: Notes) -> tuple[int, int]:
    return sum(note.is_weak for note in notes), len(notes)


def _ancestors(edges: list[Input]) -> set[Op]:
    found: set[Op] = set()
    pending = edges[:]
    while pending:
        edge = pending.pop()
        if edge.flows and edge.source is not None and edge.source not in found:
            found.add(edge.source)
            pending += edge.source.inputs
    return found


def _callee(site: Site) -> str:
    return wording.code(site.node.func) if isinstance(site.node, ir.Call) else "this code"
