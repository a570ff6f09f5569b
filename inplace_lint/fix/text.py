"""Offsets into a file's text as the user wrote it."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import accumulate

from inplace_lint.findings import Edit, Location
from inplace_lint.sources.source import Source


class Text:
    def __init__(self, source: Source) -> None:
        lines = source.written_lines()
        self.source = source
        self.string = "\n".join(lines)
        self._starts = [0, *accumulate(len(line) + 1 for line in lines[:-1])]

    def range(self, at: Location) -> tuple[int, int]:
        first = self.source.text_line(at.cell, at.line) - 1
        return self._starts[first] + at.column - 1, self._starts[first + at.end_line - at.line] + at.end_column - 1

    def edit(self, start: int, end: int, text: str) -> Edit:
        """The least edit that turns this range into `text`, in whole words."""
        old, new = (re.findall(r"\w+|\W", each) for each in (self.string[start:end], text))
        head = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        start = start + len("".join(old[:head]))
        old = old[head:]
        new = new[head:]
        while old and new and old[-1] == new[-1]:
            end -= len(old.pop())
            new.pop()
        first, last = bisect_right(self._starts, start), bisect_right(self._starts, end)
        cell, line = self.source.cell_and_line(first)
        columns = start - self._starts[first - 1] + 1, end - self._starts[last - 1] + 1
        return Edit(Location(self.source.path, line, columns[0], line + last - first, columns[1], cell), "".join(new))

    def line_start(self, offset: int) -> int:
        return self.string.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = self.string.find("\n", offset)
        return len(self.string) if end < 0 else end
