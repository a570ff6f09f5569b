"""Path patterns, with the meaning that ruff gives them."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator

from inplace_lint.sources.paths import is_within

_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Patterns:
    """A pattern with no `/` matches a name at any depth. Others start at `base`. A `*` also matches `/`."""

    def __init__(self, patterns: Iterable[str], base: str) -> None:
        self._base = base
        names = []
        paths = []
        for pattern in patterns:
            for plain in _spellings(pattern.replace("\\", "/").rstrip("/")):
                if "/" not in plain:
                    names.append(plain)
                paths.append(os.path.normpath(os.path.join(glob.escape(base), plain)))
        self._names = _compile(names)
        self._paths = _compile(paths)

    def matches(self, path: str) -> bool:
        """Whether a pattern names this file or folder itself."""
        path = os.path.normcase(path)
        return bool(self._paths.match(path) or self._names.match(os.path.basename(path)))

    def covers(self, path: str) -> bool:
        """Whether a pattern names it, or a folder that holds it. Folders that also hold `base` do not count."""
        while not is_within(self._base, path) and path != os.path.dirname(path):
            if self.matches(path):
                return True
            path = os.path.dirname(path)
        return False


def _spellings(pattern: str) -> Iterator[str]:
    """Expand `{a,b}`, and `**/`, which may stand for no folder at all."""
    if group := _ALTERNATIVES.search(pattern):
        for choice in group[1].split(","):
            yield from _spellings(pattern[: group.start()] + choice + pattern[group.end() :])
    elif "**/" in pattern:
        before, _, after = pattern.partition("**/")
        for rest in _spellings(after):
            yield from (before + rest, f"{before}*/{rest}")
    elif pattern:
        yield pattern


def _compile(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(os.path.normcase(pattern)) for pattern in patterns) or "(?!)")
