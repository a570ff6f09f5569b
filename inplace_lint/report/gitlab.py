"""GitLab's Code Quality report."""

from __future__ import annotations

import json

from inplace_lint.findings import FileError, Level, Location
from inplace_lint.report.report import Report, digest, file_line, with_cell

_SEVERITY = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    issues = []
    for finding, fingerprint in zip(report.findings, report.fingerprints(), strict=True):
        message = f"{finding.code} {finding.name}: {finding.message}"
        issue = _issue(report, finding.code, finding.level, finding.location, message, fingerprint)
        issues.append({**issue, "content": {"body": _code_block(report.story(finding))}})
    for kind, level, error in report.problems():
        fingerprint = digest(kind, report.place(error), error.message)
        issues.append(_issue(report, kind, level, error, error.message, fingerprint))
    return json.dumps(issues, indent=2) + "\n"


def _issue(
    report: Report, check: str, level: Level, where: Location | FileError, message: str, fingerprint: str
) -> dict[str, object]:
    return {
        "type": "issue",
        "check_name": check,
        "description": with_cell(where, message),
        "categories": ["Bug Risk"],
        "severity": _SEVERITY[level],
        "fingerprint": fingerprint,
        "location": {"path": report.relative(where.path), "lines": {"begin": file_line(where)}},
    }


def _code_block(lines: list[str]) -> str:
    """The body is Markdown, in which indented text has no markup."""
    return "".join(f"    {line}\n" for line in "\n".join(lines).splitlines())
