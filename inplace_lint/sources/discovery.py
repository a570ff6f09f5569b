"""List the Python files and notebooks under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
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
_DATA_FILES = [f"*.{suffix}" for suffix in ("JPEG", "flac", "jpeg", "jpg", "npy", "npz", "png", "txt", "wav", "xml")]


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
    # The walker's own filter callback would swallow Ctrl-C, and print noise for each name that is not UTF-8.
    walker = rignore.walk(
        Path(folder),
        ignore_hidden=False,
        read_ignore_files=respect_gitignore,
        read_git_ignore=respect_gitignore,
        read_git_exclude=respect_gitignore,
        read_global_git_ignore=respect_gitignore and in_git,
        read_parents_ignores=respect_gitignore and (in_git or folder != root),
        require_git=in_git,  # in a repository, ignore files above it do not apply
        overrides=[f"!{pattern}" for pattern in (*_TOOL_FOLDERS, *_DATA_FILES)],
    )
    folders = {folder}
    files = []
    faulty = False
    for path in _entries(walker):
        if path is None:
            faulty = True
        elif os.path.dirname(path) not in folders:
            continue
        elif os.path.isdir(path):
            if not (os.path.islink(path) or is_tool_folder(path) or is_excluded(path)):
                folders.add(path)
        elif _is_source(os.path.basename(path)) and not is_excluded(path):
            files.append(path)
    errors = [error for each in sorted(folders) for error in _faults(each, is_excluded)] if faulty else []
    return Listing(sorted(files), errors)


def is_utf8(path: str) -> bool:
    return path.isascii() or not any("\ud800" <= char <= "\udfff" for char in path)


def _is_source(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(("._", ".#"))  # macOS metadata and Emacs locks


def _entries(walker: rignore.Walker) -> Iterator[str | None]:
    """None stands for a fault. The walker's errors do not name their path."""
    while True:
        try:
            yield str(next(walker))
        except StopIteration:
            return
        except (OSError, ValueError):
            yield None


def _faults(folder: str, is_excluded: Callable[[str], bool]) -> Iterator[FileError]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        yield FileError(folder, 1, describe_os_error(folder, error))
        return
    for name in names:
        path = os.path.join(folder, name)
        if is_utf8(name) or is_excluded(path):
            continue
        if _is_source(name) or any(_is_source(file) for _, _, files in os.walk(path) for file in files):
            yield FileError(path, 1, UNDECODABLE_NAME)
