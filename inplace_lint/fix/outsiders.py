"""Look for code that can get between a model and its layers, where it would see a clone.

A forward hook may keep the very tensor that a layer saves, and a layer's replacement may return its input. Files that
are excluded from the check, or that git ignores, run like any other, so they are searched too.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import PurePath

from msgspec.structs import replace

from inplace_lint.rules.remedy import Remedy
from inplace_lint.sources.discovery import SUFFIXES, discover, is_tool_folder
from inplace_lint.sources.lexical import without_prose
from inplace_lint.sources.source import Source
from inplace_lint.sources.texts import Texts

MAX_FOLDERS = 2000  # that are searched for ignored code, the shallowest first
MAX_ENTRIES = 200  # a folder with no code among this many holds data

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+\S+[ \t]+)?import\b(?:[ \t]*\([^)]*|.*)", re.M)


class Outsiders:
    """The code under `root` and in the checked files `paths`, with `overlay` in place of what is on disk."""

    def __init__(self, root: str, paths: list[str], overlay: Mapping[str, Source]) -> None:
        self._root = root
        self._paths = paths
        self._overlay = overlay
        self._alone: dict[str, bool] = {}
        self._matches: dict[tuple[str, str | None], bool] = {}

    def judged(self, remedy: Remedy) -> Remedy:
        if any(self._occurs(pattern, remedy.script) for pattern in sorted(remedy.unless)):
            return replace(remedy, safe=False)
        return remedy

    def _occurs(self, pattern: str, script: str | None) -> bool:
        if (pattern, script) not in self._matches:
            search = re.compile(pattern).search
            texts = list(self._texts.values())
            if script is not None and script in self._texts and self._stands_alone(script):
                texts = [self._texts[script]]
            self._matches[pattern, script] = any(search(text) and search(without_prose(text)) for text in texts)
        return self._matches[pattern, script]

    def _stands_alone(self, script: str) -> bool:
        """Whether a script neither imports a file of the project nor is imported by one."""
        if script not in self._alone:
            stem = PurePath(script).stem
            others = {PurePath(path): text for path, text in self._texts.items() if path != script}
            names = {name for path in others for name in (path.stem, path.parent.name)}
            is_imported = any(stem in text and stem in _imported(text) for text in others.values())
            self._alone[script] = not is_imported and names.isdisjoint(_imported(self._texts[script]))
        return self._alone[script]

    @cached_property
    def _texts(self) -> dict[str, str]:
        listing = discover(self._root, self._root, is_excluded=lambda _: False, respect_gitignore=True)
        texts = Texts(self._overlay)
        return {path: texts.source(path).text for path in {*self._paths, *listing.files, *_nearby_code(self._root)}}


def _nearby_code(root: str) -> Iterator[str]:
    """Whatever git says of it. Environments and data sets are among what it ignores, so this walk has bounds."""
    folders = [root]
    for folder in islice(folders, MAX_FOLDERS):
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(islice(listing, MAX_ENTRIES))
            if len(entries) == MAX_ENTRIES and folder != root and not any(it.name.endswith(SUFFIXES) for it in entries):
                continue
            for entry in sorted((*entries, *listing), key=lambda it: it.name):
                if entry.is_dir(follow_symlinks=False) and not is_tool_folder(entry.path):
                    folders.append(entry.path)
                elif entry.name.endswith(SUFFIXES) and entry.is_file():
                    yield entry.path


def _imported(text: str) -> set[str]:
    """The words in a file's imports."""
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))
