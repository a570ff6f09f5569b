"""Find the config files that build a project's classes out of other classes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from inplace_lint import conventions
from inplace_lint.sources.config_data import data_in
from inplace_lint.sources.digests import digest
from inplace_lint.sources.paths import is_within
from inplace_lint.sources.read import read_bytes
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.project import Configuration

MAX_FILES = 5_000
MAX_BYTES = 200_000
# Each key names a class, and perhaps keeps its arguments under another.
_KEYS = {"_target_": None, "class_path": "init_args", "target": "params", "type": None, "name": None}
_DOTTED_KEYS = ("_target_", "class_path", "target")
_MENTION = re.compile(rf"""\b(?:{"|".join(_KEYS)})["']?\s*[:=]\s*["']?(?:\w+\.)*(\w+)""".encode())
_CLASS = re.compile(rb"^class (\w+)", re.MULTILINE)


class Configurations:
    """Files are found and read at the first question, and parsed only if they mention a class that is asked about."""

    def __init__(self, sources: Collection[str], folders: Collection[str], root: str) -> None:
        self._sources, self._folders, self._root = sources, folders, root
        self._parsed: dict[str, object] = {}

    def of(self, names: tuple[str, ...]) -> list[Configuration]:
        found = []
        for path in self._mentioning(names):
            if path not in self._parsed:
                self._parsed[path] = data_in(path, self._texts[path].decode("utf-8-sig", "replace"))
            for node in self._components(self._parsed[path]):
                parts = list(dict.fromkeys(map(self._name_of, self._all_components(node))))
                if parts[0] in names and len(parts) > 1:
                    modules = tuple(module for part in parts for module in self._definers.get(part, ()))
                    shown = os.path.relpath(path, self._root).replace(os.sep, "/")
                    found.append(Configuration(shown, tuple(parts), _arguments(node), modules))
        return found

    def fingerprint(self, names: tuple[str, ...]) -> bytes:
        """It changes whenever the answer may, and needs no parsing."""
        parts = []
        for path in self._mentioning(names):
            modules = [module for word in sorted(self._words[path]) for module in self._definers.get(word, ())]
            parts += [os.fsencode("\0".join((path, *modules))), self._texts[path]]
        return digest(*parts)

    def _mentioning(self, names: tuple[str, ...]) -> list[str]:
        return [path for path, words in self._words.items() if not words.isdisjoint(names)]

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        words = {path: {word.decode() for word in _MENTION.findall(text)} for path, text in self._texts.items()}
        return {path: found for path, found in words.items() if len(found) > 1}

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        python = (it for it in self._sources if conventions.CONFIG_PLACE.search(it.removeprefix(self._root)))
        folders = sorted(folder for folder in self._folders if is_within(folder, self._root))
        data = islice((path for folder in folders for path in self._yaml_in(folder, is_config=False)), MAX_FILES)
        return {path: _content(path, MAX_BYTES) for path in sorted({*python, *data})}

    def _yaml_in(self, folder: str, *, is_config: bool) -> Iterator[str]:
        """Those beside the code, and all under a folder of configs. Other folders may hold a whole data set."""
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in sorted(islice(listing, MAX_FILES), key=lambda entry: entry.name):
                if entry.name.endswith((".yaml", ".yml")):
                    yield entry.path
                elif (is_config or conventions.CONFIG_PLACE.search(os.sep + entry.name)) and entry.is_dir(
                    follow_symlinks=False
                ):
                    yield from self._yaml_in(entry.path, is_config=True)

    @cached_property
    def _definers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in sorted(self._sources):
            for name in _CLASS.findall(_content(path)):
                found[name.decode()].append(path)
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


def _content(path: str, limit: int | None = None) -> bytes:
    with suppress(SourceError):
        content = read_bytes(path)
        return content if limit is None or len(content) <= limit else b""
    return b""


def _arguments(node: dict[object, object]) -> dict[object, object]:
    key = next(key for key in _KEYS if isinstance(node.get(key), str))
    given = node.get(_KEYS[key]) if _KEYS[key] else {name: value for name, value in node.items() if name != key}
    return given if isinstance(given, dict) else {}
