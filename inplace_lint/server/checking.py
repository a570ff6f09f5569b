"""Keep the diagnostics up to date. The open files come first, and all that takes longer happens beside them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from lsprotocol import types
from msgspec.structs import replace
from pygls.lsp.server import LanguageServer

from inplace_lint.engine import garbage
from inplace_lint.findings import Finding, Verdict
from inplace_lint.server import diagnostics
from inplace_lint.server.actions import actions_for
from inplace_lint.server.buffers import Buffers
from inplace_lint.server.progress import showing_progress
from inplace_lint.server.watching import Watched
from inplace_lint.server.worker import Job, Worker
from inplace_lint.witness import Witness
from inplace_lint.workflow.result import Result
from inplace_lint.workflow.usage import UsageError

T = TypeVar("T")

_BETWEEN_KEYS = 0.03  # seconds
_PAUSE_IN_TYPING = 0.5


class Checking:
    """Made inside the event loop. `pages` is a folder for the rules' documentation."""

    def __init__(self, server: LanguageServer, folder: str, pages: Path, *, verifies: bool) -> None:
        self._server = server
        self._folder = folder
        self._pages = pages
        self._verifies = verifies
        self.watched = Watched(server)
        self._edits = 0
        self._quick, self._slow = Worker(), Worker()
        self._is_edited, self._is_checked = asyncio.Event(), asyncio.Event()
        self._checked: tuple[int, Buffers, Result] | None = None
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._shown: list[tuple[str, types.Diagnostic, Finding]] = []
        self._versions: dict[str, int | None] = {}
        self._said: set[str] = set()
        # What the slow checks have learnt, so that the next quick one does not undo it for a moment.
        self._callers: frozenset[str] = frozenset()
        self._overruled: set[object] = set()
        self._verdicts: dict[Witness | None, Verdict] = {}
        self._tasks = [
            asyncio.create_task(self._whenever(self._is_edited, _BETWEEN_KEYS, self._check_open_files)),
            asyncio.create_task(self._whenever(self._is_checked, _PAUSE_IN_TYPING, self._check_callers_and_verify)),
        ]

    def note_edit(self) -> None:
        self._edits += 1
        self._is_edited.set()

    def actions(self, uri: str, lines: range) -> list[types.CodeAction]:
        """None while the text is newer than the findings, whose edits would land in the wrong place."""
        if self._checked is None or self._checked[0] != self._edits:
            return []
        return [
            action
            for shown_in, diagnostic, finding in self._shown
            if shown_in == uri and diagnostic.range.start.line < lines.stop and lines.start <= diagnostic.range.end.line
            for action in actions_for(finding, diagnostic, self._checked[1])
        ]

    async def _whenever(self, event: asyncio.Event, delay: float, work: Callable[[], Awaitable[None]]) -> None:
        while await event.wait():
            await asyncio.sleep(delay)
            event.clear()
            try:
                await work()
            except UsageError as error:
                self._say(str(error), types.MessageType.Error)
            except Exception as error:
                self._say(f"the check failed: {type(error).__name__}: {error}", types.MessageType.Error)

    async def _check_open_files(self) -> None:
        edits = self._edits
        buffers = Buffers(self._server.workspace, self._folder)
        try:
            self.watched.add_baselines(buffers.contents, self._folder)
            result = await self._run(self._quick, self._job(buffers).open_files, "checking open files")
        except Exception:
            self._publish(buffers, (), None)  # or findings would stay on lines that have changed
            raise
        if edits == self._edits:
            self._checked = edits, buffers, result
            standing = [each for each in result.findings if _identity(each, buffers) not in self._overruled]
            self._publish(buffers, standing, result)
            self._is_checked.set()
        await self._quick.run(garbage.catch_up)

    async def _check_callers_and_verify(self) -> None:
        assert self._checked
        edits, buffers, quick = self._checked
        if edits != self._edits:
            return
        result = await self._run(self._slow, self._job(buffers).with_all_callers, "checking callers")
        stories = [{each.location.path, *(other.location.path for other in each.related)} for each in result.findings]
        self._callers = frozenset(path for paths in stories if paths & buffers.contents.keys() for path in paths)
        self._overruled = {_identity(each, buffers) for each in quick.findings}
        self._overruled -= {_identity(each, buffers) for each in result.findings}
        if edits == self._edits:
            self._publish(buffers, result.findings, result)
        for notice in result.notices if result.files else ():
            self._say(notice, types.MessageType.Warning)
        if self._verifies and (new := [each for each in result.findings if each.witness not in self._verdicts]):
            replay = partial(self._job(buffers).verdicts, new)
            verified, notices = await self._run(self._slow, replay, "replaying with torch")
            self._verdicts.update((each.witness, each.verdict) for each in verified)
            for notice in notices:
                self._server.window_log_message(types.LogMessageParams(types.MessageType.Warning, notice))
            if edits == self._edits:
                self._publish(buffers, result.findings, result)
            else:
                self._is_checked.set()

    async def _run(self, worker: Worker, work: Callable[[], T], title: str) -> T:
        async with showing_progress(self._server, title) as progress:
            return await worker.run(work, progress)

    def _job(self, buffers: Buffers) -> Job:
        return Job(self._folder, buffers.contents, self._callers)

    def _publish(self, buffers: Buffers, findings: Sequence[Finding], result: Result | None) -> None:
        judged = (replace(each, verdict=self._verdicts.get(each.witness, each.verdict)) for each in findings)
        self._shown = [
            (uri, diagnostic, finding)
            for finding in judged
            if finding.verdict.status != "refuted"
            for uri, diagnostic in diagnostics.of_finding(finding, buffers, self._pages)
        ]
        errors, gaps = (result.errors, result.gaps) if result else ((), ())
        unchecked = [diagnostics.of_error(error, buffers) for error in errors if error.path in buffers.contents]
        unchecked += [diagnostics.of_gap(gap, buffers) for gap in gaps if gap.location.path in buffers.contents]
        versions = dict(buffers.versions())
        by_uri: dict[str, list[types.Diagnostic]] = {uri: [] for uri in (*self._versions, *versions)}
        for uri, diagnostic in (*(each[:2] for each in self._shown), *unchecked):
            by_uri.get(uri, []).append(diagnostic)
        for uri, listed in by_uri.items():
            if (listed, versions.get(uri)) != (self._published.get(uri), self._versions.get(uri)):
                params = types.PublishDiagnosticsParams(uri, listed, versions.get(uri))
                self._server.text_document_publish_diagnostics(params)
        self._published = {uri: by_uri[uri] for uri in versions}
        self._versions = versions

    def _say(self, message: str, kind: types.MessageType) -> None:
        if message not in self._said:
            self._said.add(message)
            self._server.window_show_message(types.ShowMessageParams(kind, f"inplace-lint: {message}"))


def _identity(finding: Finding, buffers: Buffers) -> object:
    """It survives edits to other lines."""
    return finding.code, finding.location.path, buffers.text_at(finding.location)
