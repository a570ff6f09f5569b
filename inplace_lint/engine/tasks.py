"""What the engine asks of a worker, and what comes back. These records cross processes and go into the cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from msgspec import Struct

from inplace_lint.engine.drafts import FileResult
from inplace_lint.syntax.span import Span


class Setup(Struct, frozen=True):
    """All that a worker needs to know about the run."""

    files: list[str]
    root: str
    source_roots: tuple[str, ...]
    codes: frozenset[str]
    suspected: frozenset[str] = frozenset()  # the files that get a larger budget
    package_folders: tuple[str, ...] = ()
    replaced: dict[str, str] = {}  # the text of each file that is not taken from disk


class Survey(Struct, frozen=True):
    """A cheap look at a file. `parses` is known only of a file that is not `relevant`."""

    relevant: bool
    parses: bool


class Problem(Struct, frozen=True):
    """Why a file was not checked. `line` counts in `Source.text`. One that is not `lasting` is never cached."""

    message: str
    line: int = 1
    internal: bool = False
    lasting: bool = True


class Lowered(Struct, frozen=True):
    """A file's compressed IR, or why there is none. `digests` has one for each of its `syntax.parts`."""

    ir: bytes = b""
    digests: dict[str, bytes] = {}
    problem: Problem | None = None


class Questions(Struct, frozen=True):
    """What a check asked of the project. The import questions come with their answers."""

    modules: dict[str, str] = {}  # the parts that were read of each, one on a line
    resolved: tuple[tuple[str, str, int, str | None], ...] = ()
    submodules: tuple[tuple[str, str, str | None], ...] = ()
    configured: tuple[tuple[tuple[str, ...], bytes], ...] = ()  # names of classes, and the answer's fingerprint
    packages: tuple[tuple[str, bool], ...] = ()  # the installed ones that were asked for, and whether each was read


class Checked(Struct, frozen=True):
    result: FileResult
    questions: Questions
    runs: bytes  # for the next check of the file


Fetch: TypeAlias = Callable[[str], Lowered]


class WorkerError(Exception):
    """A task raised an exception, or its process died."""


class LostCheckError(Exception):
    """The process died while parsing a file that a check had asked for. The check can run again without it."""


class Worker(Protocol):
    """Does the heavy work, here or in another process. Any method may raise `WorkerError`."""

    def survey(self, text: str) -> Survey: ...

    def lower(self, text: str) -> Lowered: ...

    def check(self, path: str, runs: bytes | None, fetch: Fetch) -> Checked:
        """Run a file's entry points. `fetch` gives the IR of any file, and may call `lower` to get it.

        `runs` are those of its last check, or None if there is no cache.
        """

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]: ...
