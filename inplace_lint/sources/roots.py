"""Find the project that a path belongs to."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from functools import cache

from inplace_lint.sources.patterns import is_within

_MARKERS = ("pyproject.toml", ".git", ".hg")
_INSTALLED = ("site-packages", "dist-packages")


def folders_above(folder: str) -> Iterator[str]:
    """`folder`, then each one that holds it."""
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def project_root(folder: str, cwd: str) -> str:
    """The nearest folder with a `pyproject.toml` or a repository.

    Without one: the working directory if it holds both `folder` and Python files of its own, else the outermost
    package around `folder`. The search never climbs into a shared folder.
    """
    candidates = [folder]
    for above in list(folders_above(folder))[1:]:
        if is_shared(candidates[-1]) or is_shared(above):
            break
        candidates.append(above)
    for candidate in candidates:
        if any(os.path.exists(os.path.join(candidate, marker)) for marker in _MARKERS):
            return candidate
    if cwd in candidates and _has_python_files(cwd):
        return cwd
    root = folder
    for candidate in candidates:
        if not os.path.isfile(os.path.join(candidate, "__init__.py")):
            break
        root = candidate
    return root


def is_shared(folder: str) -> bool:
    """Whether unrelated projects live side by side here, as in a home folder, `/tmp` or `site-packages`."""
    return os.path.basename(folder) in _INSTALLED or any(is_within(shared, folder) for shared in _shared_folders())


def in_git_repository(folder: str) -> bool:
    return any(os.path.exists(os.path.join(above, ".git")) for above in folders_above(folder))


@cache
def _shared_folders() -> frozenset[str]:
    folders = [os.path.expanduser("~"), "/tmp", "/var/tmp"]
    with contextlib.suppress(OSError):  # a read-only system has no temporary folder
        folders.append(tempfile.gettempdir())
    return frozenset(spell(folder) for folder in folders for spell in (os.path.abspath, os.path.realpath))


def _has_python_files(folder: str) -> bool:
    try:
        return any(name.endswith((".py", ".ipynb")) for name in os.listdir(folder))
    except OSError:
        return False
