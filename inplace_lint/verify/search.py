"""Find a plan under which some steps run, and replay them under it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from inplace_lint.verify.judging import Replay, accident, judge
from inplace_lint.verify.samples import FITS, SPREADS
from inplace_lint.verify.script import Plan, build_script
from inplace_lint.verify.worker import Trial
from inplace_lint.witness import Expectation, Steps

Run = Callable[[str], Trial]

LOOSEST = len(FITS) - 1


def search(steps: Steps, expects: Expectation, run: Run) -> Replay:
    """On the CPU, where an index that does not fit cannot spoil a CUDA context."""
    run = cache(run)
    plan = _fitting_plan(steps, expects, run, start=0) or _fitting_plan(steps, expects, run, start=LOOSEST) or Plan()
    first = replay(steps, expects, plan, "cpu", run)
    if expects == "difference" and first.result != "fails":
        for spread in range(1, len(SPREADS)):
            wider = replay(steps, expects, replace(plan, spread=spread), "cpu", run)
            if wider.result == "fails":
                return wider
    return first


def replay(steps: Steps, expects: Expectation, plan: Plan, device: str, run: Run) -> Replay:
    trial = run(build_script(steps, plan, device).text)
    return replace(judge(trial, expects, observed=steps[-1].name), plan=plan)


def _fitting_plan(steps: Steps, expects: Expectation, run: Run, start: int) -> Plan | None:
    """Loosen a step only when it fails by accident, so the first script that runs is the one that is judged."""
    fits = [start] * len(steps)
    while True:
        plan = Plan(tuple(fits))
        script = build_script(steps, plan, "cpu")
        failed = accident(run(script.text), expects)
        if failed is None:
            return plan
        culprit = script.steps.get(failed.line)
        if culprit is None or steps[culprit].form is None or fits[culprit] == LOOSEST:
            return None
        fits[culprit] += 1
