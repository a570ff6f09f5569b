"""Find shapes at which a witness runs, and replay it there."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.findings import Status
from inplace_lint.verify.judging import accident, judge
from inplace_lint.verify.program import ADAPTATIONS, Adaptation, Plan
from inplace_lint.verify.script import build_script
from inplace_lint.verify.tensors import SHAPE_CHOICES, SPREADS, all_steps
from inplace_lint.verify.worker import Trial
from inplace_lint.witness import Witness

Run = Callable[[str], Trial]

SHAPELESS = ADAPTATIONS.index(Adaptation("shapeless", "like"))


class Replay(Struct, frozen=True):
    """What a witness showed under `plan`."""

    status: Status
    detail: str
    plan: Plan = Plan()
    notes: tuple[str, ...] = ()
    numbers: str = ""


def search(witness: Witness, device: str, run: Run) -> Replay:
    """Loosen a step only when it fails by accident, so the first script that runs is the one that is judged."""
    trials: dict[str, Trial] = {}

    def run_once(text: str) -> Trial:
        if text not in trials:
            trials[text] = run(text)
        return trials[text]

    count = sum(1 for _ in all_steps(witness.steps))
    # A non-finite value depends on every constant, so those are never replaced.
    limit = SHAPELESS if witness.expects == "non_finite" else len(ADAPTATIONS)
    for loosest, start in ((SHAPELESS, 0), (limit, 0), (limit, SHAPELESS)):
        for shape in range(SHAPE_CHOICES):
            adaptations = [start] * count
            while max(adaptations, default=0) < loosest:
                plan = Plan(shape, tuple(adaptations))
                script = build_script(witness, plan, device)
                failed = accident(witness, run_once(script.text))
                if failed is None:
                    return _at_telling_values(witness, plan, device, run_once)
                if failed.line not in script.steps:
                    break
                adaptations[script.steps[failed.line]] += 1
    return replay(witness, Plan(), device, run_once)


def replay(witness: Witness, plan: Plan, device: str, run: Run) -> Replay:
    script = build_script(witness, plan, device)
    status, detail, numbers = judge(witness, run(script.text))
    notes = tuple(f"some arguments of {op} were replaced to fit the replay's shapes" for op in script.replaced)
    unlike = (*witness.notes, witness.left_out, *notes, _loosened(witness, plan))
    if status == "refuted" and (reason := next(filter(None, unlike), None)):
        return Replay("unverified", f"{detail}, but it is not faithful: {reason}", plan, notes)
    return Replay(status, detail, plan, notes, numbers)


def _loosened(witness: Witness, plan: Plan) -> str:
    """Ones may leave a value as it was, and a view that we carve may miss the elements that matter."""
    is_silent = witness.expects in ("difference", "non_finite")
    is_loose = any(ADAPTATIONS[each].operands != "like" for each in plan.adaptations)
    return "its operands were changed to fit its shapes" * (is_silent and is_loose)


def _at_telling_values(witness: Witness, plan: Plan, device: str, run: Run) -> Replay:
    """A ReLU or a clamp leaves some values as they are, so a silent write is refuted only at every spread."""
    first = replay(witness, plan, device, run)
    if witness.expects == "difference" and first.status != "confirmed":
        for spread in range(1, len(SPREADS)):
            wider = replay(witness, replace(plan, spread=spread), device, run)
            if wider.status == "confirmed":
                return wider
    return first
