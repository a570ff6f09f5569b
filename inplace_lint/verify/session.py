"""One run of the verifier: find a torch, choose a device, and give each witness a verdict."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from inplace_lint.findings import Evidence, Finding, Verdict
from inplace_lint.verify.cache import ReplayCache
from inplace_lint.verify.devices import CPU, DEVICE_FAILURE, Device, check_device_name, choose_device, fallback_notice
from inplace_lint.verify.interpreters import candidate_interpreters, named_interpreter
from inplace_lint.verify.options import Verification, VerifyError, VerifyOptions
from inplace_lint.verify.program import Plan, Unreplayable
from inplace_lint.verify.repro import ReproFolder
from inplace_lint.verify.search import Replay, replay, search
from inplace_lint.verify.transcripts import Basis, replay_transcript
from inplace_lint.verify.worker import Trial, Worker, WorkerError
from inplace_lint.witness import Witness

HOW_TO_GET_TORCH = "install inplace-lint[verify], or name your training environment's interpreter with --python"


class _Judgement(NamedTuple):
    verdict: Verdict
    plan: Plan = Plan()
    basis: Basis = "steps"


class Session:
    """Replays with one interpreter's torch. Raises `WorkerError` if it has none that works."""

    def __init__(self, worker: Worker, options: VerifyOptions) -> None:
        self.notices: list[str] = []
        self._worker = worker
        self._automatic = options.device == "auto"
        if options.device == "cpu":
            worker.hide_gpus()
        self._torch = worker.locate()
        self._device = choose_device(options.device, worker, self._torch, self.notices)
        self._cache = ReplayCache(options.cache_dir, self._torch.version)
        self._by_steps: dict[Witness, tuple[Replay, Device]] = {}

    def verdict(self, witness: Witness) -> _Judgement:
        """Only the program's own ops and sizes confirm a finding, or hide it. A pattern does neither."""
        own = None
        if witness.transcript is not None and (self._device == CPU or self._automatic):
            own = self._replay_transcript(witness)
        if own is not None and own.status == "confirmed":
            assert witness.transcript is not None
            shown: Evidence = "pattern" if witness.transcript.meets_unknown_code else "program"
            return _Judgement(self._verdict(own, CPU, shown=shown), basis="transcript")
        pattern = replace(witness, transcript=None)
        result, device = self._replay_steps(pattern)
        if own is not None and own.status == "refuted" and not self._fails_only_on(device, pattern, result):
            assert witness.transcript is not None
            if not witness.transcript.other_runs and not witness.doubt:
                return _Judgement(self._verdict(own, CPU), basis="transcript")
            detail = f"{own.detail}, but {witness.doubt or 'this code has other runs'}"
            return _Judgement(self._verdict(Replay("unverified", detail), CPU), result.plan, "disputed")
        basis: Basis = "steps"
        if result.status == "refuted":
            is_error = witness.expects in ("write_error", "freed_error")
            reason = "only CUDA's kernels make this save" if witness.needs_gpu else "its sizes and values are made up"
            result = replace(result, status="unverified", detail=f"{result.detail}, but {reason}")
            basis = "disputed" if is_error and not witness.needs_gpu else basis
        result = replace(result, notes=witness.notes + result.notes)
        return _Judgement(self._verdict(result, device, shown="pattern"), result.plan, basis)

    def _verdict(self, result: Replay, device: Device, shown: Evidence = "program") -> Verdict:
        return Verdict(
            status=result.status,
            detail=result.detail,
            torch_version=self._torch.version,
            device=device.name,
            notes=result.notes,
            shown=shown,
            numbers=result.numbers,
        )

    def _fails_only_on(self, device: Device, pattern: Witness, result: Replay) -> bool:
        """A program need not show its move to a GPU: a framework or `torch.set_default_device` may make it."""
        if device == CPU or result.status != "confirmed":
            return False
        try:
            return self._replay_on(pattern, CPU).status != "confirmed"
        except _ReplayFailure:
            return True

    def _replay_transcript(self, witness: Witness) -> Replay:
        try:
            if (result := self._cache.get(witness, CPU)) is None:
                result = replay_transcript(witness, self._run)
                self._cache.put(witness, CPU, result)
        except (Unreplayable, _ReplayFailure) as reason:
            return Replay("unverified", str(reason))
        return result

    def _replay_steps(self, witness: Witness) -> tuple[Replay, Device]:
        if witness in self._by_steps:
            return self._by_steps[witness]
        try:
            result, device = self._replay(witness)
        except Unreplayable as reason:
            result, device = Replay("unverified", str(reason)), self._device
        return self._by_steps.setdefault(witness, (result, device))

    def _replay(self, witness: Witness) -> tuple[Replay, Device]:
        device = self._device
        try:
            result = self._replay_on(witness, device)
        except _ReplayFailure as failure:
            self._worker.close()
            if device == CPU or not self._automatic:
                return Replay("unverified", str(failure)), device
            self.notices.append(fallback_notice(device.name, str(failure)))
            self._worker.hide_gpus()
            self._device = CPU
            return self._replay(witness)
        if result.status != "confirmed" and device != CPU and self._automatic:
            try:
                on_cpu = self._replay_on(witness, CPU)
            except _ReplayFailure:
                return result, device
            # Kernels differ in what they save, and nobody said that the program will run on this device.
            if on_cpu.status not in ("unverified", result.status):
                note = f"replayed on the CPU, because on {device.name} {result.detail}"
                return replace(on_cpu, notes=(*on_cpu.notes, note)), CPU
        return result, device

    def _replay_on(self, witness: Witness, device: Device) -> Replay:
        result = self._cache.get(witness, device)
        if result is None:
            self._worker.load()
            if device == CPU:
                result = search(witness, device.name, self._run)
            else:
                # Shapes are found on the CPU, where an index that does not fit cannot spoil the CUDA context.
                rehearsal = search(witness, CPU.name, self._run)
                result = replay(witness, rehearsal.plan, device.name, self._run)
            self._cache.put(witness, device, result)
        return result

    def _run(self, script: str) -> Trial:
        try:
            trial = self._worker.run(script)
        except WorkerError as error:
            raise _ReplayFailure(str(error)) from None
        for outcome in (trial.control, trial.hazard):
            if DEVICE_FAILURE.search(outcome.error):
                raise _ReplayFailure(outcome.error.split(". ")[0])
        return trial


class _ReplayFailure(Exception):
    """The process or the device failed during one replay. That says nothing about the witness, so it is not cached."""


def verify(findings: Sequence[Finding], options: VerifyOptions) -> Verification:
    check_device_name(options.device)
    named = named_interpreter(options.python) if options.python else None
    root = os.path.abspath(options.root)
    repro = ReproFolder(options.repro_dir, root) if options.repro_dir else None

    witnesses = dict.fromkeys(each.witness for each in findings if each.witness and not each.witness.obstacle)
    verdicts: dict[Witness, _Judgement] = {}
    notices: list[str] = []
    if witnesses:
        checked = _checked_folders(findings, root)
        verdicts, notices = _replay_all(list(witnesses), named, checked, options)

    verified = []
    for finding in findings:
        witness = finding.witness or Witness(obstacle="this finding has no replay")
        unasked = _Judgement(Verdict(detail=witness.obstacle or "torch is not available"))
        verdict, plan, basis = verdicts.get(witness, unasked)
        verified.append(replace(finding, verdict=verdict, level="warning" if basis == "disputed" else finding.level))
        if repro is not None:
            repro.write(verified[-1], None if basis == "transcript" else plan)
    if repro is not None and (count := len(repro.written)):
        notices.append(f"wrote {count} replay script{'s' * (count > 1)} to {options.repro_dir}")
    return Verification(tuple(verified), tuple(notices))


def _replay_all(
    witnesses: list[Witness], named: str | None, checked: list[str], options: VerifyOptions
) -> tuple[dict[Witness, _Judgement], list[str]]:
    """Use the first interpreter whose torch works."""
    problems: list[str] = []
    for python in [named] if named else candidate_interpreters():
        worker = Worker(python, checked)
        try:
            session = Session(worker, options)
            verdicts = {witness: session.verdict(witness) for witness in witnesses}
            return verdicts, [f"skipped {problem}" for problem in problems] + session.notices
        except WorkerError as error:
            if named:
                raise VerifyError(f"--python {options.python}: {error}") from None
            if worker.has_torch:
                problems.append(f"the torch of {python}, which fails to load: {error}")
        finally:
            worker.close()
    cause = f"found only {problems[0]}" if problems else "torch was not found"
    if options.required or options.device not in ("auto", "cpu"):
        raise VerifyError(f"cannot verify: {cause}; {HOW_TO_GET_TORCH}")
    return {}, [f"findings are unverified: {cause}; {HOW_TO_GET_TORCH}"]


def _checked_folders(findings: Sequence[Finding], root: str) -> list[str]:
    paths = {finding.location.path for finding in findings}
    paths.update(related.location.path for finding in findings for related in finding.related)
    outside = {os.path.dirname(path) for path in paths if not path.startswith(os.path.join(root, ""))}
    return [root, *sorted(filter(os.path.isabs, outside))]
