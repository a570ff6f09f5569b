"""Turn a file's bytes into a `Source`, or say in one line why that cannot be done."""

from __future__ import annotations

import codecs
import errno
import os
import re
import stat
import tokenize

from inplace_lint.sources.notebook import notebook_source
from inplace_lint.sources.source import Source, SourceError

MEGABYTE = 1024 * 1024
MAX_CODE_BYTES = 2 * MEGABYTE
MAX_NOTEBOOK_BYTES = 200 * MEGABYTE  # outputs included


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def size_limit(path: str) -> int:
    return MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_CODE_BYTES


def read_source(path: str) -> Source:
    """Read a Python file or a notebook. Raises `SourceError`."""
    return source_from_bytes(path, read_bytes(path))


def read_bytes(path: str) -> bytes:
    """The file's content, cut one byte past its size limit. Raises `SourceError`."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise SourceError("cannot read: not a regular file")
        with open(path, "rb") as file:
            return file.read() if status.st_size <= size_limit(path) else file.read(size_limit(path) + 1)
    except OSError as error:
        raise SourceError(describe_os_error(path, error)) from None


def describe_os_error(path: str, error: OSError) -> str:
    if error.errno == errno.ELOOP:
        return "cannot read: symbolic link loop"
    if error.errno == errno.ENOENT and os.path.islink(path):
        return "cannot read: broken symbolic link"
    return f"cannot read: {(error.strerror or str(error)).lower()}"


def source_from_bytes(path: str, data: bytes) -> Source:
    """Decode `data` as the content of `path`, whose suffix says whether it is a notebook. Raises `SourceError`."""
    if len(data) > size_limit(path):
        raise SourceError(f"file is larger than the limit of {size_limit(path) // MEGABYTE} MB")
    if is_notebook(path):
        source = notebook_source(path, data)
        if len(source.text) > MAX_CODE_BYTES:
            raise SourceError(f"notebook holds more code than the limit of {MAX_CODE_BYTES // MEGABYTE} MB")
    else:
        source = Source(path, *decode_text(data))
    if "\0" in source.text:
        raise SourceError("not a text file: it contains NUL bytes")
    return source


def decode_text(data: bytes) -> tuple[str, str]:
    """The text, with `\\n` line ends and no BOM, and the name of its encoding."""
    text, encoding = _decode(data)
    return text.replace("\r\n", "\n").replace("\r", "\n"), encoding


def _decode(data: bytes) -> tuple[str, str]:
    for encoding in (_declared_encoding(data), "utf-8", *(["gb18030"] if _CHINESE.search(data) else [])):
        try:
            text = data.decode(encoding)
            text.encode()  # escape codecs can yield lone surrogates, which the parser cannot take
        except (ValueError, LookupError):
            continue
        return text.removeprefix("\ufeff"), encoding
    # Old code has comments in a code page that it never names. Latin-1 maps every byte, so nothing is lost.
    return data.removeprefix(codecs.BOM_UTF8).decode("latin-1"), "latin-1"


_CHINESE = re.compile(rb"[\x81-\xfe]{4}")  # two GBK characters in a row; Western text has no such runs


def _declared_encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    # `detect_encoding` rejects a header that is not UTF-8, even when the header says so.
    header = iter(data[:1024].decode("ascii", "ignore").encode().splitlines(keepends=True))
    try:
        return tokenize.detect_encoding(header.__next__)[0]
    except SyntaxError:
        return "utf-8"
