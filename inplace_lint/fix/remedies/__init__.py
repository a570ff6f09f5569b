"""Work out from the tape what to do about a hazard: the help, the edit that follows it, and whether that is safe."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from inplace_lint.fix.remedies import carried, overwrites
from inplace_lint.fix.remedies.imports import with_imports
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import ways_out, wording
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape.guards import OutOfBudget

__all__ = ["TapeIndex", "remedy_for"]

_BY_CODE: dict[str, Callable[[TapeIndex, Hazard], Remedy | None]] = {
    **dict.fromkeys(("IPL101", "IPL102", "IPL103", "IPL104", "IPL105", "IPL106", "IPL151"), overwrites.for_rejected),
    "IPL201": lambda index, hazard: ways_out.for_step(index.tape, index.project, hazard),
    "IPL202": overwrites.for_state,
    "IPL203": carried.detach,
    "IPL204": lambda index, hazard: ways_out.for_freed(index.tape, index.project, hazard),
    "IPL301": overwrites.for_unchecked,
    "IPL302": overwrites.for_clobbered,
    "IPL303": overwrites.for_clobbered,
}


def remedy_for(code: str, hazard: Hazard, index: TapeIndex) -> Remedy | None:
    try:
        remedy = hazard.remedy or (_BY_CODE[code](index, hazard) if code in _BY_CODE else None)
    except OutOfBudget:  # the finding stands, with its rule's help
        return None
    if remedy is None:
        return None
    entry = wording.chain(hazard.site)[0].path
    if index.tape.kind == "script" and all(change.path == entry for change in remedy.changes):
        remedy = replace(remedy, script=entry)
    return with_imports(index, remedy)
