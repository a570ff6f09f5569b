"""List a file's imports from its text alone. Every real import is found, and some in strings and comments too."""

from __future__ import annotations

import re
import unicodedata

from msgspec import Struct

_KEYWORD = re.compile(r"import\b")
_FROM = re.compile(r"\bfrom\b([\s\w.]*)$")
_NAMES = re.compile(r"[ \t\f]*(?:\(((?:[\s\w,]|#.*)*)|([ \t\f\w.,*]*))")
_COMMENT = re.compile(r"#.*")
_DOT = re.compile(r"\s*\.\s*")
_LOOK_BACK = 1000


class ScannedImport(Struct, frozen=True, array_like=True):
    """`names` maps each name that a `from` statement binds to the one that it imports. `*` maps to itself.

    An `import` statement has `is_whole` set, and its one name maps to nothing.
    """

    module: str
    level: int
    names: tuple[tuple[str, str], ...]
    is_whole: bool = False


def scan_imports(text: str) -> tuple[ScannedImport, ...]:
    text = unicodedata.normalize("NFKC", text)
    found: list[ScannedImport] = []
    for keyword in _KEYWORD.finditer(text):
        start = keyword.start()
        if text[start - 1 : start].isalnum() or text[start - 1 : start] == "_":
            continue
        before = text[max(start - _LOOK_BACK, 0) : start].replace("\\\n", " ").rpartition("\n")[2]
        items = _items(text, keyword.end())
        if origin := _FROM.search(before):
            dotted = "".join(origin[1].split())
            module = dotted.lstrip(".")
            found.append(ScannedImport(module, len(dotted) - len(module), tuple((item[-1], item[0]) for item in items)))
        # A `from` on the line above may have been the end of a comment, so that statement counts both ways.
        if not origin or "\\\n" in text[max(start - len(before) - 1, 0) : start]:
            found += [ScannedImport(item[0], 0, ((item[-1].partition(".")[0], ""),), True) for item in items]
    return tuple(dict.fromkeys(found))


def _items(text: str, position: int) -> list[list[str]]:
    """The words of each comma-separated item that follows `import`."""
    listed = ""
    while match := _NAMES.match(text, position):
        listed += " " + _COMMENT.sub("", match[1] or match[2] or "")
        if not text.startswith("\\\n", match.end()):
            break
        position = match.end() + 2
    return [words for item in _DOT.sub(".", listed).split(",") if (words := item.split())]
