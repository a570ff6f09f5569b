"""One run of the verifier: find a torch, and give each finding a verdict."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec.structs import replace

from inplace_lint.findings import Finding, Verdict
from inplace_lint.verify.devices import check_device_name
from inplace_lint.verify.interpreters import candidate_interpreters, named_interpreter
from inplace_lint.verify.options import Verification, VerifyError, VerifyOptions
from inplace_lint.verify.repro import ReproFolder
from inplace_lint.verify.session import Session
from inplace_lint.verify.verdicts import Judgement, weigh
from inplace_lint.verify.worker import Worker, WorkerError
from inplace_lint.witness import Witness

HOW_TO_GET_TORCH = "install inplace-lint[verify], or name your training environment's interpreter with --python"


def verify(findings: Sequence[Finding], options: VerifyOptions) -> Verification:
    check_device_name(options.device)
    named = named_interpreter(options.python) if options.python else None
    root = os.path.abspath(options.root)
    repro = ReproFolder(options.repro_dir, root) if options.repro_dir else None

    witnesses = dict.fromkeys(each.witness for each in findings if each.witness and not each.witness.obstacle)
    verdicts: dict[Witness, Judgement] = {}
    notices: list[str] = []
    if witnesses:
        checked = _checked_folders(findings, root)
        verdicts, notices = _replay_all(list(witnesses), named, checked, options)

    verified = []
    for finding in findings:
        witness = finding.witness or Witness(obstacle="this finding has no replay")
        unasked = Judgement(Verdict(detail=witness.obstacle or "torch is not available"), witness.pattern)
        judgement = verdicts.get(witness, unasked)
        level = "warning" if judgement.is_disputed else finding.level
        verified.append(replace(finding, verdict=judgement.verdict, level=level))
        if repro is not None and judgement.steps:
            repro.write(verified[-1], judgement.steps, judgement.plan)
    if repro is not None and (count := len(repro.written)):
        notices.append(f"wrote {count} replay script{'s' * (count > 1)} to {options.repro_dir}")
    return Verification(tuple(verified), tuple(notices))


def _replay_all(
    witnesses: list[Witness], named: str | None, checked: list[str], options: VerifyOptions
) -> tuple[dict[Witness, Judgement], list[str]]:
    """Use the first interpreter whose torch works."""
    problems: list[str] = []
    for python in [named] if named else candidate_interpreters():
        worker = Worker(python, checked)
        try:
            session = Session(worker, options)
            verdicts = {witness: weigh(witness, session) for witness in witnesses}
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
