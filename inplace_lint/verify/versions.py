"""Findings that hold only under some versions of torch."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.verify.interpreters import candidate_interpreters, named_interpreter
from inplace_lint.verify.options import VerifyError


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
    try:
        interpreters = [named_interpreter(python)] if python else candidate_interpreters()
    except VerifyError:
        return None  # the verifier reports it
    for folder in (folder for interpreter in interpreters for folder in _package_folders(interpreter)):
        for record in folder.glob("torch-*-info"):
            if numbers := re.match(r"torch-(\d+)\.(\d+)", record.name):
                return int(numbers[1]), int(numbers[2])
    return None


def _package_folders(interpreter: str) -> Iterator[Path]:
    if interpreter == sys.executable:
        yield from (Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages")))
    for prefix in Path(interpreter).parents[:2]:
        yield from prefix.glob("lib/python3*/site-packages")
        yield from prefix.glob("Lib/site-packages")
