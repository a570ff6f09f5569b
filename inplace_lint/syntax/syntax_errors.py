"""Put a parser's complaint in one plain line."""

from __future__ import annotations

import re

from inplace_lint.sources.decoding import UNDECODABLE
from inplace_lint.sources.source import SourceError

_NOISE = re.compile(r"^(?:parser error|tokenizer error|unsupported syntax on line \d+): | at byte range \d+\.\.\d+")
_MAX_DETAIL = 100
_CONFLICT_MARKER = re.compile(r"(?:<{7}|={7}|>{7})(?: |$)")
_PYTHON_2 = re.compile(
    r"""
      (?:^|[:;]) \s* (?:print|exec) (?:\s+[\w\[{%-] | \s*["'] | \s*>>)
    | (?:^|[:;]) \s* raise \s+ [\w.]+ \s* ,
    | (?<![\w.]) (?:0\d*[1-7] | \d+L | 0x[\da-fA-F]+L) \b (?!\.)
    | \b ur ["']
    | \b lambda \s* \(
    | \b def \s+ \w+ \s* \( (?:[\w\s,]*,)? \s* \(
    | [=(,+] \s* `[^`]+`
    | <>
    """,
    re.VERBOSE,
)


def describe(text: str, complaint: str, line: int) -> SourceError:
    lines = text.rstrip("\n").split("\n")
    line = max(1, min(line, len(lines)))
    detail = _NOISE.sub("", complaint.partition("\n")[0])
    if "shorter concatenated string" in detail:
        return SourceError("more string literals stand side by side than libcst can parse", line)
    if UNDECODABLE in detail:
        detail = "a byte that is not valid in the file's encoding; save it as UTF-8, or add a coding line"
    elif _CONFLICT_MARKER.match(lines[line - 1]):
        detail = "a merge conflict marker"
    elif _PYTHON_2.search(lines[line - 1][:1000]):
        detail = "this looks like Python 2"
    elif "EOF" in detail:
        detail = "the file ends in the middle of a statement"
    detail = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in detail[:_MAX_DETAIL])
    return SourceError(f"invalid syntax: {detail[:1].lower()}{detail[1:]}", line)
