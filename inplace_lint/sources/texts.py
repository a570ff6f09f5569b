"""The text behind locations, read once for each file that has a finding."""

from __future__ import annotations

import re
from collections.abc import Mapping

from inplace_lint.findings import Location
from inplace_lint.sources.read import read_source
from inplace_lint.sources.source import Source, SourceError

_DEFINITION = re.compile(r"\s*(?:async\s+def|def|class)\s+(\w+)")


class Texts:
    """`overlay` stands in for files on disk. A file that cannot be read has no lines."""

    def __init__(self, overlay: Mapping[str, Source] | None = None) -> None:
        self._sources = dict(overlay or {})
        self._lines: dict[str, list[str]] = {}

    def source(self, path: str) -> Source:
        if path not in self._sources:
            try:
                self._sources[path] = read_source(path)
            except SourceError:
                self._sources[path] = Source(path, "")
        return self._sources[path]

    def file_lines(self, path: str) -> list[str]:
        if path not in self._lines:
            self._lines[path] = self.source(path).written_lines()
        return self._lines[path]

    def lines(self, location: Location) -> list[str]:
        """The whole lines that `location` touches."""
        first = self._index(location)
        if first < 0 or not self.source(location.path).text:
            return []
        return self.file_lines(location.path)[first : first + max(location.end_line - location.line, 0) + 1]

    def excerpt(self, location: Location) -> str:
        """The text at `location`, on one line."""
        lines = self.lines(location)
        if lines:
            lines[-1] = lines[-1][: location.end_column - 1]
            lines[0] = lines[0][location.column - 1 :]
        return " ".join(" ".join(lines).split())

    def scope(self, location: Location) -> str:
        """The dotted name of the classes and functions around `location`, judged by indentation."""
        names: list[str] = []
        limit = None
        lines = self.file_lines(location.path)
        for index in range(min(self._index(location), len(lines) - 1), -1, -1):
            line = lines[index]
            code = line.lstrip()
            indent = len(line) - len(code)
            if not code or code.startswith(("#", ")")) or (limit is not None and indent >= limit):
                continue
            limit = indent
            if definition := _DEFINITION.match(line):
                names.append(definition[1])
            if not indent:
                break
        return ".".join(reversed(names))

    def _index(self, location: Location) -> int:
        return self.source(location.path).text_line(location.cell, location.line) - 1
