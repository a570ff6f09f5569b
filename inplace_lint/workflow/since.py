"""`--since REF`: tell what the working tree has from what a commit had already.

The commit is analysed in place, with the files that differ laid over those on disk, so that the cache serves both.
Only the files with a finding today are its targets. Findings are compared as a baseline compares them.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from inplace_lint.engine import analyze
from inplace_lint.engine.request import Analysis, Request, Statistics
from inplace_lint.findings import FileError, Finding
from inplace_lint.sources.discovery import SUFFIXES, YAML_SUFFIXES, is_tool_folder
from inplace_lint.sources.git import GitError
from inplace_lint.sources.paths import folders_above
from inplace_lint.sources.read import source_from_bytes
from inplace_lint.sources.revision import commit_of, differences
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.baseline import Entry, entry_for, new_items
from inplace_lint.workflow.suppression import Suppressions
from inplace_lint.workflow.usage import UsageError


class Past:
    """One project at a commit. `request` is that of the working tree. Raises `UsageError`."""

    def __init__(self, ref: str, request: Request, is_excluded: Callable[[str], bool]) -> None:
        self._root = request.root
        self._is_excluded = is_excluded
        self._present = frozenset(request.project_files)
        try:
            commit = commit_of(self._root, ref)
            older = differences(self._root, commit, self._present, self._is_wanted)
        except GitError as error:
            raise UsageError(f"--since {ref}: {error}") from None
        overlay = {path: _source(path, data) for path, data in older.items() if data is not None}
        self._changed = frozenset(path for path in older if not path.endswith(YAML_SUFFIXES))
        self._files = self._present.difference(older).union(overlay)
        self._request = replace(request, project_files=tuple(sorted(self._files)), overlay=overlay)
        self._texts = Texts(overlay)
        self._analyses: dict[frozenset[str], Analysis] = {}

    def had(self, findings: Sequence[Finding], texts: Texts) -> list[Finding]:
        """Those that the commit has too, in the same file, or in a function that has moved from another."""
        paths = {finding.location.path for finding in findings}
        new = self._new(findings, self._findings_in(paths), texts)
        if any(finding.location.path in self._changed for finding in new):
            new = self._not_moved(new, texts)
        kept = set(map(id, new))
        return [finding for finding in findings if id(finding) not in kept]

    def had_errors(self, errors: Sequence[FileError], texts: Texts) -> list[FileError]:
        """A file that is as it was cannot have been broken since."""
        ours = [error for error in errors if error.path in self._files and not error.internal]
        edited = [error for error in ours if self._differs(error.path, texts)]
        before = self._analysis({error.path for error in edited}).errors
        new = new_items(edited, [entry_for(it, self._root, self._texts) for it in before], self._root, texts)
        return [error for error in ours if error not in new]

    def _differs(self, path: str, texts: Texts) -> bool:
        return path in self._changed or texts.source(path) != self._texts.source(path)  # as standard input may

    def _new(self, findings: Sequence[Finding], before: list[Finding], texts: Texts) -> list[Finding]:
        """A warning that has become an error is new."""
        errors = [finding for finding in findings if finding.level == "error"]
        errors_before = [finding for finding in before if finding.level == "error"]
        new = new_items(errors, self._entries(errors_before), self._root, texts)
        new += new_items(findings, self._entries(before), self._root, texts)
        return list({id(finding): finding for finding in new}.values())

    def _not_moved(self, new: list[Finding], texts: Texts) -> list[Finding]:
        """A copy is new: a finding has moved only if the function that had it has lost its line."""
        before = [finding for finding in self._findings_in(self._changed) if finding.location.path in self._changed]
        gone = Counter(self._key(finding, self._texts) for finding in before if not self._remains(finding, texts))
        left = []
        for finding in new:
            key = self._key(finding, texts)
            gone[key] -= 1
            if gone[key] < 0:
                left.append(finding)
        return left

    def _key(self, finding: Finding, texts: Texts) -> tuple[str, Entry]:
        return finding.level, msgspec.structs.replace(entry_for(finding, self._root, texts), path="")

    def _remains(self, old: Finding, texts: Texts) -> bool:
        at = old.location
        line = "".join(self._texts.lines(at)[:1]).strip()
        source = texts.source(at.path)
        places = (source.cell_and_line(n) for n, it in enumerate(texts.file_lines(at.path), 1) if it.strip() == line)
        scopes = (texts.scope(msgspec.structs.replace(at, cell=cell, line=number)) for cell, number in places)
        return self._texts.scope(at) in scopes

    def _entries(self, findings: Iterable[Finding]) -> list[Entry]:
        return [entry_for(finding, self._root, self._texts) for finding in findings]

    def _findings_in(self, paths: Iterable[str]) -> list[Finding]:
        suppressions = Suppressions(self._texts)
        return [finding for finding in self._analysis(paths).findings if not suppressions.silences(finding)]

    def _analysis(self, paths: Iterable[str]) -> Analysis:
        targets = self._files.intersection(paths)
        if not targets:
            return Analysis((), (), Statistics())
        if targets not in self._analyses:
            self._analyses[targets] = analyze(replace(self._request, targets=tuple(sorted(targets))))
        return self._analyses[targets]

    def _is_wanted(self, path: str) -> bool:
        """A file of the commit counts if it is listed today, or has been deleted and would be."""
        if path in self._present:
            return True
        if not path.lower().endswith(SUFFIXES + YAML_SUFFIXES) or os.path.lexists(path) or self._is_excluded(path):
            return False
        return not any(map(is_tool_folder, takewhile(lambda folder: folder != self._root, folders_above(path))))


def _source(path: str, data: bytes) -> Source:
    try:
        return source_from_bytes(path, data)
    except SourceError:
        return Source(path, "")
