"""SARIF 2.1.0, for code scanning. A finding's events are its code flow."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from urllib.parse import quote

from inplace_lint.findings import FileError, Finding, Fix, Location
from inplace_lint.report.report import Problem, Report, file_line, footnotes, with_cell
from inplace_lint.rules.catalog import all_rules
from inplace_lint.version import VERSION

Json = dict[str, object]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_BASE = "%SRCROOT%"
_ORDER = ("defined", "saved", "via", "write", "finding", "backward", "read")
_LOOKS_LIKE_A_LINK = re.compile(r"\[([^\[\]]*)\](?=\()")


def render(report: Report) -> str:
    examples = {finding.code: finding for finding in sorted(report.findings, key=lambda finding: finding.code)}
    results = [
        _result(report, finding, list(examples).index(finding.code), fingerprint)
        for finding, fingerprint in zip(report.findings, report.fingerprints(), strict=True)
    ]
    invocation = {
        "executionSuccessful": not any(error.internal for error in report.errors),
        "toolExecutionNotifications": [_notification(report, problem) for problem in report.problems()],
    }
    run = {
        "tool": {"driver": {"name": "inplace-lint", "version": VERSION, "rules": list(map(_rule, examples.values()))}},
        "originalUriBaseIds": {_BASE: {"uri": Path(report.base).as_uri().rstrip("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "invocations": [invocation],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(example: Finding) -> Json:
    descriptor: Json = {"id": example.code, "name": example.name, "defaultConfiguration": {"level": example.level}}
    if rule := all_rules().get(example.code):
        descriptor["shortDescription"] = descriptor["fullDescription"] = {"text": rule.summary}
        descriptor["help"] = {"text": rule.doc, "markdown": rule.doc}
    return descriptor


def _result(report: Report, finding: Finding, rule_index: int, fingerprint: str) -> Json:
    text = [with_cell(finding.location, finding.message), *(": ".join(note) for note in footnotes(finding))]
    fingerprints = {"inplaceLint/v1": fingerprint}
    if finding.location.cell is not None:  # GitHub reads only this one, and would take it from line 1 for every cell
        fingerprints["primaryLocationLineHash"] = fingerprint
    properties: Json = {"verdict": finding.verdict.status}
    if finding.evidence:
        properties["evidence"] = finding.evidence
    result: Json = {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.level,
        "message": _message("\n".join(text)),
        "locations": [_location(report, finding.location, finding.label)],
        "partialFingerprints": fingerprints,
        "properties": properties,
    }
    if finding.assumptions:
        guesses = [{"kind": it.kind, **_location(report, it.location, it.message)} for it in finding.assumptions]
        properties["assumptions"] = guesses
    if finding.related:
        result["relatedLocations"] = [
            {"id": number, **_location(report, related.location, related.message)}
            for number, related in enumerate(finding.related, 1)
        ]
        result["codeFlows"] = [{"threadFlows": [{"locations": _flow(report, finding)}]}]
    if finding.fix and finding.fix.edits and all(edit.location.cell is None for edit in finding.fix.edits):
        result["fixes"] = [_fix(report, finding.fix)]
    return result


def _flow(report: Report, finding: Finding) -> list[Json]:
    """The events in the order in which they happen."""
    events = [(_ORDER.index(related.role), related.location, related.message) for related in finding.related]
    # A freed graph points at the last of its backward calls; other findings point at what comes before one.
    rank = len(_ORDER) if finding.name == "freed-graph" else _ORDER.index("finding")
    events.append((rank, finding.location, finding.label or finding.message))
    return [
        {"executionOrder": number, "location": _location(report, location, message)}
        for number, (_, location, message) in enumerate(sorted(events, key=lambda event: event[0]), 1)
    ]


def _fix(report: Report, fix: Fix) -> Json:
    replacements: dict[str, list[Json]] = {}
    for edit in fix.edits:
        replacement: Json = {"deletedRegion": _region(edit.location), "insertedContent": {"text": edit.text}}
        replacements.setdefault(edit.location.path, []).append(replacement)
    changes = [{"artifactLocation": _artifact(report, path), "replacements": r} for path, r in replacements.items()]
    return {"description": _message(fix.title), "artifactChanges": changes, "properties": {"safe": fix.safe}}


def _notification(report: Report, problem: Problem) -> Json:
    return {
        "descriptor": {"id": problem.kind},
        "level": problem.level,
        "message": _message(with_cell(problem.error, problem.error.message)),
        "locations": [_location(report, problem.error, "")],
    }


def _location(report: Report, where: Location | FileError, message: str) -> Json:
    physical = {"artifactLocation": _artifact(report, where.path), "region": _region(where)}
    text = with_cell(where, message)
    return {"physicalLocation": physical, **({"message": _message(text)} if text else {})}


def _region(where: Location | FileError) -> Json:
    if where.cell is not None or isinstance(where, FileError):
        return {"startLine": file_line(where)}
    return {
        "startLine": where.line,
        "startColumn": where.column,
        "endLine": where.end_line,
        "endColumn": where.end_column,
    }


def _artifact(report: Report, path: str) -> Json:
    relative = report.relative(path)
    if os.path.isabs(relative) or relative.startswith("../"):  # SARIF forbids climbing out of a base
        return {"uri": Path(path).as_uri()}
    return {"uri": quote(relative, errors="backslashreplace"), "uriBaseId": _BASE}


def _message(text: str) -> Json:
    """SARIF reads `{0}` as a placeholder and `[i](x)` as a link, even in plain text."""
    return {"text": _LOOKS_LIKE_A_LINK.sub(r"\\[\1\\]", text).replace("{", "{{").replace("}", "}}")}
