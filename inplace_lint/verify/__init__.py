"""Ask torch whether it agrees with each finding.

A witness is data. `script` turns its steps into Python, with the op table's recipes for whatever is made up, and
`search` loosens the steps whose shapes do not fit. Each script runs twice, as the hazard and as a control that lacks
it, in a process of the user's own interpreter (`worker`, `replayer`), so this one never imports torch. `judging` says
what the two runs show, and `verdicts` how much that proves. Nothing of the checked code is ever run.
"""

from __future__ import annotations

from collections.abc import Sequence

from inplace_lint.findings import Finding
from inplace_lint.verify.options import Verification, VerifyError, VerifyOptions

__all__ = ["Verification", "VerifyError", "VerifyOptions", "verify_findings"]


def verify_findings(findings: Sequence[Finding], options: VerifyOptions) -> Verification:
    """The same findings, in the same order, each with a verdict. No process starts unless there is one to replay."""
    from inplace_lint.verify.running import verify  # a run with --no-verify should not pay for this

    return verify(findings, options)
