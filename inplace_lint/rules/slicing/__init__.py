"""Cut a finding's witness from the tape."""

from __future__ import annotations

from inplace_lint.flow.tape import Tape
from inplace_lint.rules.rule import Hazard
from inplace_lint.witness import Witness


def slice_witness(code: str, hazard: Hazard, tape: Tape) -> Witness | None:
    return None
