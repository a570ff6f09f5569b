"""A `LocalWorker` in a process of its own, as the engine sees it."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, cast

from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.local_worker import LocalWorker
from inplace_lint.engine.tasks import Checked, Fetch, LostCheckError, Lowered, Setup, Survey, WorkerError
from inplace_lint.syntax.span import Span
from inplace_lint.workers.child import ask_parent
from inplace_lint.workers.client import Process, ProcessError

SILENCE_LIMIT_SECONDS = 300.0

_local: LocalWorker  # in the worker's process


class RemoteWorker:
    """A process that dies is replaced at the next task."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: Process | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def survey(self, text: str) -> Survey:
        return cast(Survey, self._ask("survey", text))

    def lower(self, text: str) -> Lowered:
        return cast(Lowered, self._ask("lower", text))

    def check(self, path: str, runs: bytes | None, fetch: Fetch) -> Checked:
        return cast(Checked, self._ask("check", path, runs, ask_parent, fetch=fetch))

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]:
        return cast(dict[int, Span], self._ask("locate", text, ordinals))

    def start(self) -> Process:
        """Raises `WorkerError` if no process can be started."""
        if self._process is not None and not self._process.is_closed:
            return self._process
        try:
            with self._lock:
                if self._is_stopped:
                    raise WorkerError("the run has ended")
                self._process = Process()
            self._process.ask(partial(_set_up, self._setup), SILENCE_LIMIT_SECONDS)
        except ProcessError:
            raise WorkerError("a worker process could not be started") from None
        return self._process

    def stop(self) -> None:
        """Kill the process and start no other. Any thread may call this."""
        with self._lock:
            self._is_stopped = True
            if self._process is not None:
                self._process.kill()

    def close(self) -> None:
        """Only the thread that gives tasks may call this."""
        if self._process is not None:
            self._process.close()

    def _ask(self, task: str, *arguments: object, fetch: Fetch | None = None) -> Any:
        process = self.start()

        def answer(path: str) -> Lowered:
            assert fetch is not None
            lowered = fetch(path)
            if process.is_closed:
                raise LostCheckError
            return lowered

        try:
            return process.ask(partial(_perform, task, *arguments), SILENCE_LIMIT_SECONDS, answer)
        except ProcessError as error:
            raise WorkerError(f"its worker process {error}") from None


def _set_up(setup: Setup) -> None:
    global _local
    _local = LocalWorker(setup, Resolver(setup.files, setup.root, setup.source_roots, setup.replaced))


def _perform(task: str, *arguments: object) -> object:
    return getattr(_local, task)(*arguments)
