"""Hazards that rest on an assumption about gradients, worded by the rule that they would otherwise belong to."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from inplace_lint.rules.checks import inference_tensor_saved, leaf_write, out_with_grad, protected_view_write
from inplace_lint.rules.rule import Hazard
from inplace_lint.rules.writes import Evidence, Fault, Kind, faults, overwritten
from inplace_lint.tape.events import Tape

_STORIES: dict[Kind, Callable[[Fault], Hazard]] = {
    "value": overwritten,
    "activation": overwritten,
    "state": overwritten,
    "leaf": leaf_write.describe,
    "view": protected_view_write.describe,
    "inference": inference_tensor_saved.describe,
    "out": out_with_grad.describe,
}


def conditional_hazards(tape: Tape, evidence: Evidence) -> Iterator[Hazard]:
    for fault in faults(tape):
        if fault.evidence == evidence and fault.kind in _STORIES:
            hazard = _STORIES[fault.kind](fault)
            hazard.message = f"{_assumption(tape, fault)}, {hazard.message}"
            yield hazard


def _assumption(tape: Tape, fault: Fault) -> str:
    involved = tape.guards.variables(fault.guard)
    for doubt, name in tape.doubts.items():
        if doubt in involved and tape.guards.meet(fault.guard, doubt) and doubt not in tape.resolved:
            if name.startswith("`"):  # it is worded already
                return f"if {name}"
            return f"if `{name}` needs a gradient" if name.isidentifier() else "if its input needs a gradient"
    return "if this function's result is backpropagated"
