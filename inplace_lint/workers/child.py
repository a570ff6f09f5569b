"""The main loop of a worker process. The user's Python runs it too, so it needs only the standard library of 3.8."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

GREETING = b"inplace-lint worker\n"

_LENGTH_BYTES = 8
_PROTOCOL = 4
_PR_SET_PDEATHSIG = 1

_loop: _Loop


def send(stream: IO[bytes], verb: str, value: object) -> None:
    data = pickle.dumps((verb, value), _PROTOCOL)
    stream.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
    stream.flush()


def collect(stream: IO[bytes], messages: queue.SimpleQueue[bytes]) -> None:
    """Queue each message, until the other end has gone."""
    while True:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        message = stream.read(length)
        if not message or len(message) < length:
            return
        messages.put(message)


def serve(handle: Callable[[Any], object]) -> None:
    """Answer each request with what `handle` makes of it, for as long as the parent lives."""
    global _loop
    _die_with_parent()
    _loop = _Loop(handle)
    _loop.run()


def ask_parent(question: object) -> Any:
    send(_loop.outgoing, "question", question)
    return _loop.run()


class _Loop:
    def __init__(self, handle: Callable[[Any], object]) -> None:
        self._handle = handle
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        incoming = os.fdopen(os.dup(0), "rb")
        with open(os.devnull, "rb") as nothing:  # on Windows, loading a library waits for a read of standard input
            os.dup2(nothing.fileno(), 0)
        self.outgoing = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # a stray print must not reach the parent
        self.outgoing.write(GREETING)
        self.outgoing.flush()
        threading.Thread(target=self._listen, args=(incoming,), daemon=True).start()

    def run(self) -> Any:
        """Until the parent answers a question."""
        while True:
            verb, value = pickle.loads(self._messages.get())
            if verb == "answer":
                return value
            try:
                send(self.outgoing, "done", self._handle(value))
            except Exception as error:
                send(self.outgoing, "raised", error)

    def _listen(self, incoming: IO[bytes]) -> None:
        """On a thread of its own, so that the end of the parent is seen in the middle of a task too."""
        try:
            collect(incoming, self._messages)
        finally:
            os._exit(0)  # unloading torch would take half a second


def _die_with_parent() -> None:
    """Native code that holds the GIL keeps the listening thread waiting. Linux can end the process all the same."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # a Python built without libffi
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
