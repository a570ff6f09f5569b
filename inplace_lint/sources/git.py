"""Where a checkout starts, and which files git tracks in it."""

from __future__ import annotations

import os

from inplace_lint.sources.paths import folders_above

# A git hook sets these for the top of its own repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_TIMEOUT_SECONDS = 60


class GitError(Exception):
    """Git could not answer. The message says why."""


def is_checkout(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".git"))


def checkouts_around(folder: str) -> list[str]:
    """The nearest first. There are several inside a submodule."""
    return list(filter(is_checkout, folders_above(folder)))


def tracked_though_ignored(folder: str) -> list[str]:
    """The tracked files and submodules under `folder` that match a pattern of git's, and none of an `.ignore` file."""
    data = os.path.join(checkouts_around(folder)[0], ".git")
    if os.path.isdir(data) and not os.path.exists(os.path.join(data, "index")):  # nothing was ever added
        return []
    if names := _tracked(folder, "--exclude-standard"):
        names -= _tracked(folder, "--exclude-per-directory=.ignore")
    return [os.path.normpath(os.path.join(folder, name)) for name in sorted(names)]


def _tracked(folder: str, patterns: str) -> set[str]:
    return set(os.fsdecode(ask_git(folder, "ls-files", "-z", "--cached", "--ignored", patterns)).split("\0")) - {""}


def ask_git(folder: str, *arguments: str, given: bytes = b"") -> bytes:
    """Raises `GitError`."""
    import subprocess

    # A repository's config can name a program as its file monitor, which must not be run.
    command = ["git", "-C", folder, "-c", "core.fsmonitor=", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    try:
        done = subprocess.run(command, input=given, capture_output=True, env=environment, timeout=_TIMEOUT_SECONDS)
    except OSError as error:
        raise GitError(f"cannot run git: {(error.strerror or str(error)).lower()}") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git gave no answer in {_TIMEOUT_SECONDS} seconds") from None
    if done.returncode:
        raise GitError("git failed: " + os.fsdecode(done.stderr).partition("\n")[0].removeprefix("fatal: "))
    return done.stdout
