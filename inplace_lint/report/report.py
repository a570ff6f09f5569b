"""What every format is given, and the wording that they share."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from inplace_lint.findings import FileError, Finding, Level, Location, Note
from inplace_lint.report.training import Training
from inplace_lint.sources.texts import Texts


class Problem(NamedTuple):
    """Something to say about a file that is not a finding."""

    kind: str
    level: Level
    error: FileError


class Report(Struct, frozen=True):
    """Paths are shown relative to `base`. `statistics`, when given, are figures about the run."""

    findings: Sequence[Finding] = ()
    errors: Sequence[FileError] = ()
    unused_ignores: Sequence[FileError] = ()
    statistics: Mapping[str, int] | None = None
    texts: Texts = field(default_factory=Texts)
    base: str = field(default_factory=os.getcwd)
    gaps: Sequence[Note] = ()
    training: Training | None = None  # of a traced run

    def relative(self, path: str) -> str:
        with contextlib.suppress(ValueError):  # on another drive
            path = os.path.relpath(path, self.base) if os.path.isabs(path) else path
        return path.replace(os.sep, "/")

    def place(self, where: Location | FileError) -> str:
        """`main.py:23:13`, or `train.ipynb:cell 4:2:1`."""
        cell = "" if where.cell is None else f"cell {where.cell}:"
        column = f":{where.column}" if isinstance(where, Location) else ""
        return f"{self.relative(where.path)}:{cell}{where.line}{column}"

    def problems(self) -> Iterator[Problem]:
        for error in self.errors:
            yield Problem("internal-error" if error.internal else "file-error", "error", error)
        for unused in self.unused_ignores:
            yield Problem("unused-ignore", "warning", unused)

    def story(self, finding: Finding) -> list[str]:
        """A finding's other places, verdict and help, for formats that take one block of text."""
        lines = [f"{self.place(related.location)}: {related.message}" for related in finding.related]
        return lines + [f"{heading}: {text}" if text else heading for heading, text in footnotes(finding)]

    def fingerprints(self) -> list[str]:
        """One for each finding: unique in the report, and the same after its lines move."""
        seen: Counter[tuple[str, ...]] = Counter()
        prints = []
        for finding in self.findings:
            at = finding.location
            key = (finding.code, self.relative(at.path), self.texts.scope(at), self.texts.excerpt(at))
            seen[key] += 1
            prints.append(digest(*key, str(seen[key])))
        return prints


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def footnotes(finding: Finding) -> Iterator[tuple[str, str]]:
    """The heading and text of each line under a diagnostic."""
    verdict = finding.verdict
    if verdict.status != "unverified" or verdict.torch_version:  # otherwise torch was not asked
        yield finding.verdict_heading, verdict.detail
    for note in verdict.notes:
        yield "note", note
    for guess in finding.assumptions:
        yield "assumes", f"{guess.message} ({os.path.basename(guess.location.path)}:{guess.location.line})"
    if finding.help:
        yield "help", finding.help


def file_line(where: Location | FileError) -> int:
    """The line for tools that know nothing of cells."""
    return max(where.line, 1) if where.cell is None else 1


def with_cell(where: Location | FileError, message: str) -> str:
    """The message that goes with `file_line`."""
    return message if where.cell is None else f"cell {where.cell}, line {where.line}: {message}"
