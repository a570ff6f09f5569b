"""`inplace-lint --why FILE:LINE`: what became of each suspect on a line."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from inplace_lint.cli.presentation import Presentation
from inplace_lint.cli.progress import ProgressBar
from inplace_lint.engine.request import SuspectReport
from inplace_lint.findings import Finding, Location
from inplace_lint.report import Report, write_text
from inplace_lint.report.terminal import printable
from inplace_lint.sources.discovery import SUFFIXES
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check
from inplace_lint.workflow.usage import UsageError

MAX_FILES_NAMED = 4
# A column may follow, so that a place can be pasted from a report.
_PLACE = re.compile(r"(?P<path>.+?):(?:cell (?P<cell>\d{1,9}):)?(?P<line>\d{1,9})(?::\d+)?:?")
_TITLES = {
    "flag": "in-place layer",
    "store": "stored value",
    "inference": "inference mode",
    "domain": "op with a limited domain",
    "overload": "old overload",
}


def explain_line(place: str, options: Options, presentation: Presentation) -> int:
    match = _PLACE.fullmatch(place)
    if match is None:
        raise UsageError(f"--why takes FILE:LINE, or `NOTEBOOK:cell N:LINE`, and got {place!r}")
    path = match["path"]
    line = int(match["line"])
    cell = match["cell"] and int(match["cell"])
    if not os.path.isfile(path) or not path.lower().endswith(SUFFIXES):
        raise UsageError(f"{path}: no such Python file or notebook")
    with closing(ProgressBar(enabled=not presentation.quiet, color=presentation.color)) as bar:
        analysis = Check([path], replace(options, force_exclude=False)).suspects(bar.update)
    for error in analysis.errors:
        if error.cell in (None, cell):
            raise UsageError(f"{Report().place(error)}: {error.message}")

    def is_here(where: Location) -> bool:
        is_on_line = where.line <= line <= where.end_line and cell in (None, where.cell)
        return is_on_line and os.path.samefile(where.path, path)

    suspects = sorted((it for it in analysis.suspects if is_here(it.location)), key=lambda it: it.location.column)
    findings = [it for it in analysis.findings if any(map(is_here, _places(it)))]
    lines = [text for suspect in suspects for text in _account(suspect, findings)]
    if not suspects:
        lines = [f"{place}: no suspect: the line has no write, backward, step, cut or op with a limited domain"]
        lines += [f"  part of a hazard: {_named(finding)}" for finding in findings]
    write_text(sys.stdout, "".join(f"{printable(text)}\n" for text in lines))
    return 0


def _account(suspect: SuspectReport, findings: Sequence[Finding]) -> Iterator[str]:
    fate = suspect.fate
    report = Report()
    own = [it for it in findings if any(_overlap(place, suspect.location) for place in _places(it))]
    verdict = "hazard" if own else f"open: {fate.reason}" if fate.gap else f"safe: {fate.reason}"
    yield f"{report.place(suspect.location)}: {_TITLES.get(fate.kind, fate.kind)}: {verdict}"
    yield from (f"  {_named(finding)}" for finding in own)
    if fate.runs:
        yield f"  reached from: {', '.join(fate.runs)}"
    if others := suspect.other_files:
        more = f" and {len(others) - MAX_FILES_NAMED} more" if len(others) > MAX_FILES_NAMED else ""
        yield f"  its function also runs from: {', '.join(map(report.relative, others[:MAX_FILES_NAMED]))}{more}"


def _places(finding: Finding) -> list[Location]:
    return [finding.location, *(related.location for related in finding.related)]


def _overlap(first: Location, second: Location) -> bool:
    if (first.path, first.cell) != (second.path, second.cell):
        return False
    start = max((first.line, first.column), (second.line, second.column))
    return start < min((first.end_line, first.end_column), (second.end_line, second.end_column))


def _named(finding: Finding) -> str:
    return f"{finding.code} at {Report().place(finding.location)}: {finding.message}"
