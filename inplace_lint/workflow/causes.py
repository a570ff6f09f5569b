"""Report one finding for one cause."""

from __future__ import annotations

from collections.abc import Sequence

from inplace_lint.findings import BUILT_ONCE, CHANGED_TOO, Finding, Location


def one_for_each_cause(findings: Sequence[Finding]) -> list[Finding]:
    """Of several steps that break one backward, keep the last, whose finding names the others.

    Of the ops that save what one line made under one `inference_mode`, keep the first. Likewise of the backwards that
    need again what one line built once.
    This comes after comments and baselines, so that each of those still answers for the line that it names.
    """
    told: set[tuple[object, ...]] = set()
    kept = set()
    for finding in sorted(findings, key=lambda it: -sum(label.message == CHANGED_TOO for label in it.related)):
        story = (finding.code, finding.level, *(it.location for it in finding.related if it.role == "backward"))
        made = next((it.location for it in finding.related if it.role == "defined"), None)
        cause = made if made and finding.code == "IPL105" else finding.location
        if finding.code == "IPL105":
            story += tuple(it.location for it in finding.related if it.role == "via")
        if finding.code == "IPL204" and (built := _built_once(finding)):
            story = (finding.code, finding.level)
            cause = made = built
        if (*story, cause) not in told:
            kept.add(id(finding))
            told.update([(*story, cause)] if cause is made else ())
            told.update((*story, it.location) for it in finding.related if it.message == CHANGED_TOO)
    return [finding for finding in findings if id(finding) in kept]


def _built_once(finding: Finding) -> Location | None:
    is_repeat = all(it.role != "write" for it in finding.related)
    return next((it.location for it in finding.related if it.message == BUILT_ONCE and is_repeat), None)
