"""List the Python files, notebooks and YAML files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import rignore

from inplace_lint.findings import FileError
from inplace_lint.sources.git import GitError, checkouts_around, is_checkout, tracked_though_ignored
from inplace_lint.sources.paths import folders_above
from inplace_lint.sources.read import describe_os_error

SUFFIXES = (".py", ".pyw", ".ipynb")
YAML_SUFFIXES = (".yaml", ".yml")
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
    found: list[str]
    errors: list[FileError]
    notices: list[str]

    @property
    def files(self) -> list[str]:
        return [path for path in self.found if not path.endswith(YAML_SUFFIXES)]

    @property
    def configs(self) -> list[str]:
        return [path for path in self.found if path.endswith(YAML_SUFFIXES)]


def is_tool_folder(path: str) -> bool:
    """Whether it is a virtual environment, a cache or the like. `env/` is often real code, so names do not decide."""
    if os.path.basename(path) in _TOOL_FOLDERS:
        return True
    return any(os.path.exists(os.path.join(path, marker)) for marker in _ENVIRONMENT_MARKERS)


def discover(folder: str, root: str, is_excluded: Callable[[str], bool], respect_gitignore: bool) -> Listing:
    """`folder`, which lies in the project at `root`, is always entered. Links to folders are not followed."""
    if not is_utf8(folder):
        return Listing([], [FileError(folder, 1, UNDECODABLE_NAME)], [])
    in_git = bool(checkouts_around(folder))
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
            if _is_entered(path, is_excluded):
                folders.add(path)
        elif _is_listed(path) and not is_excluded(path):
            files.append(path)
    errors = [error for each in sorted(folders) for error in _faults(each, is_excluded)] if faulty else []
    listings = [Listing(files, errors, [])]
    if respect_gitignore:
        starts = (each for each in sorted(folders) if (in_git if each == folder else is_checkout(each)))
        listings += [_tracked(each, root, is_excluded) for each in starts]
    return _joined(listings)


def _tracked(folder: str, root: str, is_excluded: Callable[[str], bool]) -> Listing:
    """What the walker passed over by mistake: git does not ignore a file that it tracks."""
    try:
        paths = tracked_though_ignored(folder)
    except GitError as error:
        return Listing([], [], [f"tracked files that match .gitignore are not checked, because {error}"])
    is_entered = cache(lambda path: _is_entered(path, is_excluded))
    listings = []
    for path in paths:
        if not all(map(is_entered, takewhile(lambda each: each != folder, folders_above(os.path.dirname(path))))):
            continue
        if os.path.isdir(path):
            if is_checkout(path) and is_entered(path):
                listings.append(discover(path, root, is_excluded, respect_gitignore=True))
        elif _is_listed(path) and os.path.lexists(path) and not is_excluded(path):
            unreadable = [] if is_utf8(path) else [FileError(path, 1, UNDECODABLE_NAME)]
            listings.append(Listing([] if unreadable else [path], unreadable, []))
    return _joined(listings)


def _joined(listings: list[Listing]) -> Listing:
    return Listing(
        sorted({path for each in listings for path in each.found}),
        [error for each in listings for error in each.errors],
        [notice for each in listings for notice in each.notices],
    )


def _is_entered(folder: str, is_excluded: Callable[[str], bool]) -> bool:
    return not (os.path.islink(folder) or is_tool_folder(folder) or is_excluded(folder))


def is_utf8(path: str) -> bool:
    return path.isascii() or not any("\ud800" <= char <= "\udfff" for char in path)


def _is_listed(path: str) -> bool:
    return _is_source(os.path.basename(path)) or (path.endswith(YAML_SUFFIXES) and is_utf8(path))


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
