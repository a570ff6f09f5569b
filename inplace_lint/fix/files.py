"""The files that are being fixed: their bytes as they were analysed, and as they are after the edits so far."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from msgspec import Struct

from inplace_lint.findings import Edit
from inplace_lint.fix.patch import patched
from inplace_lint.sources.digests import digest
from inplace_lint.sources.read import read_bytes, source_from_bytes
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.sources.write import write_file

CHANGED = "it changed while it was being checked"


class EditedFile(Struct, frozen=True):
    original: bytes
    data: bytes
    source: Source

    @classmethod
    def of(cls, path: str, data: bytes) -> EditedFile:
        return cls(data, data, source_from_bytes(path, data))

    @classmethod
    def read(cls, path: str, analysed: bytes | None) -> EditedFile:
        """`analysed` is the digest of the bytes that the findings are about. Raises `SourceError`."""
        data = read_bytes(path)
        if digest(data) != analysed:
            raise SourceError(CHANGED)
        return cls.of(path, data)

    def edited(self, edits: Iterable[Edit]) -> EditedFile:
        """Raises `SourceError`."""
        data = patched(self.data, self.source, list(edits))
        return EditedFile(self.original, data, source_from_bytes(self.source.path, data))

    def write(self) -> None:
        """Raises `SourceError`."""
        path = self.source.path
        found = read_bytes(path)
        if found == self.data:  # it was fixed under another of its names
            return
        if found != self.original:
            raise SourceError(CHANGED)
        if not os.access(path, os.W_OK):
            raise SourceError("it is read-only")
        try:
            write_file(path, self.data)
        except OSError as error:
            raise SourceError(f"cannot write: {(error.strerror or str(error)).lower()}") from None


def sources(files: Mapping[str, EditedFile]) -> dict[str, Source]:
    return {path: file.source for path, file in files.items()}
