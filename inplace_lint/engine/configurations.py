"""Find the config files that build a project's classes out of other classes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from inplace_lint.engine.config_files import ConfigFiles, files_by_item
from inplace_lint.sources import hydra
from inplace_lint.sources.config_data import documents_in, resolved
from inplace_lint.sources.digests import digest
from inplace_lint.sources.paths import is_within
from inplace_lint.sources.read import MAX_CODE_BYTES, MEGABYTE, text_of
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.project import Configuration

UNREAD_CONFIG = "config"  # the kind of gap

# Each key names a class, and perhaps keeps its arguments under another.
_KEYS = {"_target_": None, "class_path": "init_args", "target": "params", "type": None, "name": None}
_DOTTED_KEYS = ("_target_", "class_path", "target")
_MENTION = re.compile(rf"""\b(?:{"|".join(_KEYS)})["']?\s*[:=]\s*["']?(?:\w+\.)*(\w+)""", re.ASCII)
_CLASS = re.compile(r"\nclass (\w+)")
_TEMPLATE = re.compile(r"\{\{|\{%|<%")  # such a file is not meant to be YAML until it is filled in
_QUOTED = re.compile(r"""(?<=[:-] )(?:"[^"\n]*"|'[^'\n]*')""")


class _Reading(NamedTuple):
    """All that one file builds, out of so many `files`. Its `defaults` pick the `options` from groups."""

    files: int
    options: set[str]
    configurations: list[Configuration]


class Configurations:
    """Files are found and read at the first question, and parsed only if they may build a class that is asked about."""

    def __init__(self, files: Collection[str], root: str, replaced: Mapping[str, str]) -> None:
        self._replaced = replaced
        self._paths = files
        self._root = root
        self._documents: dict[str, list[object]] = {}
        self._readings: dict[str, _Reading] = {}
        self._problems: dict[str, SourceError] = {}

    def of(self, names: tuple[str, ...]) -> list[Configuration]:
        """Those from the fewest files come first."""
        return [it for it in self._around(names) if it.classes[0] in names]

    def builders_with(self, names: Iterable[str]) -> set[str]:
        """The files that may define a class which some config builds with one of these as a part."""
        wanted = set(names)
        built = (it.classes[0] for it in self._around(wanted) if not wanted.isdisjoint(it.classes[1:]))
        return {path for name in built for path in self._definers.get(name, ())}

    def unread(self, names: tuple[str, ...]) -> list[str]:
        """Why the answer of `of` may lack something."""
        self._around(names)
        problems = {path: self._problems.get(path) for path in self._files.parts_of(self._builders(names))}
        reasons = [
            f"{self._shown(path)}:{problem.line}: this config is not followed: {problem.message}"
            for path, problem in problems.items()
            if problem and not _TEMPLATE.search(_QUOTED.sub("", self._files.texts[path]))
        ]
        if self._files.first_unread and self._builders(names):
            first = self._shown(self._files.first_unread)
            reasons.append(f"{first}: too much YAML, so this and later files are not read; `exclude` what is data")
        return reasons

    def fingerprint(self, names: Iterable[str]) -> bytes:
        """It changes whenever an answer may, and needs no parsing."""
        parts = []
        for path in self._files.parts_of(self._builders(names)):
            modules = [module for word in sorted(self._words[path]) for module in self._definers.get(word, ())]
            facts = (path, self._files.hydra_root(path), self._files.first_unread or "", *modules)
            parts += [os.fsencode("\0".join(facts)), self._files.texts[path].encode()]
        return digest(*parts)

    def _around(self, names: Iterable[str]) -> list[Configuration]:
        """What an option builds counts only if some config that picks it leaves that as it is, or none picks it."""
        readings = {path: self._reading(path) for path in self._builders(names)}
        pickers = files_by_item({path: reading.options for path, reading in readings.items()})
        found: list[Configuration] = []
        for path in sorted(readings, key=lambda path: readings[path].files):
            whole = [set(it.classes) for picker in pickers.get(path, ()) for it in readings[picker].configurations]
            own = readings[path].configurations
            found += (it for it in own if path not in pickers or any(each.issuperset(it.classes) for each in whole))
        return found

    def _builders(self, names: Iterable[str]) -> list[str]:
        """The files that, with what they include, mention one of the names and some other."""
        mentioning = [path for name in names for path in self._mentions.get(name, ())]
        if not mentioning:
            return []
        users = self._files.users_of(mentioning)
        return [path for path in users if len(self._words[path]) > 1 or len(self._files.parts_of([path])) > 1]

    @cached_property
    def _files(self) -> ConfigFiles:
        return ConfigFiles(self._paths, self._root, self._replaced)

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        return {path: set(_MENTION.findall(text)) for path, text in self._files.texts.items()}

    @cached_property
    def _mentions(self) -> dict[str, list[str]]:
        return files_by_item(self._words)

    def _reading(self, path: str) -> _Reading:
        if path not in self._readings:
            parts = self._files.parts_of([path])
            characters = sum(len(self._files.texts[part]) for part in parts)
            options: set[str] = set()
            try:
                documents = [resolved(data, characters) for data in self._composed(path, parts, options)]
            except SourceError as error:
                self._problems[path] = error
                documents = []
                options.clear()
            found = (self._configuration(path, node) for node in self._components(documents))
            self._readings[path] = _Reading(len(parts), options, [it for it in found if len(it.classes) > 1])
        return self._readings[path]

    def _composed(self, path: str, parts: Collection[str], options: set[str]) -> list[object]:
        def read(file: str) -> hydra.Part | None:
            if file not in parts:
                return None
            match self._parsed(file):
                case [] if file not in self._problems:
                    return hydra.Part({}, hydra.header_of(self._files.texts[file]))
                case [dict(data)]:
                    return hydra.Part(data, hydra.header_of(self._files.texts[file]))
            return None

        if path.endswith(".py") or read(path) is None:
            return self._parsed(path)
        laid_over = [hydra.compose(os.path.dirname(it), it, read, path) for it in self._files.completed_by(path)]

        def pick(file: str) -> hydra.Part | None:
            if not is_within(path, os.path.dirname(file)):
                options.add(file)
            return read(file)

        return [*laid_over, hydra.compose(self._files.hydra_root(path), path, pick)]

    def _parsed(self, path: str) -> list[object]:
        if path not in self._documents:
            text = self._files.texts[path]
            try:
                if len(text.encode()) > MAX_CODE_BYTES:
                    raise SourceError(f"it is larger than the limit of {MAX_CODE_BYTES // MEGABYTE} MB")
                self._documents[path] = documents_in(path, text)
            except SourceError as error:
                self._problems[path] = error
                self._documents[path] = []
        return self._documents[path]

    def _configuration(self, path: str, node: dict[object, object]) -> Configuration:
        classes = tuple(dict.fromkeys(map(self._name_of, self._all_components(node))))
        modules = tuple(module for name in classes for module in self._definers.get(name, ()))
        return Configuration(self._shown(path), classes, _arguments(node), modules)

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self._root).replace(os.sep, "/")

    @cached_property
    def _definers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in sorted(path for path in self._paths if path.endswith(".py")):
            for name in _CLASS.findall("\n" + text_of(path, self._replaced)):
                found[name].append(path)
        return found

    def _name_of(self, node: object) -> str:
        """The class that a part of a config stands for, if it has a dotted path or is one of the project's."""
        for key in _KEYS if isinstance(node, dict) else ():
            if isinstance(node, dict) and isinstance(text := node.get(key), str):
                name = text.rpartition(".")[2]
                if name in self._definers or (key in _DOTTED_KEYS and name != text):
                    return name
        return ""

    def _components(self, data: object) -> Iterator[dict[object, object]]:
        """The outermost ones."""
        if isinstance(data, dict) and self._name_of(data):
            yield data
        elif isinstance(data, (dict, list, tuple)):
            for part in data.values() if isinstance(data, dict) else data:
                yield from self._components(part)

    def _all_components(self, node: dict[object, object]) -> Iterator[dict[object, object]]:
        yield node
        for inner in self._components(list(node.values())):
            yield from self._all_components(inner)


def _arguments(node: dict[object, object]) -> dict[object, object]:
    key = next(key for key in _KEYS if isinstance(node.get(key), str))
    given = node.get(_KEYS[key]) if _KEYS[key] else {name: value for name, value in node.items() if name != key}
    return given if isinstance(given, dict) else {}
