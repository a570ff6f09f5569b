"""Check buffers in another process, where neither a long analysis nor a crash of the parser touches the server."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.workers.child import ask_parent
from inplace_lint.workers.client import Process, ProcessError
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check
from inplace_lint.workflow.result import Result

T = TypeVar("T")

_OPTIONS = Options(verify=False, force_exclude=True, jobs=1)
_SMALL_PROJECT = 20  # files; checking all the callers in one costs no time to speak of


class Job(Struct, frozen=True):
    """`buffers` has the content of each open file. `callers` are closed files that are known to matter to them."""

    folder: str
    buffers: Mapping[str, bytes]
    callers: frozenset[str]

    def _check(self, options: Options) -> Check:
        os.chdir(self.folder)
        unsaved = {path: data for path, data in self.buffers.items() if not _is_saved(path, data)}
        return Check([*self.buffers, *filter(os.path.exists, self.callers)], options, unsaved)

    def open_files(self) -> Result:
        check = self._check(_OPTIONS)
        if sum(len(project.files) for project in check.projects) > _SMALL_PROJECT:
            check.skip_callers()
        return check.run(_report)

    def with_all_callers(self) -> Result:
        return self._check(_OPTIONS).run(_report)

    def verdicts(self, findings: list[Finding]) -> tuple[Sequence[Finding], list[str]]:
        return self._check(replace(_OPTIONS, verify=None)).verified(findings)


def _report(done: int, total: int) -> None:
    ask_parent((done, total))


def _is_saved(path: str, data: bytes) -> bool:
    """Only what is saved can be answered from the cache."""
    with suppress(OSError):
        return os.path.getsize(path) == len(data) and Path(path).read_bytes() == data
    return False


class Worker:
    """One process, which starts again after it has died."""

    def __init__(self) -> None:
        self._process: Process | None = None

    async def run(self, work: Callable[[], T], progress: Callable[[int, int], object] = lambda *_: None) -> T:
        """Raises what `work` raises, or `ProcessError` if it kills a fresh process too."""
        loop = asyncio.get_running_loop()

        def report(counts: tuple[int, int]) -> None:
            loop.call_soon_threadsafe(progress, *counts)

        is_fresh = self._process is None
        process = self._process = self._process or Process()
        try:
            return cast(T, await asyncio.to_thread(process.ask, work, answer=report))
        except asyncio.CancelledError:
            process.kill()  # the server is ending, and would wait for the check
            raise
        except ProcessError:
            self._process = None
            if is_fresh:
                raise
        return await self.run(work, progress)
