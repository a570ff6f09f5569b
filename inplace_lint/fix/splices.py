"""Edits as ranges of text whose line ends are as the file has them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from inplace_lint.findings import Edit

LINE_END = re.compile(r"\r\n|\r|\n")


class Splice(NamedTuple):
    start: int
    end: int
    text: str


def splices(text: str, edits: Iterable[Edit]) -> list[Splice]:
    """A new line ends as the line that is edited does."""
    starts = [0, *(line_end.end() for line_end in LINE_END.finditer(text))]
    found = []
    for edit in edits:
        at = edit.location
        start, end = starts[at.line - 1] + at.column - 1, starts[at.end_line - 1] + at.end_column - 1
        line_end = LINE_END.search(text, start) or LINE_END.search(text)
        found.append(Splice(start, end, edit.text.replace("\n", line_end[0] if line_end else "\n")))
    return found
