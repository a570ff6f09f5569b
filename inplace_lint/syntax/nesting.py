"""Bound the depth of a file's tree before a parser sees it, because a native parser dies when its stack ends."""

from __future__ import annotations

import re

from inplace_lint.sources.lexical import STRING_OR_COMMENT
from inplace_lint.sources.source import SourceError

MAX_DEPTH = 1000

# The estimate errs high, so only a file far past the limit is refused on its word. Lowering counts exactly.
PARSEABLE_ESTIMATE = 10 * MAX_DEPTH

_SIGNS = "-+*/%@&|^~.<>"
_WORDS = ("and", "or", "not", "if", "lambda", "await", "yield", "for")
_LEVEL = rf"[{re.escape(_SIGNS)}]|\b(?:{'|'.join(_WORDS)})\b"
_TOKEN = re.compile(rf"[][(){{}},;\n]|\\\n|\belif\b|{_LEVEL}|{STRING_OR_COMMENT}")
_FIELD_LEVEL = re.compile(rf"[(\[{{]|{_LEVEL}")
_FORMAT_PREFIX = re.compile(r"(?:[ft]r?|r[ft])$", re.IGNORECASE)


def too_deep(line: int = 1) -> SourceError:
    return SourceError(f"code is nested more deeply than the limit of {MAX_DEPTH} levels", line)


def line_deeper_than(limit: int, text: str) -> int | None:
    """The first line where the tree may be more than `limit` deep, or None if it is nowhere.

    Any operator, bracket or adjacent string may add a level, until a comma or the end of the statement.
    """
    if sum(map(text.count, (*_SIGNS, *"([{'\"", *_WORDS))) <= limit:
        return None
    enclosing: list[tuple[int, int, int]] = []
    chain = 0  # levels since the last comma
    inner = 0  # depth of the deepest bracket since then
    deepest = 0  # depth of the earlier items in this bracket
    above = 0  # levels in the brackets around this one
    lambdas = elifs = 0  # these nest across commas and across statements
    for match in _TOKEN.finditer(text):
        token = match[0]
        first = token[0]
        if first in "([{":
            enclosing.append((chain + 1, inner, deepest))
            above += chain + 1
            chain = inner = deepest = 0
        elif first in ")]}":
            if enclosing:
                depth = max(deepest, chain + inner)
                chain, inner, deepest = enclosing.pop()
                above -= chain
                inner = max(inner, depth)
        elif first == "," or (first in ";\n" and not enclosing):
            deepest = max(deepest, chain + inner)
            chain = inner = 0
            if first != ",":
                lambdas = 0
        elif token == "lambda":
            lambdas += 1
        elif token == "elif":
            elifs += 1
        elif first not in "#\n\\":
            chain += 1
            if first in "'\"" and _FORMAT_PREFIX.search(text, max(match.start() - 2, 0), match.start()):
                fields = token[token.find("{") :].split("}")
                inner = max(inner, *(len(_FIELD_LEVEL.findall(field)) for field in fields))
        if above + chain + inner + lambdas + elifs > limit:
            return text.count("\n", 0, match.start()) + 1
    return None
