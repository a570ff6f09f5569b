"""Set aside the findings and syntax errors that a baseline, or the commit of `--since`, already has."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from inplace_lint.engine.request import Request
from inplace_lint.findings import FileError, Finding
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.baseline import UNPARSABLE, Item, can_be_accepted, new_items, read_baseline, write_baseline
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.settings import SettingsTree


class Left(NamedTuple):
    """What is still to be reported, and how much each way of accepting took."""

    findings: list[Finding]
    errors: list[FileError]
    baselined: int
    older: int


class Accepting:
    """Made before the analysis, so that a wrong path or commit does not cost a long wait. Raises `UsageError`."""

    def __init__(
        self, options: Options, settings: SettingsTree, targets: Collection[str], requests: Iterable[Request]
    ) -> None:
        self._settings = settings
        self._targets = targets
        self._to_write = options.write_baseline
        named = {settings.of_file(path).baseline for path in targets}
        self._baselines = {} if self._to_write else {path: read_baseline(path) for path in named if path}
        self._pasts = []
        if options.since is not None:
            from inplace_lint.workflow.since import Past

            self._pasts = [Past(options.since, request, settings.excludes_with_folders) for request in requests]

    def sift(self, findings: list[Finding], errors: list[FileError], texts: Texts) -> Left:
        """The baseline and the commit each see every finding, or a new copy of an accepted line would hide."""
        unparsable = [error for error in dict.fromkeys(errors) if can_be_accepted(error, texts)]
        if self._to_write:
            self._write([*findings, *unparsable], os.path.abspath(self._to_write), errors, texts)
        new = self._not_in_baselines(findings, texts)
        accepted = set(unparsable) - set(self._not_in_baselines(unparsable, texts))
        errors = [error for error in errors if error not in accepted]

        older = {id(finding) for past in self._pasts for finding in past.had(findings, texts)}
        recent = [finding for finding in new if id(finding) not in older]
        older_errors = {error for past in self._pasts for error in past.had_errors(errors, texts)}
        return Left(
            findings=recent,
            errors=[error for error in errors if error not in older_errors],
            baselined=len(findings) - len(new) + len(accepted),
            older=len(new) - len(recent) + len(older_errors),
        )

    def _write(self, items: list[Finding | FileError], baseline: str, errors: list[FileError], texts: Texts) -> None:
        failed = {error.path for error in errors}

        def was_checked(path: str, code: str) -> bool:
            if path not in self._targets:
                return False
            return code == UNPARSABLE or (path not in failed and code in self._settings.of_file(path).codes)

        write_baseline(items, baseline, texts, was_checked)

    def _not_in_baselines(self, items: list[Item], texts: Texts) -> list[Item]:
        if self._to_write:
            return []
        groups: dict[str | None, list[Item]] = {}
        for item in items:
            file = item.location.path if isinstance(item, Finding) else item.path
            groups.setdefault(self._settings.of_file(file).baseline, []).append(item)
        new = groups.pop(None, [])
        for path, group in groups.items():
            assert path is not None
            accepted = self._baselines[path] if path in self._baselines else read_baseline(path)
            new += new_items(group, accepted, os.path.dirname(path), texts)
        return new
