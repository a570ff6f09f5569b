"""The error for a wrong option, setting or baseline."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable

from inplace_lint.sources.paths import is_within


class UsageError(Exception):
    """The run cannot go ahead as asked. The message names the cause, and the file if there is one."""


def suggestion(wrong: str, valid: Iterable[str], cutoff: float = 0.0) -> str:
    """A clause that names the valid word nearest to `wrong`."""
    by_folded = {word.lower(): word for word in valid}
    nearest = difflib.get_close_matches(wrong.lower(), by_folded, n=1, cutoff=cutoff)
    return f"; did you mean `{by_folded[nearest[0]]}`?" if nearest else ""


def shown(path: str) -> str:
    """A path as a message should give it."""
    return os.path.relpath(path).replace(os.sep, "/") if is_within(path, os.getcwd()) else path
