"""Find a cell's text inside a notebook's JSON, so that an edit changes those strings and nothing else."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from inplace_lint.findings import Edit
from inplace_lint.fix.splices import Splice, splices

_DECODER = json.JSONDecoder(strict=False)
_FILLER = re.compile(r"[\s,:]*")
_CHARACTER = re.compile(r'\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|[^"]', re.S)


def notebook_splices(document: str, edits: Sequence[Edit]) -> list[Splice]:
    """`edits` are in order, and `document` has been read as a notebook before."""
    top = dict(_members(document, _skip(document, 0)))
    if "cells" not in top:  # nbformat 3
        top = dict(_members(document, next(_items(document, top["worksheets"]))))
    cells = list(_items(document, top["cells"]))
    found: list[Splice] = []
    for number, group in groupby(edits, key=lambda edit: edit.location.cell or 0):
        cell = dict(_members(document, cells[number - 1]))
        found += _cell_splices(document, cell["source" if "source" in cell else "input"], list(group))
    return found


def _skip(document: str, offset: int) -> int:
    filler = _FILLER.match(document, offset)
    return filler.end() if filler else offset


def _items(document: str, opening: int) -> Iterator[int]:
    """Where each value of a list starts. For an object, its keys and values take turns."""
    offset = _skip(document, opening + 1)
    while document[offset] not in "]}":
        yield offset
        offset = _skip(document, _DECODER.raw_decode(document, offset)[1])


def _members(document: str, opening: int) -> Iterator[tuple[str, int]]:
    items = _items(document, opening)
    return ((_DECODER.raw_decode(document, key)[0], value) for key, value in zip(items, items, strict=True))


def _cell_splices(document: str, source: int, edits: list[Edit]) -> Iterator[Splice]:
    is_list = document[source] == "["
    strings = list(_items(document, source)) if is_list else [source]
    text = ""
    places = []
    end = source
    for opening in strings:
        value, end = _DECODER.raw_decode(document, opening)
        text += value
        places += [character.start() for character in _CHARACTER.finditer(document, opening + 1, end - 1)]
    places.append(end - 1)
    # Jupyter keeps one string for each line, so a new line gets a string of its own.
    gap = document[_DECODER.raw_decode(document, strings[0])[1] : strings[1]] if strings[1:] else None
    line_break = f'"{gap or "," + document[source + 1 : strings[0]]}"' if is_list else ""
    is_ascii = document.isascii()
    for start, stop, new in splices(text, edits):
        lines = (json.dumps(line, ensure_ascii=is_ascii)[1:-1] for line in re.split(r"(?<=\n)", new))
        yield Splice(places[start], places[stop], line_break.join(lines))
