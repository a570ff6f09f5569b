"""Find the project that a path belongs to."""

from __future__ import annotations

import contextlib
import os
import tempfile
from functools import cache

from inplace_lint.sources.paths import folders_above, is_package, is_within

_MARKERS = ("pyproject.toml", ".git", ".hg")
_SIGNS_OF_A_DOWNLOAD = ("setup.py", "LICENSE", "LICENSE.md", "LICENSE.txt")  # an unpacked archive has no repository
_INSTALLED = ("site-packages", "dist-packages")


def project_root(folder: str, fallback: str | None) -> str:
    """The nearest folder with a `pyproject.toml` or a repository.

    Without one: `fallback` if it holds `folder`, else the outermost package around `folder`. The search never climbs
    into a shared folder.
    """
    candidates = [folder]
    for above in list(folders_above(folder))[1:]:
        if is_shared(candidates[-1]) or is_shared(above):
            break
        candidates.append(above)
    for candidate in candidates:
        if is_project(candidate):
            return candidate
    if fallback is not None and fallback in candidates:
        return fallback
    root = folder
    for candidate in candidates:
        if not is_package(candidate):
            break
        root = candidate
    return root


def is_project(folder: str) -> bool:
    return _has_any(folder, _MARKERS)


def is_clone(folder: str) -> bool:
    return _has_any(folder, _MARKERS + _SIGNS_OF_A_DOWNLOAD)


def _has_any(folder: str, names: tuple[str, ...]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def is_shared(folder: str) -> bool:
    """Whether unrelated projects live side by side here, as in a home folder, `/tmp` or `site-packages`."""
    return os.path.basename(folder) in _INSTALLED or any(is_within(shared, folder) for shared in _shared_folders())


@cache
def _shared_folders() -> frozenset[str]:
    folders = [os.path.expanduser("~"), "/tmp", "/var/tmp"]
    with contextlib.suppress(OSError):  # a read-only system has no temporary folder
        folders.append(tempfile.gettempdir())
    return frozenset(spell(folder) for folder in folders for spell in (os.path.abspath, os.path.realpath))


def has_python_files(folder: str) -> bool:
    try:
        return any(name.endswith((".py", ".ipynb")) for name in os.listdir(folder))
    except OSError:
        return False
