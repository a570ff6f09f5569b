"""Tell code from strings and comments, in text that the running Python may be unable to tokenize."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A string that is never closed runs to the end of its line or file, so no match is ever tried twice.
STRING_OR_COMMENT = "|".join(
    [
        r"#[^\n]*",
        *(rf"{q * 3}[^{q}\\]*(?:(?:\\[\s\S]|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3})?" for q in "\"'"),
        *(rf"{q}[^{q}\\\n]*(?:\\[\s\S][^{q}\\\n]*)*{q}?" for q in "\"'"),
    ]
)
_TOKEN = re.compile(rf"{STRING_OR_COMMENT}|\\\n|[][(){{}}=?\n]")
_LONG_QUOTES = ('"""', "'''")


def substitute_in_code(pattern: str, replacement: str, text: str) -> str:
    """Replace each match of `pattern` that lies outside strings and comments."""
    return re.sub(
        f"(?P<code>{pattern})|{STRING_OR_COMMENT}", lambda match: replacement if match["code"] else match[0], text
    )


def without_prose(text: str) -> str:
    """The code and its one-line strings, without comments and with its triple-quoted strings empty."""

    def shortened(match: re.Match[str]) -> str:
        token = match[0]
        return "" if token[0] == "#" else '""' if token.startswith(_LONG_QUOTES) else token

    return re.sub(STRING_OR_COMMENT, shortened, text)


def top_level_tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    """The strings, comments, `=` and `?` outside the brackets of the statement at `start`, and then its line end."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth = max(depth - 1, 0)
        elif not depth:
            yield token
            if token[0] == "\n":
                return


def statement_end(text: str, start: int) -> int:
    """The offset of the line end that closes the statement at `start`, or of the end of the text."""
    return next((token.start() for token in top_level_tokens(text, start) if token[0] == "\n"), len(text))


def comments(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if token[0].startswith("#"))
