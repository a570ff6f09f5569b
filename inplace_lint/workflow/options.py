"""What the command line or a caller of the API asks for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.findings import Level


class Options(Struct, frozen=True):
    """Each field is the flag of the same name. None leaves the choice to the config file, or to the default.

    Relative paths and patterns start at the working directory.
    """

    select: Sequence[str] | None = None
    extend_select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] | None = None
    extend_exclude: Sequence[str] = ()
    force_exclude: bool | None = None
    respect_gitignore: bool | None = None
    read_packages: bool | None = None
    config: str | None = None
    isolated: bool = False
    fail_on: Level | None = None
    baseline: str | None = None
    write_baseline: str | None = None
    since: str | None = None
    report_unused_ignores: bool = False
    fix: bool | None = False
    unsafe_fixes: bool | None = None
    fix_only: bool = False
    diff: bool = False
    verify: bool | None = None
    device: str = "auto"
    python: str | None = None
    repro_dir: str | None = None
    jobs: int | None = None
    cache: bool = True
    cache_dir: str | None = None
    skips_callers: bool = False  # no flag: the language server's first answer runs only the entry points of its targets
    spare_cache_dir: str | None = None  # no flag: used where there would be no cache


@contextmanager
def with_spare_cache(options: Options) -> Iterator[Options]:
    """For a run that checks the same files several times."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield replace(options, spare_cache_dir=options.spare_cache_dir or scratch)
