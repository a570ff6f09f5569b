"""Find comments and the ends of statements, in text that the running Python may be unable to tokenize."""

from __future__ import annotations

import re

_TOKEN = re.compile(r"""\\.?|\"\"\"|'''|["'#()\[\]{}]""")


class StatementScanner:
    """Reads a module line by line."""

    def __init__(self) -> None:
        self.depth = 0
        self._quote = ""
        self._continued = False

    @property
    def is_open(self) -> bool:
        """Whether the next line belongs to the same statement."""
        return bool(self.depth or self._quote or self._continued)

    def read(self, line: str) -> str:
        """Take the next line, and return its comment, if any."""
        self._continued = False
        position = 0
        while match := _TOKEN.search(line, position):
            token, position = match[0], match.end()
            if token.startswith("\\"):
                self._continued = token == "\\"
            elif self._quote:
                if token.startswith(self._quote):
                    position, self._quote = match.start() + len(self._quote), ""
            elif token == "#":
                return line[match.start() :]
            elif token in "([{":
                self.depth += 1
            elif token in ")]}":
                self.depth = max(self.depth - 1, 0)
            else:
                self._quote = token
        if len(self._quote) == 1 and not self._continued:
            self._quote = ""
        return ""
