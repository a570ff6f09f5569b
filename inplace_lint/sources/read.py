"""Turn a file's bytes into a `Source`, or say in one line why that cannot be done."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Mapping

from inplace_lint.sources.decoding import declared_encoding, decode_text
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


def text_of(path: str, replaced: Mapping[str, str]) -> str:
    """For a search of the text, to which a file that cannot be read is empty."""
    try:
        return replaced[path] if path in replaced else decode_text(read_bytes(path))
    except SourceError:
        return ""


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
        encoding = declared_encoding(data)
        source = Source(path, decode_text(data, encoding), encoding)
    if "\0" in source.text:
        raise SourceError("not a text file: it contains NUL bytes")
    return source
