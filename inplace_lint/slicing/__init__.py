"""Cut a finding's witness from the tape."""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.builder import NoWitness
from inplace_lint.slicing.stories import arrange
from inplace_lint.slicing.transcribing import transcribe
from inplace_lint.tape.events import Tape
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.witness import Witness


def slice_witness(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    """The witness of a hazard of rule `code`, or None if the hazard names no event that could be replayed."""
    try:
        witness = arrange(code, hazard, tape)
        if witness is None or witness.needs_gpu or witness.expects not in ("write_error", "freed_error"):
            return witness
        return replace(witness, transcript=transcribe(hazard, tape))
    except NoWitness as reason:
        return Witness(obstacle=str(reason))
    except OutOfBudget:
        return Witness(obstacle="the branches that lead to it are too many to follow")
