"""List the Python files and notebooks under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import rignore

from inplace_lint.findings import FileError
from inplace_lint.sources.read import describe_os_error
from inplace_lint.sources.roots import in_git_repository

SUFFIXES = (".py", ".pyw", ".ipynb")
UNDECODABLE_NAME = "cannot read: the path is not valid UTF-8"

_TOOL_FOLDERS = frozenset(
    {
        *(".bzr", ".git", ".hg", ".svn"),
        *(".direnv", ".eggs", ".nox", ".pixi", ".pyenv", ".tox", ".venv", "__pypackages__"),
        *("dist-packages", "node_modules", "site-packages"),
        *(".inplace_lint_cache", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
        *("__MACOSX", "__pycache__"),
    }
)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
# A data set beside the code can hold millions of these. The walker drops them without a call into Python.
_DATA_FILES = [f"!*.{suffix}" for suffix in ("JPEG", "flac", "jpeg", "jpg", "npy", "npz", "png", "txt", "wav", "xml")]


class Listing(NamedTuple):
    files: list[str]
    errors: list[FileError]


def is_tool_folder(path: str) -> bool:
    """Whether it is a virtual environment, a cache or the like. `env/` is often real code, so names do not decide."""
    if os.path.basename(path) in _TOOL_FOLDERS:
        return True
    return any(os.path.exists(os.path.join(path, marker)) for marker in _ENVIRONMENT_MARKERS)


def discover(folder: str, root: str, is_excluded: Callable[[str], bool], respect_gitignore: bool) -> Listing:
    """`folder`, which lies in the project at `root`, is always entered. Links to folders are not followed."""
    if not is_utf8(folder):
        return Listing([], [FileError(folder, 1, UNDECODABLE_NAME)])
    in_git = in_git_repository(folder)
    failures: list[BaseException] = []
    folders = [folder]
    files: list[str] = []

    def visit(entry: Path) -> bool:
        """Note the entry, and say whether to skip it."""
        try:
            path = str(entry)
            if os.path.isdir(path):
                if os.path.islink(path) or is_tool_folder(path) or is_excluded(path):
                    return True
                folders.append(path)
                return False
            if path.endswith(SUFFIXES) and not entry.name.startswith(("._", ".#")) and not is_excluded(path):
                files.append(path)
        except BaseException as failure:  # the walker would swallow it, Ctrl-C included
            failures.append(failure)
        return True

    walker = rignore.walk(
        Path(folder),
        ignore_hidden=False,
        read_ignore_files=respect_gitignore,
        read_git_ignore=respect_gitignore,
        read_git_exclude=respect_gitignore,
        read_global_git_ignore=respect_gitignore and in_git,
        read_parents_ignores=respect_gitignore and (in_git or folder != root),
        require_git=in_git,  # in a repository, ignore files above it do not apply
        overrides=_DATA_FILES,
        should_exclude_entry=visit,
    )
    complete = _exhaust(walker)
    if failures:
        raise failures[0]
    errors = [] if complete else [error for each in folders for error in _faults(each, is_excluded)]
    errors += [FileError(path, 1, UNDECODABLE_NAME) for path in files if not is_utf8(path)]
    return Listing(sorted(filter(is_utf8, files)), sorted(set(errors), key=lambda error: error.path))


def is_utf8(path: str) -> bool:
    return path.isascii() or not any("\ud800" <= char <= "\udfff" for char in path)


def _exhaust(walker: rignore.Walker) -> bool:
    """Walk to the end, and say whether that went without a fault. The walker's errors do not name their path."""
    complete = True
    while True:
        try:
            next(walker)
        except StopIteration:
            return complete
        except (OSError, ValueError):
            complete = False


def _faults(folder: str, is_excluded: Callable[[str], bool]) -> list[FileError]:
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError as error:
        return [FileError(folder, 1, describe_os_error(folder, error))]
    unnamed = (path for path in paths if path.endswith(SUFFIXES) and not is_utf8(path) and not is_excluded(path))
    return [FileError(path, 1, UNDECODABLE_NAME) for path in unnamed]
