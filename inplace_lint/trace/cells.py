"""Find the cell, and the line in it as it was typed, behind a place in code that IPython compiled."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from inplace_lint.findings import Location

_TIMED_FILES = ("<timed exec>", "<timed eval>")
_BLANK_LINES = re.compile(r"(?:[ \t]*\n)*")
_TIME_MAGIC = re.compile(r"\s*%%time[ \t]*\n(?:[ \t]*\n)*")


class Cells:
    """`text_of` gives the cell that has an execution count."""

    def __init__(self, shell: Any, text_of: Callable[[int], str]) -> None:
        self._shell = shell
        self._text_of = text_of
        self._timed: int | None = None

    def note_start(self, text: str) -> None:
        """`%%time` compiles its cell under a fixed name, and keeps no source."""
        if magic := _TIME_MAGIC.match(text):
            body = text[magic.end() :]
            self._timed = self._shell.displayhook.prompt_count
            for name in _TIMED_FILES:
                linecache.cache[name] = (len(body), None, body.splitlines(keepends=True), name)

    def locate(self, at: Location) -> Location:
        """`cell` is set, to the execution count, if the place is in one."""
        if at.path in _TIMED_FILES and self._timed is not None:
            count = self._timed
            skipped = _TIME_MAGIC
        elif label := self._shell.compile.format_code_name(at.path):
            count = int(re.sub(r"\D", "", label[1]))
            skipped = _BLANK_LINES
        else:
            return at
        opening = skipped.match(self._text_of(count))
        shift = opening[0].count("\n") if opening else 0
        return replace(at, line=at.line + shift, end_line=at.end_line + shift, cell=count)
