"""Rewrite code that ran under some Python 3 and that libcst refuses. No repair moves a character."""

from __future__ import annotations

import re

from inplace_lint.sources.lexical import substitute_in_code
from inplace_lint.sources.source import SourceError

_EVERYWHERE = (
    # `async` was a name until 3.7. With a full-width first letter it is one again, and normalises to the same.
    (r"\basync\b(?![\s\\]+(?:def|for|with)\b)", "\N{FULLWIDTH LATIN SMALL LETTER A}sync"),
    (r"(?<![^\n])(?<!\\\n)[ \t]*\\(?=\n)", ""),  # a continuation with nothing before it
)
_ANNOTATED = re.compile(r"(?P<target>(?:^|[;:])\s*\(+[\w.\[\]]+\)+\s*):(?P<annotation>[^=#;]*(?==))?")


def repaired(text: str, error: SourceError) -> str:
    """The text as it is, if no repair applies."""
    if "parenthesized annotated target" in error.message:
        lines = text.split("\n")
        lines[error.line - 1] = _ANNOTATED.sub(_without_annotation, lines[error.line - 1], count=1)
        return "\n".join(lines)
    for pattern, replacement in _EVERYWHERE:
        text = substitute_in_code(pattern, replacement, text)
    return text


def _without_annotation(match: re.Match[str]) -> str:
    """`(a): int = 1` becomes a plain assignment, and `(a): int` two expressions."""
    return match["target"].ljust(len(match[0])) if match["annotation"] else match["target"] + ";"
