"""Ask torch whether it agrees with each finding."""

from __future__ import annotations

from collections.abc import Sequence

from inplace_lint.findings import Finding
from inplace_lint.verify.options import Verification, VerifyError, VerifyOptions

__all__ = ["Verification", "VerifyError", "VerifyOptions", "verify_findings"]


def verify_findings(findings: Sequence[Finding], options: VerifyOptions) -> Verification:
    """The same findings, in the same order, each with a verdict. No process starts unless there is one to replay."""
    from inplace_lint.verify.session import verify  # a run with --no-verify should not pay for this

    return verify(findings, options)
