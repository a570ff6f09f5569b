"""Ordinals that survive an edit elsewhere in the file, so that a cached result can too.

Each definition, import and assignment to a name that lies in no function counts its nodes in a series that the name
picks. The other statements of the top level share series 0. So only within a function do ordinals give the order of
the source.
"""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict

import libcst as cst

SERIES = 2**18  # two names that pick the same one only disturb each other's cached results


class Origins:
    """The libcst node behind each ordinal."""

    def __init__(self) -> None:
        self._nodes: defaultdict[int, list[cst.CSTNode]] = defaultdict(list)
        self._uses: Counter[str] = Counter()

    def series(self, name: str) -> tuple[int, list[cst.CSTNode]]:
        """A new one each time, since a property and its setter have one name."""
        self._uses[name] += 1
        index = 1 + zlib.crc32(name.encode(), self._uses[name]) % (SERIES - 1) if name else 0
        return index, self._nodes[index]

    def __getitem__(self, at: int) -> cst.CSTNode:
        return self._nodes[at % SERIES][at // SERIES]
