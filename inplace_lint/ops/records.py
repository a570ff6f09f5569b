"""Data files with one JSON object a line, decoded only when asked for."""

from __future__ import annotations

from functools import cache
from pathlib import Path

_NAME_START = len(b'{"name":"')


@cache
def lines_by_name(file_name: str) -> dict[str, bytes]:
    """Index a data file of this package, whose every line opens with the key `name`."""
    lines = Path(__file__).with_name(file_name).read_bytes().splitlines()
    return {line[_NAME_START : line.index(b'"', _NAME_START)].decode(): line for line in lines}
