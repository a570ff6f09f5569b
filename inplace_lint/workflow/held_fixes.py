"""The fixes that have to wait for the user."""

from __future__ import annotations

from collections.abc import Sequence

from inplace_lint.findings import Finding


def ready(findings: Sequence[Finding]) -> list[Finding]:
    """The findings with a fix, less the warnings whose unsafe fix edits a file with an error that has none.

    What such a fix changes can only be judged by running the program, and that error stops it.
    """
    stuck = [finding for finding in findings if finding.level == "error" and finding.fix is None]
    paths = {place.location.path for finding in stuck for place in finding.related}
    paths.update(finding.location.path for finding in stuck)
    return [
        finding
        for finding in findings
        if (fix := finding.fix) is not None
        and (fix.safe or finding.level == "error" or paths.isdisjoint(edit.location.path for edit in fix.edits))
    ]
