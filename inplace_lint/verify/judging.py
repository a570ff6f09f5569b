"""Decide what a trial shows."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from inplace_lint.verify.script import Plan
from inplace_lint.verify.worker import Outcome, Trial
from inplace_lint.witness import Expectation

WRITE_ERROR = re.compile(
    r"modified by an inplace operation"
    r"|leaf Variable that requires grad"
    r"|(is being|has been) modified inplace"
    r"|more than one element of the written-to tensor"
    r"|Inference tensors cannot be saved"
    r"|Inplace update to inference tensor"
    r"|functions with out=\.\.\. arguments don't support automatic differentiation"
)
FREED_ERROR = re.compile(r"backward through the graph a second time")
# A torch that has learnt to notice a silent write raises instead, which confirms the hazard too.
EXPECTED_ERRORS: dict[Expectation, re.Pattern[str]] = {
    "write_error": WRITE_ERROR,
    "freed_error": FREED_ERROR,
    "difference": WRITE_ERROR,
    "deprecation": re.compile(r"^TypeError"),  # once torch removes the overload
}
DEPRECATION = re.compile(r".*This overload of \w+ is deprecated")


class Replay(Struct, frozen=True):
    """What some steps showed under `plan`. One that "fails" has the hazard, and its control does not."""

    result: Literal["fails", "quiet", "inconclusive"]
    detail: str
    numbers: str = ""
    notes: tuple[str, ...] = ()
    plan: Plan = Plan()


def accident(trial: Trial, expects: Expectation) -> Outcome | None:
    """The run that failed for a reason other than the hazard, such as a shape that does not fit."""
    if trial.control.error:
        return trial.control
    expected = EXPECTED_ERRORS.get(expects)
    if trial.hazard.error and not (expected and expected.search(trial.hazard.error)):
        return trial.hazard
    return None


def judge(trial: Trial, expects: Expectation, observed: str) -> Replay:
    control = trial.control
    hazard = trial.hazard
    if failed := accident(trial, expects):
        subject = "the control fails too" if failed is control else "the replay fails for another reason"
        return Replay("inconclusive", f"{subject}: {_first_sentence(failed.error)}")
    if hazard.error:
        return Replay("fails", f"the replay raises {_first_sentence(hazard.error)}")
    if expects == "deprecation" and (warning := next(filter(None, map(DEPRECATION.match, hazard.warnings)), None)):
        return Replay("fails", f"the replay gives {warning.group()}")
    if not hazard.shown:
        return Replay("quiet", "the replay runs without an error")
    if not control.finite:
        return Replay("inconclusive", f"the control's {observed} is not finite")
    numbers = f"[{hazard.shown}, ...] where the control has [{control.shown}, ...]"
    if expects == "non_finite" and not hazard.finite:
        return Replay("fails", f"the replay's {observed} is not finite", numbers)
    if expects == "difference" and trial.differ:
        return Replay("fails", f"the write changes the replay's {observed}", numbers)
    return Replay("quiet", f"the replay's {observed} is as sound as the control's", numbers)


def _first_sentence(error: str) -> str:
    """Torch goes on to advice that does not work, and to shapes that are ours and not the user's."""
    return re.split(r"(?<!\.)\. |: \[torch\.", error)[0].rstrip(".")
