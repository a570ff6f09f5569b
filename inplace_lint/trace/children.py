"""Trace the processes that `torch.multiprocessing.spawn` starts, and bring their findings home."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from inplace_lint.findings import FileError, Finding
from inplace_lint.report.training import Training
from inplace_lint.sources.write import write_atomically
from inplace_lint.trace.exits import before_hard_exit, exit_with_workers
from inplace_lint.trace.session import Session

Install: TypeAlias = Callable[[Session], contextlib.AbstractContextManager[None]]
_Sent: TypeAlias = tuple[list[Finding], list[FileError], Training, bool]


class Children:
    """Each child keeps a file up to date, because torch kills all the others when one of them fails."""

    def __init__(self, session: Session, install: Install) -> None:
        self._session = session
        self._install = install
        self._folder: str | None = None
        self._were_stopped = False

    def traced(self, function: Callable[..., object]) -> Callable[..., object]:
        self._folder = self._folder or tempfile.mkdtemp(prefix="inplace-lint-")
        return _TracedFunction(function, self._install, self._session.non_finite, self._session.steps, self._folder)

    def stop_if_they_did(self) -> None:
        """What follows in the parent would look for the results of a whole run."""
        if self._were_stopped:
            self._session.stop()

    def close(self) -> None:
        self.collect()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def collect(self) -> None:
        if self._folder is None:
            return
        with self._session.shielded():
            for name in sorted(name for name in os.listdir(self._folder) if name.isdigit()):
                taken = os.path.join(self._folder, "taken")  # a child that is still running writes a new file
                os.replace(os.path.join(self._folder, name), taken)
                with open(taken, "rb") as file:
                    findings, errors, training, is_stopped = msgspec.json.decode(file.read(), type=_Sent)
                self._were_stopped |= is_stopped
                self._session.training_of_children = max(
                    training, self._session.training_of_children or training, key=lambda each: each.steps
                )
                for finding in findings:
                    self._session.add(finding)
                for error in errors:
                    self._session.add_error(error)


@dataclass(frozen=True)
class _TracedFunction:
    """A class, because it is pickled on its way to the child."""

    function: Callable[..., object]
    install: Install
    non_finite: bool
    steps: int | None
    folder: str

    def __call__(self, *args: object) -> object:
        def send() -> None:
            report = session.report("")
            with contextlib.suppress(OSError):  # the parent has stopped tracing
                if os.path.isdir(self.folder):
                    path = os.path.join(self.folder, str(os.getpid()))
                    is_done = bool(session.checkup and session.checkup.is_done)
                    write_atomically(
                        path, msgspec.json.encode((report.findings, report.errors, report.training, is_done))
                    )

        def send_before_exit(status: int) -> int:
            send()
            return status

        session = Session(non_finite=self.non_finite, steps=self.steps, on_finding=lambda finding, silent: send())
        try:
            with before_hard_exit(send_before_exit), self.install(session):
                return self.function(*args)
        except BaseException as error:
            session.explain_failure(error)
            raise
        finally:
            send()
            if session.is_stopped:
                exit_with_workers(0)
