"""Replace a file so that a failure half way loses nothing."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys


def write_atomically(path: str, data: bytes) -> None:
    """The file keeps its mode, a symbolic link stays a link, and missing folders are made. Raises `OSError`."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        with open(path, "wb") as stream:
            stream.write(data)
        return
    target = os.path.realpath(path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    draft = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                _copy_owner(target, draft)
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)


def _copy_owner(source: str, target: str) -> None:
    """A run as root, as in a container, must not take the file from its owner."""
    if sys.platform != "win32":
        status = os.stat(source)
        with contextlib.suppress(OSError):
            os.chown(target, status.st_uid, status.st_gid)
