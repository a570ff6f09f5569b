"""The fixes of one run: which may be applied, which were, and why the others were not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from inplace_lint.findings import FileError, Finding
from inplace_lint.fix.files import EditedFile, sources
from inplace_lint.fix.proof import Analyze, edits_of, prove
from inplace_lint.sources.source import Source, SourceError

MAX_ROUNDS = 50  # each round removes a finding, so only a file with this many fixes that collide gets here


class Fixing:
    """`contents` are the files that exist only in memory, and `allows` says whether a finding's fix is wanted."""

    def __init__(self, contents: Mapping[str, bytes], allows: Callable[[Finding], bool], analyze: Analyze) -> None:
        self.errors: list[FileError] = []
        self._contents = contents
        self._allows = allows
        self._analyze = analyze
        self._files: dict[str, EditedFile] = {}
        self._fixed: list[Finding] = []
        self._dropped: dict[tuple[object, ...], str] = {}

    @property
    def fixed(self) -> list[Finding]:
        return [finding for finding in self._fixed if self._can_edit(finding)]

    @property
    def changed(self) -> dict[str, EditedFile]:
        return {path: file for path, file in sorted(self._files.items()) if file.data != file.original}

    def overlay(self) -> dict[str, Source]:
        return sources(self.changed)

    def apply(self, findings: Sequence[Finding], digests: Mapping[str, bytes]) -> bool:
        """One round, in memory. Returns whether it changed anything."""
        wanted = [finding for finding in findings if finding.fix and self._allows(finding)]
        for path in sorted({edit.location.path for edit in edits_of(wanted)}):
            if path not in self._files and all(error.path != path for error in self.errors):
                self._open(path, digests.get(path))
        wanted = [finding for finding in wanted if self._can_edit(finding)]
        self._dropped = {}
        while wanted:
            proof = prove(wanted, self._files, self._analyze)
            if proof.fixed:
                self._files = proof.files
                self._fixed = self._fixed + proof.fixed + proof.mended
                return True
            self._dropped.update((_identity(finding), reason) for finding, reason in proof.dropped)
            wanted = [finding for finding in wanted if _identity(finding) not in self._dropped]
        return False

    def write(self) -> bool:
        """Returns whether every file could be written. One that could not is forgotten, with an error."""
        known = len(self.errors)
        for path, file in self.changed.items():
            try:
                if path not in self._contents:
                    file.write()
            except SourceError as error:
                del self._files[path]
                self._leave(path, error)
        return len(self.errors) == known

    def without_dropped(self, finding: Finding) -> Finding:
        """A fix that failed its proof is no longer offered."""
        if finding.fix is None or (reason := self._dropped.get(_identity(finding))) is None:
            return finding
        note = f"the fix ({finding.fix.title}) was dropped: {reason}"
        return replace(finding, fix=None, verdict=replace(finding.verdict, notes=(*finding.verdict.notes, note)))

    def _open(self, path: str, analysed: bytes | None) -> None:
        try:
            is_in_memory = path in self._contents
            file = EditedFile.of(path, self._contents[path]) if is_in_memory else EditedFile.read(path, analysed)
        except SourceError as error:
            self._leave(path, error)
        else:
            self._files[path] = file

    def _leave(self, path: str, error: SourceError) -> None:
        self.errors.append(FileError(path, 1, f"not fixed: {error.message}"))

    def _can_edit(self, finding: Finding) -> bool:
        return all(edit.location.path in self._files for edit in edits_of([finding]))


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.code, finding.location, finding.fix
