"""What one run gives."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct, field

from inplace_lint.engine.request import Statistics
from inplace_lint.findings import FileError, Finding, Note


class Result(Struct, frozen=True):
    """`findings` are those that stand; `refuted` are those that torch disagreed with.

    `suppressed` and `baselined` count the findings that a comment or a baseline silenced, and `older` those that
    the commit of `--since` has too.
    `fixed` are the findings that fixes removed, and `edited` has each changed file's bytes before and after.
    `unwritten` are the files that had to be left as they were; `errors` says why.
    `unreported` counts the findings that `--fix-only` leaves out.
    `fixable` and `unsafely_fixable` count the findings whose fix `--fix` would try, and those that need more.
    `gaps` are the lines with a suspect that could not be judged.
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
    fixed: tuple[Finding, ...] = ()
    edited: Mapping[str, tuple[bytes, bytes]] = field(default_factory=dict)
    unwritten: tuple[str, ...] = ()
    unreported: int = 0
    fixable: int = 0
    unsafely_fixable: int = 0
    gaps: tuple[Note, ...] = ()
    older: int = 0
