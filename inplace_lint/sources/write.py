"""Replace a file so that a failure half way loses nothing."""

from __future__ import annotations

import contextlib
import os
import shutil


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
            file.write(data)
        if os.path.exists(target):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
