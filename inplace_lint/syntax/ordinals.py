"""Ordinals that survive an edit elsewhere in the file, so that a cached result can too.

Each definition and import of the top level counts its nodes in a series that its name picks. The other statements
share series 0. So ordinals give the order of the source only within one definition, or among those statements.
"""

from __future__ import annotations

import zlib
from collections import defaultdict

import libcst as cst

SERIES = 1024  # two names that pick the same one only disturb each other's cached results


class Origins:
    """The libcst node behind each ordinal."""

    def __init__(self) -> None:
        self._nodes: defaultdict[int, list[cst.CSTNode]] = defaultdict(list)

    def series(self, name: str | None) -> tuple[int, list[cst.CSTNode]]:
        index = 0 if name is None else 1 + zlib.crc32(name.encode()) % (SERIES - 1)
        return index, self._nodes[index]

    def __getitem__(self, at: int) -> cst.CSTNode:
        return self._nodes[at % SERIES][at // SERIES]
