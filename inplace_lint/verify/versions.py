"""Findings that hold only under some versions of torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.verify.environment import torch_version_file

_VERSION = re.compile(rb"""^__version__\b.*?=\s*["'](\d+)\.(\d+)""", re.MULTILINE)


def under_installed_torch(findings: Sequence[Finding], folders: tuple[str, ...]) -> list[Finding]:
    """Without those that the torch in `folders` is too new for. If there is none, they keep assuming a version."""
    version = _installed_version(folders)
    if version is None:
        return list(findings)
    return [
        replace(finding, assumptions=tuple(note for note in finding.assumptions if note.kind != "version"))
        for finding in findings
        if finding.before_torch is None or version < finding.before_torch
    ]


def _installed_version(folders: tuple[str, ...]) -> tuple[int, int] | None:
    with suppress(OSError):
        if (path := torch_version_file(folders)) and (numbers := _VERSION.search(Path(path).read_bytes())):
            return int(numbers[1]), int(numbers[2])
    return None
