"""Decide from the tape how a hazard can be fixed, and whether that is safe."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.fix.changes import Remedy
from inplace_lint.fix.remedies import calls, carried, overwrites
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import from_proposal
from inplace_lint.rules.rule import Hazard

__all__ = ["TapeIndex", "remedy_for"]

# IPL201 and IPL204 have none: only the author knows where a step or a backward belongs.
_BY_CODE: dict[str, Callable[[TapeIndex, Hazard], Remedy | None]] = {
    **dict.fromkeys(("IPL101", "IPL102", "IPL103", "IPL104", "IPL105"), overwrites.for_rejected),
    **dict.fromkeys(("IPL106", "IPL151"), overwrites.for_rejected),
    "IPL202": overwrites.for_state,
    "IPL203": carried.detach,
    "IPL301": overwrites.for_unchecked,
    "IPL302": overwrites.for_clobbered,
    "IPL303": overwrites.for_clobbered,
    "IPL501": calls.modernise_overload,
    "IPL502": calls.drop_retain_graph,
}


def remedy_for(code: str, hazard: Hazard, scene: TapeIndex) -> Remedy | None:
    if hazard.remedy is not None:
        return from_proposal(scene, hazard.remedy)
    return _BY_CODE[code](scene, hazard) if code in _BY_CODE else None
