"""What a safe fix takes for granted about files that its tape never saw, and the test of that on their text.

The patterns err towards matching: a false match costs a plainer fix, and a false miss would change a program.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TypeAlias

from msgspec.structs import replace

from inplace_lint.fix.changes import Premise, Remedy
from inplace_lint.sources.lexical import without_prose

Premises: TypeAlias = frozenset[Premise]

CERTAIN: Premises = frozenset()
UNPROVEN: Premises = frozenset([Premise(())])  # no text can establish it


def absent(*patterns: str, besides: Iterable[str] = ()) -> Premises:
    """That one of the patterns, at least, is nowhere in the project."""
    return frozenset([Premise(patterns, tuple(sorted(besides)))])


NO_FORWARD_HOOKS = absent(r"register_(module_)?forward_(pre_)?hook")
NO_INPLACE_SWEEP = absent(r"\.inplace\s*=(?!=)|[\"']inplace[\"']")
ONE_PRECISION = absent(
    r"(?i)autocast|\bamp\b|precision|\b(double|half|short|char|byte)(tensor)?\b|[bf]p?16|float(16|64)|complex"
    r"|int(8|16|32)|\.int\b|inttensor|from_numpy|as_?(tensor|array)|set_default_(dtype|tensor_type)"
)
NO_OUTSIDE_ARRAYS = absent(r"numpy|pandas|torch\.load")


def safe_if(premises: Premises, remedy: Remedy, otherwise: Remedy | None) -> Remedy | None:
    """`remedy` as a safe fix where its premises hold, and `otherwise` where they do not."""
    if premises >= UNPROVEN:
        return otherwise
    return replace(remedy, safe=True, premises=tuple(sorted(premises)), otherwise=otherwise if premises else None)


class ProjectText:
    """`read` gives the text of each file by its path. It is called only if some fix has a premise."""

    def __init__(self, read: Callable[[], Mapping[str, str]]) -> None:
        self._read = read
        self._code: dict[str, str] = {}
        self._matches: dict[tuple[str, tuple[str, ...]], bool] = {}

    def choose(self, remedy: Remedy | None) -> Remedy | None:
        """The first of a remedy and its fallbacks that does not claim more than the project bears out."""
        while remedy is not None and remedy.safe and not all(map(self._holds, remedy.premises)):
            remedy = remedy.otherwise
        return remedy

    @cached_property
    def _texts(self) -> Mapping[str, str]:
        return self._read()

    def _holds(self, premise: Premise) -> bool:
        return not all(self._occurs(pattern, premise.besides) for pattern in premise.patterns)

    def _occurs(self, pattern: str, besides: tuple[str, ...]) -> bool:
        if (pattern, besides) not in self._matches:
            search = re.compile(pattern).search
            suspects = (path for path, text in self._texts.items() if path not in besides and search(text))
            self._matches[pattern, besides] = any(search(self._code_of(path)) for path in suspects)
        return self._matches[pattern, besides]

    def _code_of(self, path: str) -> str:
        if path not in self._code:
            self._code[path] = without_prose(self._texts[path])
        return self._code[path]
