"""What one stretch of tracing has found."""

from __future__ import annotations

import linecache
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from inplace_lint.findings import FileError, Finding, Location
from inplace_lint.report import Report
from inplace_lint.report.training import Training
from inplace_lint.sources.source import Source
from inplace_lint.sources.texts import Texts
from inplace_lint.trace.exits import exit_with_workers
from inplace_lint.trace.transparency import untraced_traceback

if TYPE_CHECKING:
    from inplace_lint.trace.checkup import CheckUp

_MAY_SILENCE = re.compile(r"#.*(inplace[-_]lint|IPL)", re.IGNORECASE)


class NonFiniteError(FloatingPointError):
    """Stops a watched program at a NaN or an infinity. `finding` says where it was made."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return f"{self.finding.location.path}:{self.finding.location.line}: {self.finding.message}"


class StepsDone(BaseException):
    """Ends a program for `--steps`."""


class Session:
    """`on_finding` hears of each new finding at once, and of whether it is silent: torch raised nothing for it.

    `relocate` gives the place that the user knows for one in compiled code, such as a notebook's cell. The program
    is stopped after `steps` optimizer steps. With `may_restart`, a new optimizer begins a new check-up.
    """

    def __init__(
        self, *, non_finite: bool, steps: int | None = None, on_finding: Callable[[Finding, bool], None] | None = None
    ) -> None:
        self.non_finite = non_finite
        self.steps = steps
        self.is_stopped = False
        self.has_failed = False
        self.has_ended = False
        self.checkup: CheckUp | None = None  # once torch is imported
        self.training_of_children: Training | None = None
        self.on_conclusion: Callable[[], None] = lambda: None
        self.may_restart = False
        self.relocate: Callable[[Location], Location] = lambda location: location
        self.told_writes: set[object] = set()
        self._on_finding = on_finding
        self._silent: set[Finding] = set()
        self._findings: dict[object, Finding] = {}
        self._errors: dict[object, FileError] = {}
        self._sources: dict[str, Source] = {}
        self._lock = threading.Lock()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._findings.values())

    @property
    def has_news(self) -> bool:
        return bool(self._findings or self._errors)

    @property
    def training(self) -> Training:
        training = Training()
        with self.shielded():
            training = self.checkup.training() if self.checkup else training
        return training if training.steps else self.training_of_children or training

    def conclude(self) -> None:
        """End the check-up, if its steps have not run out, and add its findings."""
        with self.shielded():
            if self.checkup:
                self.checkup.conclude()

    def explain_failure(self, error: BaseException) -> None:
        """For an error that ends the program, a test or a cell."""
        untraced_traceback(error)
        self.has_failed = not isinstance(error, SystemExit)
        if self.checkup:
            from inplace_lint.trace.explain_refusals import failed_compilation  # it imports torch

            with self.shielded():
                if finding := failed_compilation(error):
                    self.add(finding)

    def stop(self) -> NoReturn:
        """Unwind the program. If it has caught that once, or if it would end only a thread, leave at once."""
        if self.is_stopped or threading.current_thread() is not threading.main_thread():
            exit_with_workers(0)
        self.is_stopped = True
        raise StepsDone

    def add(self, finding: Finding, *, silent: bool = False) -> None:
        """One cause gives one finding, however often the program comes by."""
        if silent and self.is_silenced(finding):
            return
        related = tuple(replace(each, location=self.relocate(each.location)) for each in finding.related)
        finding = replace(finding, location=self.relocate(finding.location), related=related)
        with self._lock:
            key = (finding.code, finding.location)
            if key in self._findings:
                return
            self._findings[key] = finding
            self._silent.update([finding] * silent)
        for location in (finding.location, *(related.location for related in finding.related)):
            self._source(location.path)
        if self._on_finding:
            self._on_finding(finding, silent)

    def withdraw(self, finding: Finding) -> None:
        with self._lock:
            self._findings.pop((finding.code, self.relocate(finding.location)), None)

    def is_silent(self, finding: Finding) -> bool:
        return finding in self._silent

    def forget(self) -> None:
        """Start afresh, so that the next test or cell is told of a cause again."""
        with self._lock:
            for record in (self._findings, self._silent, self._errors, self._sources, self.told_writes):
                record.clear()

    def keep(self, source: Source) -> None:
        self._sources[source.path] = source

    def is_silenced(self, finding: Finding) -> bool:
        """Whether a comment accepts the finding. Torch's own errors are explained regardless."""
        finding = replace(finding, location=self.relocate(finding.location))
        source = self._source(finding.location.path)
        if not _MAY_SILENCE.search(source.text):
            return False
        from inplace_lint.workflow.suppression import Suppressions  # most programs have no such comment

        return Suppressions(Texts({source.path: source})).silences(finding)

    def _source(self, path: str) -> Source:
        """Keep the text that ran: a notebook cell has no file, and a file can be edited during a long run."""
        if path not in self._sources:
            self._sources[path] = Source(path, "".join(linecache.getlines(path)))
        return self._sources[path]

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """A fault of the tracer's goes into the report, and must not end someone's training run."""
        try:
            yield
        except NonFiniteError:
            raise
        except Exception as error:
            self.add_internal_error(error)

    def add_internal_error(self, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"the tracer failed here, so findings may be missing: {type(error).__name__}: {error}"
        self.add_error(FileError(frame.filename, frame.lineno or 1, message, internal=True))

    def add_error(self, error: FileError) -> None:
        self._errors.setdefault((error.path, error.line), error)

    def report(self, base: str) -> Report:
        training = self.training
        errors = tuple(self._errors.values())
        return Report(self.findings, errors, texts=Texts(self._sources), base=base, training=training)
