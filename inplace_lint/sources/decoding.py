"""Turn bytes into text: a script, a notebook, a config, a baseline or a log."""

from __future__ import annotations

import codecs
import contextlib
import re
import tokenize

UNDECODABLE = "\N{REPLACEMENT CHARACTER}"

_SURROGATE = re.compile("[\ud800-\udfff]")
_TWO_LINES = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?[^\r\n]*")


def _mark_each_byte(error: UnicodeError) -> tuple[str, int]:
    """Unlike `replace`, this keeps the columns of `surrogateescape`, through which a fix writes such bytes back."""
    assert isinstance(error, UnicodeDecodeError)
    return UNDECODABLE * (error.end - error.start), error.end


LENIENT = "inplace-lint.mark-each-byte"
codecs.register_error(LENIENT, _mark_each_byte)


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """The text, with `\\n` line ends and no BOM. It never fails: a byte that does not fit is `UNDECODABLE`."""
    return normalized(data.decode(encoding or declared_encoding(data), LENIENT))


def normalized(text: str) -> str:
    """With `\\n` line ends, and without the lone surrogates that an escape can spell and no parser takes."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else _SURROGATE.sub(UNDECODABLE, text)


def declared_encoding(data: bytes) -> str:
    """What a BOM or a coding line says, as for Python, and otherwise UTF-8."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    # `detect_encoding` rejects lines that are not UTF-8, even when they say so.
    header = next(_TWO_LINES.finditer(data))[0].decode("ascii", "ignore").encode()
    with contextlib.suppress(SyntaxError, LookupError, UnicodeError):
        encoding = tokenize.detect_encoding(iter(header.splitlines()).__next__)[0]
        if header.decode(encoding, LENIENT) == header.decode():  # not so for a codec such as `hex`
            return encoding
    return "utf-8"
