"""What the interpreter needs to know about the files around the one that it is checking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from inplace_lint.syntax import ir
from inplace_lint.syntax.bindings import statements_by_name


class Configuration(NamedTuple):
    """How the config file at `path` builds `classes[0]` from the other `classes`, which `modules` may define."""

    path: str
    classes: tuple[str, ...]
    arguments: dict[object, object]
    modules: tuple[str, ...]


class Project(Protocol):
    """Every answer is a pure function of the files, so a cache can replay the questions to test its entry."""

    def module(self, path: str) -> ir.Module | None:
        """The IR of a file, or None if it cannot be parsed or is a folder. The asker depends on its outline."""

    def bindings(self, path: str, name: str) -> tuple[ir.Stmt, ...]:
        """The statements of a file's top level that bind or configure a name, or are in one of the `listings`."""

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        """The path that an import in `importer` names, or None if it is not part of the project.

        That is a `.py` file, a package's `__init__.py`, or the folder of a package that has none. `level`
        counts leading dots, and `module` may then be empty.
        """

    def submodule(self, package: str, name: str) -> str | None:
        """The path of `name` inside a package that `resolve` gave, or None."""

    def imported_by(self, path: str) -> list[str]:
        """The paths that the imports of a file's top level name, each once."""

    def installed(self, module: str) -> str | None:
        """The path of a module of an installed package whose source is to be read, or None."""

    def is_installed(self, module: str) -> bool:
        """Whether a module's package is one whose source can be read."""

    def installed_defining(self, path: str, name: str) -> tuple[str, ...] | None:
        """The files of the installed package around `path` that may define a name. None if it is the project's."""

    def configurations(self, names: tuple[str, ...]) -> list[Configuration]:
        """How config files build any of some classes."""


def is_package(path: str) -> bool:
    return path.endswith("__init__.py") or not path.endswith(".py")  # it may be a plain folder


def submodule_of(project: Project, path: str, name: str) -> str | None:
    return project.submodule(path, name) if is_package(path) else None


class Bindings(Mapping[str, tuple[ir.Stmt, ...]]):
    """The statements of a file by name. Each name is a question of its own, so an edit to another changes nothing."""

    def __init__(self, project: Project, path: str) -> None:
        self._project = project
        self._path = path
        self._asked: dict[object, tuple[ir.Stmt, ...]] = {}

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._asked:
            self._asked[name] = self._project.bindings(self._path, name)
        return self._asked[name] or default

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None

    def __getitem__(self, name: str) -> tuple[ir.Stmt, ...]:
        if name not in self:
            raise KeyError(name)
        return self._asked[name]

    def __iter__(self) -> Iterator[str]:
        module = self._project.module(self._path)
        return iter(statements_by_name(module) if module else ())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True  # without reading the whole file
