"""A folder of checksummed MessagePack records. Whatever is wrong with it counts as a miss."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from functools import cache
from typing import Literal, TypeAlias, TypeVar, get_args

import msgspec

from inplace_lint.sources.digests import digest
from inplace_lint.sources.write import write_atomically
from inplace_lint.version import VERSION

T = TypeVar("T")
Kind: TypeAlias = Literal["ir", "results", "runs", "spans", "imports", "pieces", "packages", "verdicts"]

_DIGEST_BYTES = 32
_COMPILED = (".so", ".pyd")  # they are large, and are made from the other files
_MARKERS = {
    ".gitignore": "# Created by inplace-lint.\n*\n",
    "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n# Created by inplace-lint.\n",
}


@cache
def tool_fingerprint() -> bytes:
    """Changes with anything that could change a result: this package's files, libcst and Python."""
    paths = []
    for folder, subfolders, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths += [os.path.join(folder, name) for name in names if not name.endswith(_COMPILED)]
    if (spec := importlib.util.find_spec("libcst")) and spec.origin:
        paths.append(os.path.join(os.path.dirname(spec.origin), "_version.py"))
    # Sizes and times would be quicker than contents, but they differ between two installs of one release.
    parts = [VERSION.encode(), sys.version.encode()]
    for path in sorted(paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            parts.append(file.read())
    return digest(*parts)


class Cache:
    """Each `kind` and `name` has one slot, so edits do not make the folder grow.

    A record's checksum covers its `key` and the tool, so stale, torn and foreign records all fail the same test.
    A record is written aside and renamed, so readers never wait. With no folder, nothing is kept.
    """

    def __init__(self, folder: str | None) -> None:
        self.is_on = folder is not None
        self._folder = folder
        self._prepared: set[Kind] = set()

    def read(self, kind: Kind, name: str, key: bytes, record_type: type[T]) -> T | None:
        if self._folder is None:
            return None
        slot = _slot(name)
        path = os.path.join(self._folder, kind, slot)
        try:
            if not os.path.isfile(path):
                return None
            with open(path, "rb") as file:
                checksum, payload = file.read(_DIGEST_BYTES), file.read()
            if checksum != digest(tool_fingerprint(), slot.encode(), key, payload):
                return None
            return msgspec.msgpack.decode(payload, type=record_type)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, kind: Kind, name: str, key: bytes, record: object) -> None:
        if self._folder is None:
            return
        slot = _slot(name)
        # MessagePack holds neither invalid Unicode nor huge numbers.
        with contextlib.suppress(OSError, UnicodeError, OverflowError):
            payload = msgspec.msgpack.encode(record)
            self._prepare(self._folder, kind)
            checksum = digest(tool_fingerprint(), slot.encode(), key, payload)
            write_atomically(os.path.join(self._folder, kind, slot), checksum + payload)

    def _prepare(self, folder: str, kind: Kind) -> None:
        if kind in self._prepared:
            return
        os.makedirs(os.path.join(folder, kind), exist_ok=True)
        # Given a folder that holds the user's own files, hide only ours from git and from backups.
        ours = set(os.listdir(folder)) <= {*_MARKERS, *get_args(Kind)}
        for name, text in _MARKERS.items():
            marker = os.path.join(folder if ours else os.path.join(folder, kind), name)
            with contextlib.suppress(FileExistsError), open(marker, "x", encoding="ascii") as file:
                file.write(text)
        self._prepared.add(kind)


def _slot(name: str) -> str:
    return digest(name.encode("utf-8", "surrogatepass")).hex()[:32]
