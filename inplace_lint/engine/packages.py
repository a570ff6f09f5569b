"""The source files of the packages that are installed in an environment. They are read, and never imported."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from glob import escape, iglob

from inplace_lint.sources.paths import PACKAGE_FILE, is_within
from inplace_lint.sources.read import read_bytes
from inplace_lint.sources.source import SourceError

_IMPORTS_TORCH = re.compile(rb"^(?:import|from) torch\b", re.MULTILINE)  # an indented import is optional
_DEFINITION = re.compile(rb"""^(?:(?:def|class) (\w+)|(\w+) ?[:=]|@.*?["']([\w.-]+)["'])""", re.MULTILINE)
_EDITABLE = re.compile(rb"^MAPPING\b.*?= (\{.*\})", re.MULTILINE)
_WORD = re.compile(rb"\w+")


class Packages:
    """`folders` are searched in order. A file of the project is no package's, wherever it lies."""

    def __init__(self, folders: Iterable[str] = (), project_files: Container[str] = ()) -> None:
        self._folders = tuple(folders)
        self._project_files = project_files
        self._tops: dict[str, str | None] = {}
        self._definitions: dict[str, dict[str, list[str]]] = {}

    def locate(self, name: str) -> str | None:
        """Where Python would find a top-level name. A folder with no `__init__.py` yields to any later module."""
        found = [path for folder in self._folders if (path := _find(folder, name))]
        if not found and name in self._editable:
            return _find(*os.path.split(self._editable[name]))
        return min(found, key=os.path.isdir, default=None)

    @cached_property
    def _editable(self) -> dict[str, str]:
        """Where setuptools does not put an editable install on the path, it writes a finder that holds this table."""
        found: dict[str, str] = {}
        for folder in self._folders:
            for finder in sorted(iglob(os.path.join(escape(folder), "__editable___*_finder.py"))):
                with suppress(SourceError, SyntaxError, ValueError):
                    for table in _EDITABLE.findall(read_bytes(finder)):
                        found.update(ast.literal_eval(table.decode()))
        return found

    def find(self, module: str) -> str | None:
        """The path of a module, if its package is built on torch. No other can hold a part of a hazard."""
        name, _, rest = module.partition(".")
        if name not in self._tops:
            top = self.locate(name)
            is_wanted = top is not None and top not in self._project_files and _is_built_on_torch(top)
            self._tops[name] = top if is_wanted else None
        top = self._tops[name]
        return self.submodule(top, rest) if top and rest else top

    def name_of(self, path: str) -> str | None:
        """The package, among those that `find` gave, that a path lies in."""
        holders = (name for name, top in self._tops.items() if top and (path == top or is_within(path, _body(top))))
        return None if path in self._project_files else next(holders, None)

    def relative(self, importer: str, module: str, level: int) -> str | None:
        folder = importer
        for _ in range(level):
            folder = os.path.dirname(folder)
        found = _find(folder, module) if level else None
        return found if found and self.name_of(found) else None

    def submodule(self, package: str, name: str) -> str | None:
        return _find(_body(package), name) if name else None

    def defining(self, package: str, name: str) -> tuple[str, ...]:
        """The files of a package that may define a name or register it, in any case. None of them is parsed."""
        if package not in self._definitions:
            self._definitions[package] = _definitions_in(self.find(package) or "")
        return tuple(self._definitions[package].get(name.lower(), ()))


def _find(folder: str, module: str) -> str | None:
    """Python's order within one folder: a package, a module, then a folder with no `__init__.py`."""
    parts = module.split(".") if module else []
    if not all(part.isidentifier() for part in parts):  # a string in the checked code may be any path
        return None
    base = os.path.join(folder, *parts)
    files = [os.path.join(base, PACKAGE_FILE)]
    if parts:
        files.append(base + ".py")
    return next(filter(os.path.isfile, files), base if os.path.isdir(base) else None)


def _body(package: str) -> str:
    return package.removesuffix(os.sep + PACKAGE_FILE)


def files_of(top: str, *, whole: bool) -> Iterator[str]:
    """The `whole` of a package, or its top folder and those directly below."""
    body = _body(top)
    if os.path.isfile(body):
        yield top
    for folder, subfolders, names in os.walk(body):
        yield from (folder + os.sep + name for name in sorted(names) if name.endswith(".py"))
        descends = whole or folder == body
        subfolders[:] = sorted(name for name in subfolders if descends and name != "__pycache__")


def sources_of(top: str, *, whole: bool) -> Iterator[tuple[str, bytes]]:
    for path in files_of(top, whole=whole):
        with suppress(SourceError):
            yield path, read_bytes(path)


def _is_built_on_torch(top: str) -> bool:
    """Metadata often leaves torch out. A package that only offers an integration keeps it deeper, or optional."""
    return any(b"torch" in data and _IMPORTS_TORCH.search(data) for _, data in sources_of(top, whole=False))


def _definitions_in(top: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path, data in sources_of(top, whole=True):
        names = {b"".join(groups) for groups in _DEFINITION.findall(data)}
        if path.endswith(PACKAGE_FILE):  # it may hand on what it imports
            names.update(_WORD.findall(data))
        for name in {name.lower() for name in names}:
            found[name.decode()].append(path)
    return found
