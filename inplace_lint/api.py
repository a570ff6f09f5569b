"""The Python API. Import these names from `inplace_lint`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from msgspec.structs import replace

from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check
from inplace_lint.workflow.result import Result

StrPath = str | os.PathLike[str]


def check(
    paths: StrPath | Iterable[StrPath] = ".",
    *,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    config: StrPath | None = None,
    isolated: bool = False,
    baseline: StrPath | None = None,
    since: str | None = None,
    fix: bool = False,
    unsafe_fixes: bool | None = None,
    verify: bool | None = None,
    device: str = "auto",
    python: StrPath | None = None,
    jobs: int | None = 1,
    cache: bool = True,
    read_packages: bool | None = None,
) -> Result:
    """Check files and folders as `inplace-lint check` does. Each keyword is the flag of the same name.

    `verify=None` verifies when torch is available, and `jobs=None` starts a worker for each core.
    A file that cannot be checked is in `Result.errors`. A wrong keyword value or config raises `UsageError`.
    """
    options = replace(
        _selection(select, extend_select, ignore),
        config=_path(config),
        isolated=isolated,
        baseline=_path(baseline),
        since=since,
        fix=fix,
        unsafe_fixes=unsafe_fixes,
        verify=verify,
        device=device,
        python=_path(python),
        jobs=jobs,
        cache=cache,
        read_packages=read_packages,
    )
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    return Check([os.fspath(path) for path in listed], options).run()


def check_source(
    source: str | bytes,
    filename: StrPath = "-",
    *,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    isolated: bool = False,
    verify: bool | None = None,
) -> Result:
    """Check `source` as if it were the content of `filename`, which gives it its project, config and imports."""
    # The BOM overrules a coding line, which says nothing about text that is already decoded.
    data = source.encode("utf-8-sig", "replace") if isinstance(source, str) else source
    options = replace(_selection(select, extend_select, ignore), isolated=isolated, verify=verify, jobs=1, cache=False)
    path = os.fspath(filename)
    return Check([path], options, {path: data}).run()


def _selection(select: Iterable[str] | None, extend_select: Iterable[str], ignore: Iterable[str]) -> Options:
    return Options(None if select is None else _words(select), _words(extend_select), _words(ignore))


def _words(selectors: Iterable[str]) -> list[str]:
    return selectors.replace(",", " ").split() if isinstance(selectors, str) else list(selectors)


def _path(path: StrPath | None) -> str | None:
    return None if path is None else os.fspath(path)
