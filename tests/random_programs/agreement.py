"""Compare the linter's verdict on programs with torch's."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inplace_lint.engine import analyze
from inplace_lint.engine.request import Request
from inplace_lint.findings import Finding

from .oracle import Outcome, judge
from .programs import Program

# The rules which claim that torch raises.
CODES = frozenset({"IPL101", "IPL102", "IPL103", "IPL104", "IPL105", "IPL201", "IPL202", "IPL203", "IPL204"})


@dataclass(frozen=True)
class Comparison:
    """`failure` is the linter's own error on the program, if it had one."""

    program: Program
    outcome: Outcome
    findings: tuple[Finding, ...]
    failure: str

    @property
    def verdict(self) -> Literal["agreed", "missed", "false-alarm", "crashed", "broken"]:
        if self.outcome.kind == "broken":
            return "broken"
        if self.failure:
            return "crashed"
        if (self.outcome.kind == "hazard") == bool(self.findings):
            return "agreed"
        return "false-alarm" if self.findings else "missed"

    def report(self) -> str:
        """The program, with what each side said in comments at its end."""
        outcome = self.outcome
        notes = [f"seed {self.program.seed}: {self.verdict}"]
        if outcome.error:
            notes.append(f"torch, line {outcome.line}, environment {outcome.environment}: {outcome.error[:240]}")
        notes += [f"linter, line {each.location.line}: {each.code} {each.message}" for each in self.findings]
        notes += self.failure.splitlines()
        return self.program.source + "\n" + "".join(f"# {note}\n" for note in notes)


def raises_on_the_cpu(finding: Finding) -> bool:
    # A model that the program only freezes gets a warning, and the comparison trains each model alone too.
    is_frozen = any(note.message.endswith("the callers in sight do") for note in finding.assumptions)
    return (finding.level == "error" or is_frozen) and "it runs on a GPU" not in finding.message


def compare(programs: Sequence[Program]) -> list[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        paths = tuple(str(root / f"program_{position}.py") for position in range(len(programs)))
        for path, program in zip(paths, programs, strict=True):
            Path(path).write_text(program.source, encoding="utf-8")
        analysis = analyze(Request(targets=paths, codes=CODES, root=str(root), jobs=1))
    return [
        Comparison(
            program,
            judge(program),
            tuple(each for each in analysis.findings if each.location.path == path and raises_on_the_cpu(each)),
            "\n".join(each.message for each in analysis.errors if each.path == path),
        )
        for path, program in zip(paths, programs, strict=True)
    ]
