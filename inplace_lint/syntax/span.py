"""Where a node lies in its file."""

from __future__ import annotations

from typing import NamedTuple


class Span(NamedTuple):
    """Lines of `Source.text` and columns count characters from 1. `end_column` is one past the end."""

    line: int
    column: int
    end_line: int
    end_column: int
