"""A fix as the lines before and after it."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from inplace_lint.findings import Edit, Fix, Location
from inplace_lint.sources.texts import Texts


class Hunk(NamedTuple):
    """`old` and `new` both start on the line of `location`."""

    location: Location
    old: list[str]
    new: list[str]


def hunks(fix: Fix, texts: Texts) -> list[Hunk]:
    """Edits that touch the same line share a hunk."""
    groups: list[list[Edit]] = []
    for edit in sorted(fix.edits, key=lambda edit: _start(edit.location)):
        if groups and _touches(groups[-1][-1].location, edit.location):
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return [hunk for group in groups if (hunk := _hunk(group, texts))]


def _start(at: Location) -> tuple[str, int, int, int]:
    return at.path, at.cell or 0, at.line, at.column


def _touches(earlier: Location, later: Location) -> bool:
    return (earlier.path, earlier.cell) == (later.path, later.cell) and later.line <= earlier.end_line


def _hunk(edits: list[Edit], texts: Texts) -> Hunk | None:
    span = replace(edits[0].location, end_line=edits[-1].location.end_line)
    old = texts.lines(span)
    if not old:
        return None

    def offset(line: int, column: int) -> int:
        return sum(len(text) + 1 for text in old[: line - span.line]) + column - 1

    text = "\n".join(old)
    for edit in reversed(edits):
        at = edit.location
        text = text[: offset(at.line, at.column)] + edit.text + text[offset(at.end_line, at.end_column) :]
    new = text.replace("\r\n", "\n").split("\n")
    while old and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    while old and new and old[0] == new[0]:
        old = old[1:]
        new = new[1:]
        span = replace(span, line=span.line + 1, column=1)
    return Hunk(span, old, new)
