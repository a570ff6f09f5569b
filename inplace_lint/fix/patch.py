"""Apply edits to a file's bytes. Every byte outside them stays: the BOM, the encoding and each line's own end."""

from __future__ import annotations

import codecs
from collections.abc import Sequence

from inplace_lint.findings import Edit
from inplace_lint.fix.edits import edit_order
from inplace_lint.fix.notebooks import notebook_splices
from inplace_lint.fix.splices import splices
from inplace_lint.sources.decoding import UNDECODABLE
from inplace_lint.sources.source import Source, SourceError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def patched(data: bytes, source: Source, edits: Sequence[Edit]) -> bytes:
    """`source` is what `data` reads as. Raises `SourceError` if other bytes would change."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark, source.encoding)
    ordered = sorted(set(edits), key=edit_order)
    if any(UNDECODABLE in edit.text for edit in ordered):
        raise SourceError(f"it would copy bytes that are not valid {encoding}")
    try:
        text = data[len(mark) :].decode(encoding, "surrogateescape")
        if mark + text.encode(encoding, "surrogateescape") != data:
            raise SourceError(f"its bytes do not survive decoding as {encoding}")
        pieces = []
        position = 0
        for start, end, new in notebook_splices(text, ordered) if source.cells else splices(text, ordered):
            pieces += [text[position:start], new]
            position = end
        return mark + "".join([*pieces, text[position:]]).encode(encoding, "surrogateescape")
    except UnicodeError:
        raise SourceError(f"the fixed text cannot be written as {encoding}") from None
