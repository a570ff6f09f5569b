"""Cut a finding's witness from the tape."""

from __future__ import annotations

from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.builder import NoWitness
from inplace_lint.slicing.stories import tell
from inplace_lint.tape.events import Tape
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.witness import Witness


def slice_witness(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    """The witness of a hazard of rule `code`, or None if the hazard names no event that could be replayed."""
    try:
        return tell(code, hazard, tape)
    except NoWitness as reason:
        return Witness(obstacle=str(reason))
    except OutOfBudget:
        return Witness(obstacle="the branches that lead to it are too many to follow")
