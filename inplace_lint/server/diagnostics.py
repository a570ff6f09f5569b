"""Findings as the protocol's diagnostics."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types

from inplace_lint.findings import FileError, Finding, Location, Note
from inplace_lint.report.report import footnotes, with_cell
from inplace_lint.report.rule_page import rule_page
from inplace_lint.rules.catalog import all_rules
from inplace_lint.server.buffers import Buffers

SOURCE = "inplace-lint"

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


def of_finding(finding: Finding, buffers: Buffers, pages: Path) -> Iterator[tuple[str, types.Diagnostic]]:
    """One on the line to change, and one in each other open file that the story passes through, with its URI."""
    places = [(finding.location, finding.label), *((each.location, each.message) for each in finding.related)]
    notes = "".join(f"\n{heading}: {text}" if text else f"\n{heading}" for heading, text in footnotes(finding))
    told = set()
    for at, label in places:
        if at.path not in buffers.contents or at.path in told:
            continue
        is_echo = finding.location.path in told
        told.add(at.path)
        message = finding.message
        if at is not finding.location:
            message = f"{Path(finding.location.path).name}:{finding.location.line}: {message} ({label})"
        shown = buffers.locate(at)
        yield (
            shown.uri,
            types.Diagnostic(
                range=shown.range,
                message=(message if buffers.document_at(at) else with_cell(at, message)) + notes,
                severity=types.DiagnosticSeverity.Information if is_echo else _SEVERITIES[finding.level],
                code=finding.code,
                code_description=types.CodeDescription(_page(finding.code, pages).as_uri()),
                source=SOURCE,
                related_information=[
                    types.DiagnosticRelatedInformation(buffers.locate(other), text)
                    for other, text in places
                    if other is not at
                ],
            ),
        )


def of_error(error: FileError, buffers: Buffers) -> tuple[str, types.Diagnostic]:
    """Python's own tools mark the syntax error. This only says why the findings have gone."""
    first = next((cell for path, cell in buffers.documents if path == error.path), None)
    line = max(error.line, 1)
    shown = buffers.locate(Location(error.path, line, 1, line, 1, error.cell or first))
    severity = types.DiagnosticSeverity.Warning if error.internal else types.DiagnosticSeverity.Information
    return shown.uri, types.Diagnostic(shown.range, f"not checked: {error.message}", severity, source=SOURCE)


def of_gap(gap: Note, buffers: Buffers) -> tuple[str, types.Diagnostic]:
    shown = buffers.locate(gap.location)
    message = f"could not be judged: {gap.message}"
    start = types.Range(shown.range.start, shown.range.start)
    return shown.uri, types.Diagnostic(start, message, types.DiagnosticSeverity.Hint, source=SOURCE)


def _page(code: str, folder: Path) -> Path:
    """The link is to a file, so that it works offline and matches the installed version."""
    page = folder / f"{code}.md"
    if not page.exists():
        folder.mkdir(exist_ok=True)
        page.write_text(rule_page(all_rules()[code]), encoding="utf-8")
    return page
