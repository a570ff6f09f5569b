"""Text that is safe to show on a terminal, whatever the checked files hold."""

from __future__ import annotations

import unicodedata

from msgspec import Struct

_STYLES = {
    "error": "1;31",
    "warning": "1;33",
    "frame": "1;34",
    "strong": "1",
    "added": "32",
    "removed": "31",
}


class Terminal(Struct, frozen=True):
    color: bool = False
    encoding: str = "utf-8"

    def escape(self, text: str) -> str:
        """One line of `text`, with control characters and whatever the console lacks spelled out."""
        return printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def paint(self, text: str, style: str) -> str:
        escaped = self.escape(text)
        return f"\x1b[{_STYLES[style]}m{escaped}\x1b[0m" if self.color and escaped else escaped

    def width(self, text: str) -> int:
        """The columns that `text` takes once escaped."""
        return sum(map(_columns, self.escape(text)))


def printable(text: str) -> str:
    """Spell out line breaks, escape sequences, direction overrides and undecodable bytes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spell(char) for char in text)


def _spell(char: str) -> str:
    if char == "\t":
        return "    "
    return char if unicodedata.category(char) == "Zs" else ascii(char)[1:-1]


def _columns(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
