"""Decide what a trial shows."""

from __future__ import annotations

import re

from inplace_lint.findings import Status
from inplace_lint.verify.worker import Outcome, Trial
from inplace_lint.witness import Expectation, Observe, Witness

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


def accident(witness: Witness, trial: Trial) -> Outcome | None:
    """The run that failed for a reason other than the hazard, such as a shape that does not fit."""
    if trial.control.error:
        return trial.control
    expected = EXPECTED_ERRORS.get(witness.expects)
    if trial.hazard.error and not (expected and expected.search(trial.hazard.error)):
        return trial.hazard
    return None


def judge(witness: Witness, trial: Trial) -> tuple[Status, str, str]:
    """The status, what torch did, and the numbers that show it."""
    status, detail = _judge(witness, trial)
    shows_numbers = trial.hazard.shown and status != "unverified"
    numbers = f"[{trial.hazard.shown}, ...] where the control has [{trial.control.shown}, ...]"
    return status, detail, numbers if shows_numbers else ""


def _judge(witness: Witness, trial: Trial) -> tuple[Status, str]:
    control, hazard = trial.control, trial.hazard
    if failed := accident(witness, trial):
        subject = "the control fails too" if failed is control else "the replay fails for another reason"
        return "unverified", f"{subject}: {_first_sentence(failed.error)}"
    if hazard.error:
        return "confirmed", f"the replay raises {_first_sentence(hazard.error)}"
    if witness.expects == "deprecation":
        warning = next(filter(None, map(DEPRECATION.match, hazard.warnings)), None)
        if warning and not any(map(DEPRECATION.match, control.warnings)):
            return "confirmed", f"the replay gives {warning.group()}"
        return "refuted", "the replay gives no deprecation warning"
    if witness.expects not in ("difference", "non_finite") or not hazard.shown:
        return "refuted", "the replay runs without an error"
    subject = _observed(witness)
    if not control.finite:
        return "unverified", f"the control's {subject} is not finite"
    if witness.expects == "non_finite":
        if hazard.finite:
            return "refuted", f"the replay's {subject} stays finite"
        return "confirmed", f"the replay's {subject} is not finite"
    if trial.differ:
        return "confirmed", f"the write changes the replay's {subject}"
    return "refuted", f"the write leaves the replay's {subject} as it was"


def _observed(witness: Witness) -> str:
    last = witness.steps[-1]
    if isinstance(last, Observe) and last.gradients:
        return "value or gradient" if last.values else "gradient"
    return "value"


def _first_sentence(error: str) -> str:
    """Torch goes on to advice that does not work, and to shapes that are ours and not the user's."""
    return re.split(r"\. |: \[torch\.", error)[0].rstrip(".")
