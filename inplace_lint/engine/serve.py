"""The main loop of a worker process."""

from __future__ import annotations

import os
import sys
from typing import Any

from inplace_lint.engine.channel import Channel, restore
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.local_worker import LocalWorker
from inplace_lint.engine.tasks import Lowered, Setup, WorkerError
from inplace_lint.syntax.stack import on_deep_stack

GREETING = b"inplace-lint worker\n"


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        setup = restore(channel.receive()[1][0], Setup)
        self._worker = LocalWorker(Resolver(setup.files, setup.root, setup.source_roots), setup.codes, setup.suspected)

    def serve(self) -> Any:
        """Do tasks until the engine supplies the IR that a check is waiting for."""
        worker = self._worker
        while True:
            try:
                match self._channel.receive():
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
            except (EOFError, OSError):
                os._exit(0)  # the engine has gone, perhaps in the middle of a check

    def _fetch(self, path: str) -> Lowered:
        self._channel.send("fetch", path)
        return restore(self.serve(), Lowered)


def main() -> None:
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print must not reach the channel
    outgoing.write(GREETING)
    outgoing.flush()
    on_deep_stack(_Server(Channel(sys.stdin.buffer, outgoing)).serve)
