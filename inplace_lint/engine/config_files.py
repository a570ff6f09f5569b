"""A project's config files, and which of them belong together. All that is read from their text, without parsing."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise

from inplace_lint import conventions
from inplace_lint.sources.discovery import YAML_SUFFIXES
from inplace_lint.sources.hydra import GLOBAL, header_of
from inplace_lint.sources.paths import folders_above, is_within
from inplace_lint.sources.read import text_of

MAX_FILES = 5_000
MAX_STRAY_CHARACTERS = 2_000_000  # of YAML neither beside code nor in a folder of configs, which may be a data set

_DEFAULTS = re.compile(r"^defaults *:(?: *\[[^]]*|(?: *(?:#.*)?\n)+ *-.*(?:\n(?:[ \t#-].*)?)*)", re.MULTILINE)
_WORD = re.compile(r"[\w+=-]+")


class ConfigFiles:
    """`texts` has the YAML files, and the Python files in a folder of configs."""

    def __init__(self, paths: Collection[str], root: str, replaced: Mapping[str, str]) -> None:
        def is_among_configs(path: str) -> bool:
            return conventions.CONFIG_PLACE.search(path.removeprefix(root)) is not None

        modules = [path for path in paths if path.endswith(".py")]
        with_code = {folder for each in set(map(os.path.dirname, modules)) for folder in folders_above(each)}
        listed = [path for path in paths if path.endswith(YAML_SUFFIXES)]
        strays = {path for path in listed if not (os.path.dirname(path) in with_code or is_among_configs(path))}
        self.texts = {path: text_of(path, replaced) for path in filter(is_among_configs, modules)}
        self.first_unread: str | None = None
        self._yaml: list[str] = []
        room = MAX_STRAY_CHARACTERS
        for path in sorted(listed, key=lambda path: (path in strays, path)):
            if len(self._yaml) == MAX_FILES or room < 0:
                self.first_unread = path
                break
            self._yaml.append(path)
            self.texts[path] = text_of(path, replaced)
            if path in strays:
                room -= len(self.texts[path])

    def users_of(self, paths: Iterable[str]) -> list[str]:
        """Those files, and all that may include them."""
        return _closure(paths, self._included_by)

    def parts_of(self, paths: Iterable[str]) -> list[str]:
        """Those files, and all that they may include."""
        return _closure(paths, self._includes)

    def hydra_root(self, path: str) -> str:
        """The outermost folder with a `defaults` list that names the next folder on the way to `path`."""
        roots = (folder for folder, group in self._groups_above(path) if self._primaries_with(folder, group))
        return min(roots, key=len, default=os.path.dirname(path))

    def completed_by(self, path: str) -> list[str]:
        """The main configs that a file with `# @package _global_`, such as an experiment, is laid over."""
        if header_of(self.texts[path]) != GLOBAL:
            return []
        for folder, group in self._groups_above(path):
            primaries = self._primaries[folder]
            return self._primaries_with(folder, group) or (primaries if len(primaries) == 1 else [])
        return []

    def _groups_above(self, path: str) -> Iterator[tuple[str, str]]:
        """Each folder that has a main config, the nearest first, with its subfolder that leads to `path`."""
        for below, folder in pairwise(folders_above(os.path.dirname(path)) if self._primaries else ()):
            if folder in self._primaries:
                yield folder, os.path.basename(below)

    def _primaries_with(self, folder: str, group: str) -> list[str]:
        return [path for path in self._primaries[folder] if group in self._defaults[path]]

    @cached_property
    def _defaults(self) -> dict[str, set[str]]:
        """The words in each file's `defaults` list."""
        lists = {path: _DEFAULTS.search(self.texts[path]) for path in self._yaml}
        return {path: set(_WORD.findall(found[0])) for path, found in lists.items() if found}

    @cached_property
    def _primaries(self) -> dict[str, list[str]]:
        """For each folder, its files that may be a main config."""
        found = defaultdict(list)
        for path in self._defaults:
            if header_of(self.texts[path]) != GLOBAL or self._names_a_subfolder(path):
                found[os.path.dirname(path)].append(path)
        return found

    def _names_a_subfolder(self, path: str) -> bool:
        return any(os.path.join(os.path.dirname(path), word) in self._folders for word in self._defaults[path])

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(os.path.dirname, self._yaml))

    @cached_property
    def _includes(self) -> dict[str, list[str]]:
        """Errs towards too many: a list that has the words of a file's name and of its folder may include it."""
        by_word = defaultdict(list)
        for path in self._yaml:
            by_word["".join(_WORD.findall(os.path.basename(path))[:1])].append(path)
        found = {path: list(self.completed_by(path)) for path in self._yaml}
        for path, words in self._defaults.items():
            for other in (other for word in words for other in by_word.get(word, ())):
                folder = os.path.dirname(other)
                if is_within(path, folder) or words.issuperset(_WORD.findall(os.path.basename(folder))):
                    found[path].append(other)
        return found

    @cached_property
    def _included_by(self) -> dict[str, list[str]]:
        return files_by_item(self._includes)


def files_by_item(items_by_file: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path, items in items_by_file.items():
        for item in items:
            found[item].append(path)
    return found


def _closure(paths: Iterable[str], edges: Mapping[str, list[str]]) -> list[str]:
    reached = set(paths)
    pending = list(reached)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - reached
        reached |= fresh
        pending += fresh
    return sorted(reached)
