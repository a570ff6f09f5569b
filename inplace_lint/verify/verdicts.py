"""Weigh what replays showed.

| replay | if it fails | if it is quiet |
| --- | --- | --- |
| the program's own run | the finding is confirmed | it is refuted, or with a doubt, is a warning |
| its pattern | torch fails on the pattern | the finding stays, since what was made up may be why |
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from inplace_lint.findings import Status, Verdict
from inplace_lint.verify.devices import CPU, Device
from inplace_lint.verify.judging import Replay
from inplace_lint.verify.script import Plan
from inplace_lint.verify.session import Session
from inplace_lint.witness import Steps, Witness

_STATUSES: dict[str, Status] = {"fails": "confirmed", "quiet": "unverified", "inconclusive": "unverified"}


class Judgement(NamedTuple):
    """A verdict, and the replay that it comes from. Torch ran a `disputed` error without complaint."""

    verdict: Verdict
    steps: Steps = ()
    plan: Plan = Plan()
    is_disputed: bool = False


def weigh(witness: Witness, session: Session) -> Judgement:
    if not witness.run or not session.may_use_cpu:
        return _of_pattern(witness, session)
    own = session.replay_on_cpu(witness.run, witness.expects)
    if own.result == "inconclusive" or (own.result == "quiet" and _fails_only_on_gpu(witness, session)):
        return _of_pattern(witness, session)
    detail = own.detail.replace("the replay", "a replay of the program's own ops and sizes", 1)
    verdict = replace(_verdict(own, CPU, session), detail=detail)
    if own.result == "fails":
        return Judgement(replace(verdict, shown="pattern" if witness.meets_unknown_code else "program"), witness.run)
    if witness.doubt:
        return Judgement(replace(verdict, detail=f"{detail}, but {witness.doubt}"), witness.run, is_disputed=True)
    return Judgement(replace(verdict, status="refuted"), witness.run)


def _fails_only_on_gpu(witness: Witness, session: Session) -> bool:
    """A program need not show its move to a GPU: a framework or `torch.set_default_device` may make it."""
    if session.device == CPU or session.replay(witness.pattern, witness.expects)[0].result != "fails":
        return False
    return session.replay_on_cpu(witness.pattern, witness.expects).result != "fails"


def _of_pattern(witness: Witness, session: Session) -> Judgement:
    replay, device = session.replay(witness.pattern, witness.expects)
    verdict = _verdict(replay, device, session)
    verdict = replace(verdict, shown="pattern", notes=witness.notes + verdict.notes)
    if replay.result != "quiet":
        return Judgement(verdict, witness.pattern, replay.plan)
    lacks_kernel = witness.needs_gpu and not device.name.startswith("cuda")
    reason = "only CUDA's kernels make this save" if lacks_kernel else "its sizes and values are made up"
    return Judgement(replace(verdict, detail=f"{verdict.detail}, but {reason}"), witness.pattern, replay.plan)


def _verdict(replay: Replay, device: Device, session: Session) -> Verdict:
    return Verdict(
        status=_STATUSES[replay.result],
        detail=replay.detail,
        torch_version=session.torch_version,
        device=device.name,
        notes=replay.notes,
        numbers=replay.numbers,
    )
