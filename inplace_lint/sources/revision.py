"""A project's files as a commit has them. Only git's objects are read: no filter runs, and nothing is written."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from inplace_lint.sources.git import GitError, ask_git, checkouts_around, is_checkout
from inplace_lint.sources.paths import is_within
from inplace_lint.sources.read import read_bytes
from inplace_lint.sources.source import SourceError

_SUBMODULE = b"160000"
_LINK = b"120000"


def differences(
    folder: str, commit: str, present: Collection[str], is_wanted: Callable[[str], bool]
) -> dict[str, bytes | None]:
    """What `commit` has under `folder`, for each file that differs on disk, or None if it lacks one that is `present`.

    Raises `GitError`.
    """
    older: dict[str, bytes | None] = dict.fromkeys(path for path in present if is_within(path, folder))
    changed = {}
    for mode, name, path in _entries(folder, commit):
        older.pop(path, None)
        if mode == _SUBMODULE and is_checkout(path):
            older = {other: data for other, data in older.items() if not is_within(other, path)}
            older |= _in_submodule(path, name, present, is_wanted)
        elif mode not in (_SUBMODULE, _LINK) and is_wanted(path) and not _has_content(path, name):
            changed[path] = name
    for path, data in zip(changed, _blobs(folder, list(changed.values())), strict=True):
        if _without_returns(data) != _without_returns(_on_disk(path)):  # a checkout may have turned LF into CRLF
            older[path] = data
    return older


def commit_of(folder: str, ref: str) -> str:
    """Raises `GitError`, which says what to do."""
    if not checkouts_around(folder):
        raise GitError(f"{folder} is not in a git repository; use --baseline there")
    is_shallow = ask_git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true"
    with suppress(GitError):
        return ask_git(folder, "rev-parse", "--verify", "--end-of-options", ref + "^{commit}").decode().strip()
    if is_shallow:
        raise GitError(
            "this shallow clone does not have that commit;"
            " run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"
        )
    raise GitError("git knows no such commit; name a branch, a tag or a hash, after `git fetch` if it is a remote's")


def _in_submodule(
    folder: str, commit: str, present: Collection[str], is_wanted: Callable[[str], bool]
) -> dict[str, bytes | None]:
    try:
        return differences(folder, commit_of(folder, commit), present, is_wanted)
    except GitError as error:
        raise GitError(f"in the submodule {folder}, {commit}: {error}") from None


def _entries(folder: str, commit: str) -> Iterator[tuple[bytes, str, str]]:
    """The mode, the object's name and the path of each."""
    for entry in filter(None, ask_git(folder, "ls-tree", "-r", "-z", commit).split(b"\0")):
        facts, _, path = entry.partition(b"\t")
        mode, _, name = facts.split()
        yield mode, name.decode(), os.path.normpath(os.path.join(folder, os.fsdecode(path)))


def _has_content(path: str, name: str) -> bool:
    if (data := _on_disk(path)) is None:
        return False
    algorithm = "sha1" if len(name) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest() == name


def _blobs(folder: str, names: list[str]) -> Iterator[bytes]:
    answer = io.BytesIO(ask_git(folder, "cat-file", "--batch", given="".join(f"{name}\n" for name in names).encode()))
    for name in names:
        size = answer.readline().split()[-1]
        if not size.isdigit():
            raise GitError(f"the object {name} of that commit is missing; run `git fetch --refetch`")
        yield answer.read(int(size))
        answer.readline()


def _on_disk(path: str) -> bytes | None:
    with suppress(SourceError):
        return read_bytes(path)
    return None


def _without_returns(data: bytes | None) -> bytes | None:
    return data and data.replace(b"\r\n", b"\n")
