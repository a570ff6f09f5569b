"""The JSON format. Keys may be added; none may change its meaning."""

from __future__ import annotations

import json

from msgspec.structs import asdict

from inplace_lint.findings import FileError, Finding, Fix, Location, Note
from inplace_lint.report.report import Report
from inplace_lint.report.training import WeightState

VERSION = 1


def render(report: Report) -> str:
    document: dict[str, object] = {
        "version": VERSION,
        "findings": [_finding(report, finding) for finding in report.findings],
        "errors": [{**_error(report, error), "internal": error.internal} for error in report.errors],
        "gaps": [_note(report, gap) for gap in report.gaps],
    }
    if report.unused_ignores:
        document["unused_ignores"] = [_error(report, unused) for unused in report.unused_ignores]
    if report.statistics is not None:
        document["statistics"] = dict(report.statistics)
    if report.training is not None:
        weights = [_weight(report, weight) for weight in report.training.weights]
        document["training"] = {**asdict(report.training), "weights": weights}
    return json.dumps(document, indent=2) + "\n"


def _finding(report: Report, finding: Finding) -> dict[str, object]:
    verdict = finding.verdict
    return {
        "code": finding.code,
        "name": finding.name,
        "level": finding.level,
        "message": finding.message,
        **_location(report, finding.location),
        "label": finding.label,
        "related": [
            {"role": related.role, "message": related.message, **_location(report, related.location)}
            for related in finding.related
        ],
        "help": finding.help,
        "assumptions": [_note(report, note) for note in finding.assumptions],
        "verdict": verdict.status,
        "verification": {
            "evidence": finding.evidence,
            "detail": f"{verdict.detail}: {verdict.numbers}" if verdict.numbers else verdict.detail,
            "torch_version": verdict.torch_version,
            "device": verdict.device,
            "notes": verdict.notes,
        },
        "fix": _fix(report, finding.fix) if finding.fix else None,
    }


def _weight(report: Report, weight: WeightState) -> dict[str, object]:
    return {**asdict(weight), "location": _location(report, weight.location) if weight.location else None}


def _note(report: Report, note: Note) -> dict[str, object]:
    at = note.location
    return {
        "path": report.relative(at.path),
        "cell": at.cell,
        "line": at.line,
        "kind": note.kind,
        "message": note.message,
    }


def _fix(report: Report, fix: Fix) -> dict[str, object]:
    edits = [{**_location(report, edit.location), "text": edit.text} for edit in fix.edits]
    return {"title": fix.title, "safe": fix.safe, "edits": edits}


def _location(report: Report, at: Location) -> dict[str, object]:
    return {
        "path": report.relative(at.path),
        "cell": at.cell,
        "line": at.line,
        "column": at.column,
        "end_line": at.end_line,
        "end_column": at.end_column,
    }


def _error(report: Report, error: FileError) -> dict[str, object]:
    return {"path": report.relative(error.path), "cell": error.cell, "line": error.line, "message": error.message}
