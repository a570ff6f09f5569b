"""Write files so that a failure half way loses nothing. Each function raises `OSError`."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")


def write_atomically(path: str, data: bytes, *, like: os.stat_result | None = None) -> None:
    """Put a new file in the place of whatever has this name, even a link. A reader sees the old one or the new.

    With `like`, it stands for a file of the user's: it gets that owner and mode, and is on the disk before the swap.
    """
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(6).hex()}.tmp")  # the name itself may be at the limit
    try:
        with open(draft, "xb") as file:
            if like:
                _copy_owner_and_mode(like, draft)
            file.write(data)
            if like:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise


def write_file(path: str, data: bytes) -> None:
    """Write to a path that the user named. Links of both kinds stay links, and missing folders are made."""
    if is_stream(path):
        # Opened anew, our own descriptor would get a second position, and the next line of a log would overwrite us.
        descriptor = _descriptor(path)
        is_ours = descriptor and descriptor["process"] in (None, os.path.basename(os.path.realpath("/proc/self")))
        with open(os.dup(int(descriptor["number"])), "wb") if descriptor and is_ours else open(path, "ab") as stream:
            stream.write(data)
        return
    target = os.path.realpath(path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    status = os.stat(target) if os.path.exists(target) else None
    if status and status.st_nlink > 1:
        _overwrite(target, data)
    else:
        write_atomically(target, data, like=status)


def is_stream(path: str) -> bool:
    """Whether it is anything but a plain named file: a pipe, a device, or a descriptor such as `/dev/stdout`."""
    return os.path.exists(path) and (not os.path.isfile(path) or _descriptor(path) is not None)


def _descriptor(path: str) -> re.Match[str] | None:
    """Links are followed one by one, because the last leads past the descriptor to the file that it has open."""
    folder, name = os.path.split(path)
    match = _DESCRIPTOR.fullmatch(os.path.join(os.path.realpath(folder), name))
    return match if match or not os.path.islink(path) else _descriptor(os.path.join(folder, os.readlink(path)))


def _overwrite(path: str, data: bytes) -> None:
    """A new file would part this name from its hard links."""

    def put(content: bytes) -> None:
        with open(path, "r+b") as file:
            file.write(content)
            file.truncate()
            os.fsync(file.fileno())

    with open(path, "rb") as file:
        old = file.read()
    try:
        put(data)
    except BaseException:
        put(old)
        raise


def _copy_owner_and_mode(status: os.stat_result, path: str) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # a run as root, as in a container, must not take the file from its owner
            os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode))
