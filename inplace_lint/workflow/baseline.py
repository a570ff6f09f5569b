"""A record of accepted findings, so that only new ones fail the run. It holds no line numbers."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import msgspec

from inplace_lint.findings import FileError, Finding, Location
from inplace_lint.sources.decoding import UNDECODABLE, decode_text
from inplace_lint.sources.read import describe_os_error
from inplace_lint.sources.texts import Texts
from inplace_lint.sources.write import is_stream, write_file
from inplace_lint.workflow.usage import UsageError, shown

VERSION = 1
UNPARSABLE = "unparsable"  # in place of a rule's code, for a cell or a file that does not parse

Item = TypeVar("Item", bound=Finding | FileError)

_LAYOUT = re.compile(r"[\s\\]+|,(?=\s*[)\]}])")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


class Entry(msgspec.Struct, frozen=True, order=True):
    """`path` is relative to the baseline. `source` is the code that the finding points at, inside `scope`."""

    path: str
    code: str
    scope: str
    source: str
    count: Annotated[int, msgspec.Meta(ge=0)] = 1


class _Document(msgspec.Struct):
    version: int
    findings: list[Entry]


def new_items(items: Sequence[Item], accepted: Sequence[Entry], folder: str, texts: Texts) -> list[Item]:
    """Those that the entries of a baseline in `folder` do not hold. Each entry answers for `count` of them."""
    remaining = [entry.count for entry in accepted]
    unmatched = [(item, _entries_for(item, folder, texts)) for item in items]
    # The second pass forgives a function that was renamed, or code that moved to another.
    # The third forgives the characters that were lost where a script or the baseline is not in its declared encoding.
    for key in (_exact_key, _loose_key, _ascii_key):
        candidates: dict[tuple[str, ...], list[int]] = {}
        for index, entry in enumerate(accepted):
            candidates.setdefault(key(entry), []).append(index)
        offered = unmatched
        unmatched = []
        for item, entries in offered:
            indices = (index for entry in entries for index in candidates.get(key(entry), ()) if remaining[index])
            if key is _ascii_key:
                indices = (index for index in indices if UNDECODABLE in repr((entries, accepted[index])))
            match = next(indices, None)
            if match is None:
                unmatched.append((item, entries))
            else:
                remaining[match] -= 1
    return [item for item, _ in unmatched]


def write_baseline(
    items: Sequence[Finding | FileError], path: str, texts: Texts, checked: Callable[[str, str], bool]
) -> None:
    """Record the items. An older entry stays unless its file is gone, or `checked` for its file and code."""
    kept: Counter[Entry] = Counter()
    if os.path.exists(path) and not is_stream(path) and os.path.getsize(path):
        try:
            older = read_baseline(path)
        except UsageError as error:
            raise UsageError(f"{error}; remove the file if it should be replaced") from None
        for entry in older:
            file = os.path.normpath(os.path.join(os.path.dirname(path), entry.path))
            if os.path.lexists(file) and not checked(file, entry.code):
                kept[msgspec.structs.replace(entry, count=1)] += entry.count
    counts = kept | Counter(entry_for(item, os.path.dirname(path), texts) for item in items)
    entries = [msgspec.structs.replace(entry, count=count) for entry, count in sorted(counts.items())]
    try:
        write_file(path, msgspec.json.format(msgspec.json.encode(_Document(VERSION, entries))) + b"\n")
    except OSError as error:
        raise UsageError(f"{shown(path)}: cannot write the baseline: {error.strerror or error}") from None


def can_be_accepted(error: FileError, texts: Texts) -> bool:
    """A file that cannot be read has no line to know the error by, and our own failure is not the user's to accept."""
    return not error.internal and bool(texts.source(error.path).text)


def entry_for(item: Finding | FileError, folder: str, texts: Texts) -> Entry:
    return _entries_for(item, folder, texts)[0]


def _entries_for(item: Finding | FileError, folder: str, texts: Texts) -> list[Entry]:
    """The entry that would be written now, and then those that may have been written for it before."""
    if isinstance(item, Finding):
        places = item.places
        code = item.code
    else:
        places = [Location(item.path, item.line, 1, item.line, sys.maxsize, item.cell)]
        code = UNPARSABLE
    return [
        Entry(os.path.relpath(at.path, folder).replace(os.sep, "/"), code, texts.scope(at), texts.excerpt(at))
        for at in places
    ]


def _exact_key(entry: Entry) -> tuple[str, ...]:
    return (*_loose_key(entry), entry.scope)


def _loose_key(entry: Entry) -> tuple[str, ...]:
    """Leaves out what a formatter changes: spaces, quotes and trailing commas."""
    return entry.path.replace("\\", "/"), entry.code, _LAYOUT.sub("", entry.source).replace("'", '"')


def _ascii_key(entry: Entry) -> tuple[str, ...]:
    return tuple(_NOT_ASCII.sub(UNDECODABLE, part) for part in _loose_key(entry))


def read_baseline(path: str) -> list[Entry]:
    where = shown(path)
    try:
        with open(path, "rb") as file:
            document = json.loads(decode_text(file.read()))
    except FileNotFoundError:
        raise UsageError(f"{where}: no such baseline; create it with --write-baseline") from None
    except OSError as error:
        raise UsageError(f"{where}: {describe_os_error(path, error)}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where}: not a baseline: invalid JSON: {error}") from None
    match document:
        case {"version": int(version)} if version != VERSION:
            raise UsageError(f"{where}: the baseline has version {version}, but this release reads version {VERSION}")
    try:
        return msgspec.convert(document, _Document).findings
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: not a baseline: {error}") from None
