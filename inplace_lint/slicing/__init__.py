"""Cut a finding's witness from the tape.

A tape holds every branch of an entry point, so slicing first settles on one run in which the hazard happens
(`runs`). Two scribes then write that run down in the language of `witness`, and share how an op, a layer and a
backward are spelled (`scribe`). `patterns` writes only the hazard's own events and makes up the rest, which always
works. `whole_runs` writes everything that leads to them with the program's own arguments, and gives up at the first
thing that the source does not show. Slicing needs no torch.
"""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.patterns import pattern_of
from inplace_lint.slicing.scribe import NotShown
from inplace_lint.slicing.whole_runs import with_whole_run
from inplace_lint.tape import devices
from inplace_lint.tape.events import Tape
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.witness import Witness


def slice_witness(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    """The witness of a hazard of rule `code`, or None if the hazard names no event that could be replayed."""
    if code == "IPL502":
        return Witness(obstacle="a replay cannot show that nothing else uses the graph")
    try:
        witness = pattern_of(code, hazard, tape)
        if witness is None or witness.expects not in ("write_error", "freed_error"):
            return witness
        if hazard.save is not None and devices.needs_gpu(tape, hazard.save, hazard.guard):
            return replace(witness, needs_gpu=True)
        return with_whole_run(witness, hazard, tape)
    except NotShown as reason:
        return Witness(obstacle=str(reason))
    except OutOfBudget:
        return Witness(obstacle="the branches that lead to it are too many to follow")
