"""Find the frames in a log, in the styles of Python, IPython, rich and pytest.

Nothing is anchored to the start of a line, because launchers, loggers and quoting put prefixes there.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

_NAME = r"[\w<>.*\\]{1,200}"
_FILE = r"(?<![^\s\u2502|])[^\s\u2502|\"]{1,400}\.py"
_HEADERS = {
    "python": r"File \W?\"(?P<path>[^\"\n]{1,400})\"\W?,\s*line\s*(?P<line>\d{1,7})"
    rf"(?:,\s+in[ \t]*(?P<name>{_NAME})?)?",
    "ipython": rf"File (?P<path>[^\"\n]{{1,400}}?\.py):(?P<line>\d{{1,7}})(?:, in (?P<name>{_NAME}))?",
    "cell": rf"(?P<path>(?:Cell|Input) In ?\[\d+\])(?:, line (?P<line>\d{{1,7}}))?(?:, in (?P<name>{_NAME}))?",
    "brief": rf"(?P<path>{_FILE}):(?P<line>\d{{1,7}}):?[\s\u2502]{{1,200}}in[\s\u2502]{{1,200}}(?P<name>{_NAME})",
    "old ipython": rf"(?P<path>{_FILE}|<ipython-input-[\w-]{{1,40}}>) in (?P<name>{_NAME})(?=\(|$)",
}
_PATTERNS = {style: re.compile(pattern, re.MULTILINE) for style, pattern in _HEADERS.items()}
_POINTED_AT = re.compile(r"(?:-> ?|\u2771 *)(?P<line>\d{1,7})\b(?P<code>.*)")
_PYTEST_LINE = re.compile(r"^> {3}(?P<code>.*)", re.MULTILINE)
_PYTEST_FOOTER = re.compile(rf"^(?P<path>{_FILE}):(?P<line>\d{{1,7}}):(?: \w+)?$", re.MULTILINE)
_NOT_CODE = re.compile(r"\w*(?:Error|Exception)\b:|Traceback \(most")
_LONGEST_CONTEXT = 4000


class Frame(Struct, frozen=True):
    """`code` may have a prefix, and `function` may have lost its underscores. Either is empty if the log lacks it."""

    path: str
    line: int | None
    function: str
    code: str


def frames_in(text: str) -> list[tuple[int, Frame]]:
    """Each frame with its offset, in order."""
    found = sorted(
        ((match, style) for style, pattern in _PATTERNS.items() for match in pattern.finditer(text)),
        key=lambda each: each[0].start(),
    )
    headers: list[tuple[re.Match[str], str]] = []
    for match, style in found:
        if not headers or match.start() >= headers[-1][0].end():
            headers.append((match, style))
    ends = [following.start() for _, (following, _) in pairwise(headers)] + [len(text)]
    frames = [
        (header.start(), _frame(header, style, text[header.end() : min(end, header.end() + _LONGEST_CONTEXT)]))
        for (header, style), end in zip(headers, ends, strict=False)
    ]
    return sorted([*frames, *_pytest_frames(text)], key=lambda each: each[0])


def _frame(header: re.Match[str], style: str, below: str) -> Frame:
    line = header.groupdict().get("line")
    if style != "python" and (pointed := _POINTED_AT.search(below)):
        line, code = pointed["line"], pointed["code"]
    else:
        lines = below.split("\n")[style not in ("python", "brief") :]
        code = next((each for each in lines[:4] if re.search(r"[A-Za-z)\]]", each)), "")
        code = _NOT_CODE.split(code)[0]
    function = (header["name"] or "").rpartition(".")[2]
    return Frame(header["path"], int(line) if line else None, function, code.strip())


def _pytest_frames(text: str) -> Iterator[tuple[int, Frame]]:
    """In pytest's long style the place comes last, after the code and even after the error."""
    start = 0
    for footer in _PYTEST_FOOTER.finditer(text):
        if marked := list(_PYTEST_LINE.finditer(text, start, footer.start()))[-1:]:
            yield marked[0].start(), Frame(footer["path"], int(footer["line"]), "", marked[0]["code"].strip())
        start = footer.end()
