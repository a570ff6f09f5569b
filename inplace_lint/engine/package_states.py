"""Tell whether an installed package has changed since a result was cached, whatever its version says."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.packages import Packages, files_of, sources_of
from inplace_lint.sources.digests import digest


class PackageStates:
    """A state follows from content, so it outlasts a reinstall. Sizes and times only say when to work it out again."""

    def __init__(self, folders: Iterable[str], cache: Cache) -> None:
        self._packages = Packages(folders)
        self._cache = cache
        self._states: dict[tuple[str, bool], bytes] = {}

    def of(self, name: str, was_read: bool) -> bytes:
        """Of a package that was not read, all that counts is whether it could have been."""
        if (name, was_read) not in self._states:
            top = self._packages.locate(name)
            self._states[name, was_read] = b"" if top is None else self._remembered(name, top, was_read)
        return self._states[name, was_read]

    def _remembered(self, name: str, top: str, was_read: bool) -> bytes:
        slot = f"{was_read}:{top}"
        stamp = digest(*map(_stamp, files_of(top, whole=was_read)))
        state = self._cache.read("packages", slot, stamp, bytes)
        if state is None:
            state = os.fsencode(self._packages.find(name) or "")
            if was_read:
                state += digest(*(digest(os.fsencode(path), data) for path, data in sources_of(top, whole=True)))
            self._cache.write("packages", slot, stamp, state)
        return state


def _stamp(path: str) -> bytes:
    with suppress(OSError):
        status = os.stat(path)
        return os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}")
    return b""
