"""What one run gives."""

from __future__ import annotations

from dataclasses import dataclass

from inplace_lint.engine.request import Statistics
from inplace_lint.findings import FileError, Finding


@dataclass(frozen=True)
class Result:
    """`findings` are those that stand; `refuted` are those that torch disagreed with.

    `suppressed` and `baselined` count the findings that a comment or a baseline silenced.
    `exit_status` is what the command line would exit with.
    """

    findings: tuple[Finding, ...]
    refuted: tuple[Finding, ...]
    errors: tuple[FileError, ...]
    unused_ignores: tuple[FileError, ...]
    notices: tuple[str, ...]
    files: int
    suppressed: int
    baselined: int
    statistics: Statistics
    exit_status: int
