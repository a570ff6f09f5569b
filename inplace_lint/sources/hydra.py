"""Put a config together from its `defaults` list, as Hydra does. Hydra itself would import plug-ins and named packages.

A *group* is a folder, and an *option* one file in it. A *package* is the place in the result where a file's data goes.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from inplace_lint.sources.paths import folders_above
from inplace_lint.sources.source import SourceError

GLOBAL = "_global_"
MAX_PARTS = 200

Package: TypeAlias = tuple[str, ...]

_HEADER = re.compile(r"(?:[ \t]*(?:#.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")
_GROUP = re.compile(r"\$\{([\w/]+)\}")
_ENTRY = re.compile(r"(?P<keywords>(?:(?:optional|override) +)*)(?P<path>[^@]*)(?:@(?P<package>.*))?", re.DOTALL)


class Part(NamedTuple):
    """One file. `header` is what its `# @package` comment says."""

    data: dict[object, object]
    header: str | None


class _Default(NamedTuple):
    """One entry of a `defaults` list. `group` is relative to the root, and a package written after `@` `is_placed`."""

    group: str
    options: list[object]
    package: Package
    is_placed: bool = False
    is_choice: bool = False
    keywords: str = ""


def header_of(text: str) -> str | None:
    header = _HEADER.match(text)
    return header[1] if header else None


def compose(root: str, path: str, read: Callable[[str], Part | None], choice: str | None = None) -> object:
    """The config at `path`, under the folder `root`. `choice` is a file that the command line picks from its group.

    What the files do not settle is `...`. Raises `SourceError`.
    """
    composition = _Composition(root, read)
    primary = _default_for(path, root)
    picked = []
    if choice is not None:
        picked.append(_default_for(choice, root))
        composition.choices[picked[0].group, picked[0].package] = picked[0].options
    parts = list(composition.parts(primary))
    if picked and (picked[0].group, picked[0].package) not in composition.groups:  # `+experiment=name`
        composition = _Composition(root, read)
        parts = [*composition.parts(picked[0]), *composition.parts(primary)]
    result: object = {}
    for package, data in reversed(parts):
        for key in reversed(package):
            data = {key: data}
        result = _merged(result, data)
    return result


class _Composition:
    """Lists are walked from their ends, so that an `override` is known before the entry that it changes."""

    def __init__(self, root: str, read: Callable[[str], Part | None]) -> None:
        self.choices: dict[tuple[str, Package], list[object]] = {}
        self.groups: set[tuple[str, Package]] = set()
        self._root = root
        self._read = read
        self._count = 0

    def parts(self, default: _Default) -> Iterator[tuple[Package, object]]:
        """The data that an entry brings in, the last to be merged first."""
        options = default.options
        if default.is_choice:
            self.groups.add((default.group, default.package))
            options = self.choices.get((default.group, default.package), options)
        for option in reversed(options):
            self._count += 1
            if self._count > MAX_PARTS:
                raise SourceError(f"its `defaults` include themselves, or more than {MAX_PARTS} files")
            name = f"{default.group}/{option}".removesuffix(".yaml")
            if part := self._find(name):
                yield from self._parts_of(part, name, default)
            elif default.is_choice and default.package and "optional" not in default.keywords:
                yield default.package, ...  # `???`, or a config that is stored by code or lies in a library

    def _find(self, name: str) -> Part | None:
        """The root is a guess, so the folders above it are tried too."""
        paths = (os.path.normpath(f"{folder}/{name}") for folder in folders_above(self._root))
        files = (path + suffix for path in paths for suffix in (".yaml", ""))
        return next(filter(None, map(self._read, files)), None)

    def _parts_of(self, part: Part, name: str, default: _Default) -> Iterator[tuple[Package, object]]:
        package = default.package
        if part.header and not default.is_placed:
            header = part.header.replace("_group_", default.group.replace("/", "."))
            package = _within((), header.replace("_name_", name.rpartition("/")[2]))
        listed = part.data.get("defaults")
        if not isinstance(listed, list):
            yield package, part.data
            return
        entries = listed if "_self_" in listed else [*listed, "_self_"]
        defaults = [None if entry == "_self_" else _parse(entry, default.group, package) for entry in entries]
        neighbours = [*filter(None, defaults)]
        for named in reversed(neighbours):
            if "override" in named.keywords:
                self.choices.setdefault((named.group, named.package), named.options)
        for each in reversed(defaults):
            if each is None:
                yield package, {key: value for key, value in part.data.items() if key != "defaults"}
            elif "override" not in each.keywords:
                yield from self.parts(self._interpolated(each, neighbours))

    def _interpolated(self, default: _Default, neighbours: list[_Default]) -> _Default:
        """In `- head: ${model}`, the option is the one that is picked from the group `model`."""

        def picked(group: re.Match[str]) -> str:
            entries = (it for it in neighbours if it.is_choice and it.group == group[1])
            options = (option for it in entries for option in self.choices.get((it.group, it.package), it.options))
            return str(next(options, group[0]))

        return default._replace(options=[_GROUP.sub(picked, str(option)) for option in default.options])


def _default_for(path: str, root: str) -> _Default:
    group, _, name = os.path.relpath(path, root).replace(os.sep, "/").rpartition("/")
    return _Default(group, [name], _within((), group.replace("/", ".")))


def _parse(entry: object, parent_group: str, parent_package: Package) -> _Default:
    """An entry is `[/]group/name[@package]`, or `[optional|override] [/]group[@package]: option or options`."""
    is_choice = isinstance(entry, dict) and bool(entry)
    key, value = next(iter(entry.items())) if isinstance(entry, dict) and entry else (entry, None)
    written = _ENTRY.match(str(key))
    assert written is not None
    group = written["path"]
    if not is_choice:
        group, _, value = group.rpartition("/")
    group = group.strip("/")
    package = group.replace("/", ".") if written["package"] is None else written["package"]
    return _Default(
        group=group if written["path"].startswith("/") else f"{parent_group}/{group}".strip("/"),
        options=value if isinstance(value, list) else [] if value is None else [value],
        package=_within(parent_package, package),
        is_placed=written["package"] is not None,
        is_choice=is_choice,
        keywords=written["keywords"],
    )


def _within(parent: Package, package: str) -> Package:
    _, is_absolute, rest = package.rpartition(GLOBAL)
    keys = tuple(key for key in rest.split(".") if key not in ("", "_here_"))
    return keys if is_absolute else parent + keys


def _merged(old: object, new: object) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old[key], value) if key in old else value for key, value in new.items()}
    return old if new == "???" or (new is ... and isinstance(old, dict)) else new
