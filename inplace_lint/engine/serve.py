"""The main loop of a worker process."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
from typing import Any, NoReturn

from inplace_lint.engine.channel import Channel, restore
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.local_worker import LocalWorker
from inplace_lint.engine.tasks import Lowered, Setup, WorkerError
from inplace_lint.syntax.stack import on_deep_stack

GREETING = b"inplace-lint worker\n"

_PR_SET_PDEATHSIG = 1


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._messages: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        setup = restore(self._messages.get()[1][0], Setup)
        self._worker = LocalWorker(setup, Resolver(setup.files, setup.root, setup.source_roots, setup.replaced))

    def serve(self) -> Any:
        """Do tasks until the engine supplies the IR that a check is waiting for."""
        worker = self._worker
        while True:
            try:
                match self._messages.get():
                    case "survey", (text,):
                        self._channel.send("done", worker.survey(text))
                    case "lower", (text,):
                        self._channel.send("done", worker.lower(text))
                    case "check", (path,):
                        self._channel.send("done", worker.check(path, self._fetch))
                    case "locate", (text, ordinals):
                        self._channel.send("done", worker.locate(text, ordinals))
                    case "supply", (lowered,):
                        return lowered
            except WorkerError as error:
                self._channel.send("failed", str(error))
            except OSError:
                os._exit(0)  # the engine has gone

    def _listen(self) -> NoReturn:
        """On a thread of its own, so that the end of the engine is seen in the middle of a task too."""
        try:
            while True:
                self._messages.put(self._channel.receive())
        finally:
            os._exit(0)

    def _fetch(self, path: str) -> Lowered:
        self._channel.send("fetch", path)
        return restore(self.serve(), Lowered)


def _die_with_parent() -> None:
    """Native code that holds the GIL keeps the listening thread waiting. Linux can end the process all the same."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # a Python built without libffi
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def main() -> None:
    _die_with_parent()
    incoming = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:  # on Windows, loading a library waits for a read of standard input
        os.dup2(nothing.fileno(), 0)
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not reach the channel
    outgoing.write(GREETING)
    outgoing.flush()
    on_deep_stack(_Server(Channel(incoming, outgoing)).serve)
