"""Decide from the tape how a hazard can be fixed, and whether that is safe."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.fix.changes import Remedy
from inplace_lint.fix.remedies import calls, carried, overwrites, ways
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import from_proposal
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape.guards import OutOfBudget

__all__ = ["TapeIndex", "remedy_for"]

_BY_CODE: dict[str, Callable[[TapeIndex, Hazard], Remedy | None]] = {
    **dict.fromkeys(("IPL101", "IPL102", "IPL103", "IPL104", "IPL105"), overwrites.for_rejected),
    **dict.fromkeys(("IPL106", "IPL151"), overwrites.for_rejected),
    **dict.fromkeys(("IPL201", "IPL204"), ways.first_that_fits),
    "IPL202": overwrites.for_state,
    "IPL203": carried.detach,
    "IPL301": overwrites.for_unchecked,
    "IPL302": overwrites.for_clobbered,
    "IPL303": overwrites.for_clobbered,
    "IPL501": calls.modernise_overload,
    "IPL502": calls.drop_retain_graph,
}


def remedy_for(code: str, hazard: Hazard, index: TapeIndex) -> Remedy | None:
    if hazard.remedy is not None:
        return from_proposal(index, hazard.remedy)
    try:
        return _BY_CODE[code](index, hazard) if code in _BY_CODE else None
    except OutOfBudget:  # the finding stands without a fix
        return None
