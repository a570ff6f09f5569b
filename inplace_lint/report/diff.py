"""Fixes as a unified diff."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterator

from inplace_lint.report.terminal import Terminal

_STYLES = {b"+": "added", b"-": "removed", b"@": "frame"}


def unified(name: str, old: bytes, new: bytes) -> bytes:
    """A diff of the very bytes, so that `patch -p0` gives what `--fix` would write."""
    return b"".join(_lines(name, old, new))


def for_terminal(diff: bytes, terminal: Terminal) -> str:
    lines = ((_STYLES.get(line[:1]), line.decode(errors="backslashreplace")) for line in diff.splitlines())
    return "".join((terminal.paint(text, style) if style else terminal.escape(text)) + "\n" for style, text in lines)


def _lines(name: str, old: bytes, new: bytes) -> Iterator[bytes]:
    header = os.fsencode(name.replace("\n", "\\n") + ("\t" if " " in name else ""))  # a tab ends a name with spaces
    before, after = (io.BytesIO(data).readlines() for data in (old, new))
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, header, header):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
