"""Tell code from strings and comments without parsing."""

from __future__ import annotations

import re

# A string that is never closed runs to the end of its line or file, so no match is ever tried twice.
STRING_OR_COMMENT = "|".join(
    [
        r"#[^\n]*",
        *(rf"{q * 3}[^{q}\\]*(?:(?:\\[\s\S]|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3})?" for q in "\"'"),
        *(rf"{q}[^{q}\\\n]*(?:\\[\s\S][^{q}\\\n]*)*{q}?" for q in "\"'"),
    ]
)
_PROSE = ("#", '"""', "'''")


def substitute_in_code(pattern: str, replacement: str, text: str) -> str:
    """Replace each match of `pattern` that lies outside strings and comments."""
    return re.sub(
        f"(?P<code>{pattern})|{STRING_OR_COMMENT}", lambda match: replacement if match["code"] else match[0], text
    )


def without_prose(text: str) -> str:
    """The code and its one-line strings, without comments and triple-quoted strings."""
    return re.sub(STRING_OR_COMMENT, lambda match: "" if match[0].startswith(_PROSE) else match[0], text)
