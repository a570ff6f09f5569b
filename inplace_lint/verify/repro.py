"""Write replays as scripts that the user can keep."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path

from inplace_lint.findings import Finding, Location
from inplace_lint.verify.literals import Unreplayable
from inplace_lint.verify.options import VerifyError
from inplace_lint.verify.script import SIGNATURE, Plan, build_script
from inplace_lint.witness import Place, Steps


class ReproFolder:
    """Replaces the scripts of an earlier run, and no other file."""

    def __init__(self, path: str, root: str) -> None:
        self._path = Path(path)
        self._root = root
        self.written: set[Path] = set()
        try:
            self._path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise VerifyError(f"--repro-dir {path}: {error.strerror or error}") from None

    def write(self, finding: Finding, steps: Steps, plan: Plan) -> None:
        verdict = finding.verdict
        heading = [
            f"{self._spell(finding.location)}: {finding.code} {finding.name}: {finding.message}",
            f"{finding.verdict_heading}: {verdict.detail}",
            *(f"Note: {note}." for note in verdict.notes),
        ]
        try:
            text = build_script(steps, plan, verdict.device or "cpu", heading, partial(self._find, finding)).text
        except Unreplayable:
            return  # the verdict gives the reason
        try:
            path = self._free_path(finding)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise VerifyError(f"--repro-dir: cannot write {error.filename}: {error.strerror or error}") from None
        self.written.add(path)

    def _free_path(self, finding: Finding) -> Path:
        stem = os.path.splitext(self._relative(finding.location.path))[0]
        words = re.findall(r"[A-Za-z0-9]+", f"{finding.code} {stem[-80:]} {finding.location.line}")
        path = self._path / f"{'_'.join(words)}.py"
        count = 1
        while path in self.written or (os.path.lexists(path) and not _is_replay(path)):
            count += 1
            path = self._path / f"{'_'.join(words)}_{count}.py"
        return path

    def _find(self, finding: Finding, place: Place) -> str:
        if place.role == "primary":
            return self._spell(finding.location)
        matches = [related.location for related in finding.related if related.role == place.role]
        return self._spell(matches[place.nth]) if place.nth < len(matches) else ""

    def _spell(self, location: Location) -> str:
        cell = "" if location.cell is None else f":cell {location.cell}"
        return f"{self._relative(location.path)}{cell}:{location.line}"

    def _relative(self, path: str) -> str:
        """A bug report should not show the user's home folder."""
        file = Path(path)
        return file.relative_to(self._root).as_posix() if file.is_relative_to(self._root) else file.name


def _is_replay(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE
