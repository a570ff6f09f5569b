"""Our end of the replay process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from inplace_lint.verify import replayer
from inplace_lint.workers import child
from inplace_lint.workers.client import Process, ProcessError

LOCATE_SECONDS = 20.0
LOAD_SECONDS = 180.0  # torch on a cold network drive
REPLAY_SECONDS = 60.0  # the first optimizer imports torch._dynamo
NO_GPUS = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}  # Windows takes "" for unset

Answer = TypeVar("Answer")


class WorkerError(Exception):
    """The process could not answer. The message says why."""


class Installation(Struct, frozen=True):
    """A torch that is not `accelerated` was built for the CPU alone."""

    version: str
    accelerated: bool


class Hardware(Struct, frozen=True):
    cuda: int = 0
    mps: bool = False


class DeviceFacts(Struct, frozen=True):
    model: str = ""


class Outcome(Struct, frozen=True):
    """One run of a script: the `error` that it raised at `line`, or some of the numbers that it returned."""

    error: str = ""
    line: int = 0
    warnings: tuple[str, ...] = ()
    finite: bool = True
    shown: str = ""


class Trial(Struct, frozen=True):
    control: Outcome
    hazard: Outcome
    differ: bool = False


class Worker:
    """Starts the process at the first request, and again after a crash or a timeout."""

    def __init__(self, python: str, checked: Sequence[str]) -> None:
        self.python = python
        self.has_torch = False
        self._sees_gpus = True
        self._checked = list(checked)
        self._process: Process | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._hardware: Hardware | None = None

    def locate(self) -> Installation:
        installation = self._ask(Installation, LOCATE_SECONDS, "locate")
        self.has_torch = True
        return installation

    def load(self) -> Hardware:
        if self._hardware is None:
            self._hardware = self._ask(Hardware, LOAD_SECONDS, "load")
        return self._hardware

    def try_device(self, device: str) -> DeviceFacts:
        self.load()
        return self._ask(DeviceFacts, REPLAY_SECONDS, "try_device", device)

    def run(self, script: str) -> Trial:
        self.load()
        return self._ask(Trial, REPLAY_SECONDS, "run", script)

    def hide_gpus(self) -> None:
        """Even a replay on the CPU may touch a GPU: Adam's `step` asks for the current CUDA stream."""
        self.close()
        self._sees_gpus = False

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
        if self._folder is not None:
            self._folder.cleanup()
        self._process = self._folder = self._hardware = None

    def _ask(self, shape: type[Answer], seconds: float, *request: str) -> Answer:
        try:
            self._process = self._process or self._start()
            answer = self._process.ask(request, seconds)
        except ProcessError as error:
            self.close()
            raise WorkerError(f"the replay process {error}") from None
        if "error" in answer:
            raise WorkerError(answer["error"])
        return msgspec.convert(answer, shape)

    def _start(self) -> Process:
        """In an empty folder, neither Python nor a version manager's shim finds the checked project's files."""
        try:
            self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        except OSError as error:
            raise ProcessError(f"cannot start: {error.strerror or error}") from None
        command = [self.python, replayer.__file__, child.__file__, *self._checked]
        return Process(command, self._folder.name, self._environment(self._folder.name))

    def _environment(self, folder: str) -> dict[str, str]:
        """PYTHONPATH may be where torch is, so only the entries that lead to checked code are dropped."""
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        kept = [entry for entry in entries if not replayer.is_checked_code(entry, self._checked)]
        return {
            **os.environ,
            **({} if self._sees_gpus else NO_GPUS),
            "PWD": folder,
            "PYTHONPATH": os.pathsep.join(kept),
            "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",  # plug-ins may come from the checked project
        }
