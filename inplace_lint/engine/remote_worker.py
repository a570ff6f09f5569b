"""A worker in a process of its own, as the engine sees it."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
from typing import TypeVar

from inplace_lint.engine.channel import Channel, restore
from inplace_lint.engine.serve import GREETING
from inplace_lint.engine.tasks import Checked, Fetch, LostCheckError, Lowered, Setup, Survey, WorkerError
from inplace_lint.syntax.span import Span

T = TypeVar("T")

SILENCE_LIMIT_SECONDS = 300.0

# multiprocessing would fork a process that has threads, or run the caller's main script again. The path is
# replaced before any import, because `-c` puts the working directory, and so the checked code, at its front.
BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from inplace_lint.engine.serve import main; main()"


class RemoteWorker:
    """A process that dies is replaced at the next task."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._silence: float | None = None  # how long the process has owed a message

    def survey(self, text: str) -> Survey:
        return self._ask(Survey, "survey", text)

    def lower(self, text: str) -> Lowered:
        return self._ask(Lowered, "lower", text)

    def check(self, path: str, fetch: Fetch) -> Checked:
        return self._ask(Checked, "check", path, fetch=fetch)

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]:
        return self._ask(dict[int, Span], "locate", text, ordinals)

    def start(self) -> Channel:
        """Raises `WorkerError` if no process can be started."""
        if self._channel is not None:
            return self._channel
        try:
            with self._lock:
                if self._closed:
                    raise WorkerError("the run has ended")
                self._process = process = subprocess.Popen(
                    [sys.executable, "-c", BOOTSTRAP, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C is for the engine, which then ends its workers
                )
            assert process.stdin is not None and process.stdout is not None
            self._silence = 0.0
            if not any(line.endswith(GREETING) for line in process.stdout):  # a site hook may print first
                raise EOFError
            self._channel = Channel(process.stdout, process.stdin)
            self._channel.send("setup", self._setup)
        except (OSError, EOFError):
            self.discard()
            raise WorkerError("a worker process could not be started") from None
        return self._channel

    def watch(self, seconds: float) -> None:
        """Count time that has passed, and kill a process that hangs. A suspended run counts none."""
        if (silence := self._silence) is not None:
            self._silence = silence + seconds
            if silence > SILENCE_LIMIT_SECONDS and (process := self._process):
                process.kill()

    def close(self) -> None:
        """Kill the process and start no other. Any thread may call this."""
        with self._lock:
            self._closed = True
            if process := self._process:
                process.kill()

    def discard(self) -> None:
        """End the process and free its pipes. Only the thread that gives tasks may call this."""
        process, self._process, self._channel, self._silence = self._process, None, None, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()
            process.wait()

    def _ask(self, reply_type: type[T], verb: str, *values: object, fetch: Fetch | None = None) -> T:
        channel = self.start()
        while True:
            self._silence = 0.0
            try:
                channel.send(verb, *values)
                verb, (value,) = channel.receive()
            except (OSError, EOFError, ValueError):
                hung = (self._silence or 0.0) > SILENCE_LIMIT_SECONDS
                self.discard()
                raise WorkerError(f"its worker process {'hung' if hung else 'died'}") from None
            self._silence = None
            if verb == "done":
                return restore(value, reply_type)
            if verb == "failed" or fetch is None:
                raise WorkerError(value)
            verb, values = "supply", (fetch(value),)
            if self._channel is not channel:
                raise LostCheckError
