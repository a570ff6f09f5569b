"""Findings that hold only under some versions of torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.verify.environment import package_folders


def under_installed_torch(findings: Sequence[Finding], python: str | None) -> list[Finding]:
    """Without those that the user's torch is too new for. If its version is not known, they keep assuming one."""
    version = installed_version(python)
    if version is None:
        return list(findings)
    return [
        replace(finding, assumptions=tuple(note for note in finding.assumptions if note.kind != "version"))
        for finding in findings
        if finding.before_torch is None or version < finding.before_torch
    ]


def installed_version(python: str | None) -> tuple[int, int] | None:
    """Of the torch that replays would use. Only folders are listed, so this serves `--no-verify` too."""
    for folder in package_folders(python):
        for record in Path(folder).glob("torch-*-info"):
            if numbers := re.match(r"torch-(\d+)\.(\d+)", record.name):
                return int(numbers[1]), int(numbers[2])
    return None
