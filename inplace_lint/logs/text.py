"""Undo what terminals, launchers, web pages and editors do to a log."""

from __future__ import annotations

import html
import json
import re
from collections import deque
from typing import IO

from inplace_lint.sources.decoding import decode_text, normalized

MAX_LOG_BYTES = 2**30
KEPT_BYTES = 8 * 2**20

_BLOCK_BYTES = 2**16

_LONGEST_LINE = 20_000  # a page can join a whole traceback into one line
_ESCAPE = r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|[\ufffd\u2190\u241b])"  # as it is, written out, or lost to a clipboard
_COLOUR = re.compile(rf"{_ESCAPE}\[[0-9;?]{{0,40}}[A-Za-z]|\[\d{{1,3}}(?:;\d{{1,3}}){{0,10}}m")
_TYPOGRAPHY = str.maketrans({"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " ", "\u200b": None})
_JSON_LINES = re.compile(r'(?<=[:,\[]) ?("(?:[^"\\\n]|\\[^n\n])*\\n(?:[^"\\\n]|\\.)*")')
_RANK = re.compile(r"\[(?:rank|default)\d{1,5}\]:")
_PATH_FOLDED_BY_RICH = re.compile(r"^(\u2502 \S{40,}) \u2502\n\u2502 ", re.MULTILINE)


def ends_of(stream: IO[bytes]) -> tuple[bytes, int]:
    """A log's first block, which may name the script, and its last ones, which have the error. Also its size.

    Reading stops just past `MAX_LOG_BYTES`.
    """
    first = stream.read(_BLOCK_BYTES)
    last: deque[bytes] = deque(maxlen=KEPT_BYTES // _BLOCK_BYTES + 1)
    size = len(first)
    while size <= MAX_LOG_BYTES and (block := stream.read(_BLOCK_BYTES)):
        last.append(block)
        size += len(block)
    return first + b"".join(last), size


def tidy(data: bytes) -> str:
    text = _JSON_LINES.sub(_unquoted, decode_text(data, json.detect_encoding(data)))
    text = html.unescape(_COLOUR.sub("", text))
    by_rank: dict[str, list[str]] = {}  # processes that fail together interleave their tracebacks
    for whole in text.translate(_TYPOGRAPHY).splitlines():
        line = whole[-_LONGEST_LINE:]
        rank = _RANK.search(line)
        by_rank.setdefault(rank[0] if rank else "", []).append(_RANK.sub("", line).rstrip())
    text = "".join(f"{line}\n" for lines in by_rank.values() for line in lines)
    for _ in range(3):
        text = _PATH_FOLDED_BY_RICH.sub(r"\1", text)
    return text


def _unquoted(string: re.Match[str]) -> str:
    r"""A structured logger or a notebook's output holds lines in a string: `"exc_info": "Traceback ...\n  File"`."""
    try:
        return "\n" + normalized(json.loads(string[1], strict=False))
    except ValueError:
        return string[0]


def letters(text: str) -> str:
    """Markdown eats underscores and stars, and indentation gets lost, so code and names are compared without them."""
    return re.sub(r"[\W_]+", "", text).lower()


def words(text: str) -> set[str]:
    """The parts of the names in `text`: `val_kl_loss` and `ValKLLoss` both give `val`, `kl` and `loss`."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)}
