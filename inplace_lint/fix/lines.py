"""The whole lines of a statement, so that it can move with its comments and its layout."""

from __future__ import annotations

import re
from typing import NamedTuple

from inplace_lint.sources.lexical import STRING_OR_COMMENT, statement_end

_OPENING = re.compile(r"([ \t]*)(with\b[\s(]*)?")  # the span of a `with` starts at its first item
_CLOSING = re.compile(r"[ \t]*(#.*)?")
_CLAUSE = re.compile(r"(elif|else|except|finally)\b")


class Lines(NamedTuple):
    """`end` is before the last line end."""

    start: int
    end: int
    indent: str


def of_statement(text: str, start: int, end: int) -> Lines | None:
    """Given its span, which for a compound statement is its header. None if it shares a line with another."""
    first = text.rfind("\n", 0, start) + 1
    opening = _OPENING.fullmatch(text, first, start)
    last = statement_end(text, first)
    if opening is None or text.endswith("\\\n", 0, first) or _CLAUSE.match(text, start):
        return None
    if opening[2] or text[end:last].lstrip(" \t)").startswith(":"):
        return Lines(first, _block_end(text, last, opening[1]), opening[1])
    return Lines(first, last, opening[1]) if _CLOSING.fullmatch(text, end, last) else None


def _block_end(text: str, end: int, indent: str) -> int:
    place = end
    while place < len(text):
        start = place + 1
        place = statement_end(text, place + 1)
        line = text[start:place]
        if (code := line.lstrip()) and not code.startswith("#"):
            depth = len(line) - len(code)
            if depth < len(indent) or (depth == len(indent) and not _CLAUSE.match(code)):
                break
            end = place
    return end


def indented(text: str, lines: Lines, indent: str) -> str | None:
    """The lines at another depth. None if that would change a string."""
    code = text[lines.start : lines.end]
    if indent != lines.indent and any("\n" in token[0] for token in re.finditer(STRING_OR_COMMENT, code)):
        return None
    return re.sub(rf"(?m)^{lines.indent}(?=.*\S)", indent, code)
