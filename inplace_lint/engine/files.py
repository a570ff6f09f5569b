"""The project's files, as one run sees them."""

from __future__ import annotations

import os
import threading

from cachetools import LRUCache, cached

from inplace_lint.engine.request import Request
from inplace_lint.findings import FileError
from inplace_lint.sources.digests import digest
from inplace_lint.sources.discovery import YAML_SUFFIXES
from inplace_lint.sources.paths import is_within
from inplace_lint.sources.read import read_bytes, source_from_bytes
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.syntax.cells import broken_cells, without_cells

_KEPT_SOURCES = 16  # a file is surveyed, parsed and located in turn, and a notebook is slow to read


class Files:
    """A file's first digest holds for the whole run. Text is read again when needed, so that memory stays small."""

    def __init__(self, request: Request) -> None:
        self.overlay = request.overlay
        self._configs = {path for path in request.project_files if path.endswith(YAML_SUFFIXES)}
        self.paths = sorted({*request.project_files} - self._configs | {*request.targets})
        self.broken_cells: dict[str, tuple[FileError, ...]] = {}  # of each file whose `source` was asked for
        self._digests: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}
        self._source_roots = request.source_roots
        self.source = cached(LRUCache(_KEPT_SOURCES), lock=threading.Lock())(self._source)

    def importable(self) -> list[str]:
        """The project's modules and YAML files, and the modules of any source root that lies outside it."""
        paths = [*self.paths]
        for root in self._source_roots:
            if not any(is_within(path, root) for path in self.paths):
                paths += [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
        return [*(path for path in paths if path.endswith(".py")), *self._configs]

    def digest(self, path: str) -> bytes:
        if path not in self._digests:
            data = self._content(path)
            self._sizes[path] = len(data)
            self._digests.setdefault(path, digest(data))
        return self._digests[path]

    def size(self, path: str) -> int:
        self.digest(path)
        return self._sizes[path]

    def is_unchanged(self, path: str) -> bool:
        return digest(self._content(path)) == self.digest(path)

    def _source(self, path: str) -> Source:
        """What is analysed: of a notebook, the cells that parse. Raises `SourceError`."""
        source = self._read(path)
        if path not in self.broken_cells:
            self.broken_cells[path] = broken_cells(source)
        return without_cells(source, self.broken_cells[path])

    def _read(self, path: str) -> Source:
        if path in self.overlay:
            return self.overlay[path]
        data = read_bytes(path)
        if digest(data) != self.digest(path):
            raise SourceError("the file changed while it was being checked")
        return source_from_bytes(path, data)

    def _content(self, path: str) -> bytes:
        """No source holds a NUL, so a stand-in that starts with one equals no file's content."""
        if path in self.overlay:
            return b"\0overlay" + self.overlay[path].text.encode("utf-8", "surrogatepass")
        try:
            return read_bytes(path)
        except SourceError as error:
            return b"\0" + error.message.encode()
