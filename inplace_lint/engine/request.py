"""What a caller asks of the engine, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from msgspec import Struct, field

from inplace_lint.fates import Fate
from inplace_lint.findings import FileError, Finding, Location, Note
from inplace_lint.sources.source import Source


class Request(Struct, frozen=True):
    """All paths are absolute.

    Findings with any location in `targets` are reported. `project_files` lists the whole project, targets or not,
    so that unchanged callers of a target are seen. `overlay` replaces files on disk, for standard input and fixes.
    `jobs` of None means one for each core, and `cache_dir` of None means no cache. `progress` gets done and total.
    With `suspected`, a hazard is known to exist, in a run of those files: they get a larger budget, and drafts that
    callers overrule are kept.
    """

    targets: tuple[str, ...]
    codes: frozenset[str]
    root: str
    project_files: tuple[str, ...] = ()
    source_roots: tuple[str, ...] = ()
    overlay: Mapping[str, Source] = field(default_factory=dict)
    jobs: int | None = None
    cache_dir: str | None = None
    progress: Callable[[int, int], None] | None = None
    suspected: frozenset[str] | None = None
    skips_callers: bool = False  # only the entry points of the targets are run
    package_folders: tuple[str, ...] = ()  # where the installed packages are whose source may be read
    lists_suspect: Callable[[str, Fate], bool] | None = None


class Statistics(Struct, frozen=True):
    files: int = 0
    parsed: int = 0
    cached: int = 0
    entry_points: int = 0
    exhausted: int = 0
    left_calls: int = 0
    steps: int = 0
    saving_ops: int = 0  # that runs with a real backward came to


class SuspectReport(Struct, frozen=True):
    """A suspect's fate in its own file, and the other files whose runs entered its function."""

    location: Location
    fate: Fate
    other_files: tuple[str, ...]


class Analysis(Struct, frozen=True):
    """`digests` identify the content of each file that a fix edits."""

    findings: tuple[Finding, ...]
    errors: tuple[FileError, ...]
    statistics: Statistics
    digests: Mapping[str, bytes] = field(default_factory=dict)
    gaps: tuple[Note, ...] = ()
    suspects: tuple[SuspectReport, ...] = ()
