"""A worker process, as its parent sees it."""

from __future__ import annotations

import contextlib
import math
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from inplace_lint.workers import child

# The path is replaced before any import, because `-c` puts the working directory, with the checked code, first.
BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from inplace_lint.workers import child; child.serve(lambda f: f())"

_TICK_SECONDS = 1.0


class ProcessError(Exception):
    """The process is gone. The message says why, as in "ended with status 1"."""


class Process:
    """By default it runs our own Python, and a request is a function to call.

    The thread that starts it must outlive it. Raises `ProcessError`.
    """

    def __init__(
        self, command: Sequence[str] = (), folder: str | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        try:
            self._process = subprocess.Popen(
                command or [sys.executable, "-c", BOOTSTRAP, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
            )
        except OSError as error:
            raise ProcessError(f"cannot start: {error.strerror or error}") from None
        assert self._process.stdin is not None
        self._requests = self._process.stdin
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()

    @property
    def is_closed(self) -> bool:
        return self._requests.closed

    def ask(self, request: object, seconds: float = math.inf, answer: Callable[[Any], object] | None = None) -> Any:
        """The result, or the exception that the work raised. `answer` gets the questions that it has meanwhile.

        A process that is silent for `seconds` is ended, and that raises `ProcessError`, as its death does.
        """
        verb = "request"
        value = request
        while True:
            with contextlib.suppress(OSError):  # a dead process is reported below
                child.send(self._requests, verb, value)
            verb, value = self._receive(seconds)
            if verb == "done":
                return value
            if verb == "raised":
                raise value
            assert answer is not None
            verb = "answer"
            value = answer(value)

    def kill(self) -> None:
        """Any thread may call this. The one that waits in `ask` then closes the process."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _receive(self, seconds: float) -> Any:
        waited = 0.0
        while waited < seconds:  # in ticks, so that the time for which a run was suspended does not count
            try:
                message = self._messages.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                waited += _TICK_SECONDS
                continue
            if message:
                return pickle.loads(message)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_TICK_SECONDS)
            self.close()
            raise ProcessError(f"ended with status {self._process.returncode}")
        self.close()
        raise ProcessError(f"gave no answer in {seconds:g} seconds")

    def _listen(self, stream: IO[bytes]) -> None:
        """Pipes have no portable timeout, so a thread reads. A wrapper or a site hook may print before the greeting."""
        with stream:
            if any(line.endswith(child.GREETING) for line in stream):
                child.collect(stream, self._messages)
        self._messages.put(b"")
