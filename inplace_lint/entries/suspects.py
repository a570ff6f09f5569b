"""Tell from the syntax alone whether a model can hold a hazard. Most only connect layers, and need not be run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from inplace_lint.entries.outlines import acts, acts_on_others, last_name, outline
from inplace_lint.interp.scopes import STAR, statements_by_name
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project

MAX_HOPS = 3  # between files
_Definition = tuple[str, ir.ClassDef | ir.Function]

_ENTRANCES = ("forward", "__call__", "__init__")
_BUILDER = re.compile("make|build|create|get|construct|layer|block")


class Suspects:
    """Follows names from a class to the classes and functions that it may use."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._found: dict[tuple[str, str], _Definition | str | None] = {}
        self._verdicts: dict[tuple[ir.ClassDef | ir.Function, int], bool] = {}

    def may_act(self, path: str, cls: ir.ClassDef) -> bool:
        return self._may_act(path, cls, MAX_HOPS)

    def acts_itself(self, path: str, cls: ir.ClassDef) -> bool:
        return any(acts(method) for file, method in self._methods(path, cls) if file == path)

    def _may_act(self, path: str, definition: ir.ClassDef | ir.Function, hops: int) -> bool:
        key = (definition, hops)
        if key not in self._verdicts:
            self._verdicts[key] = False  # ends a cycle
            parts = [(path, definition)] if isinstance(definition, ir.Function) else self._methods(path, definition)
            self._verdicts[key] = any(acts_on_others(function) for _, function in parts) or any(
                self._may_act(other, used, left)
                for file, function in parts
                for other, used in self._used_by(file, function)
                if (left := hops - (other != path)) >= 0
            )
        return self._verdicts[key]

    def _methods(self, path: str, cls: ir.ClassDef) -> list[tuple[str, ir.Function]]:
        """The methods that building and calling an instance can reach."""
        lineage = [(path, cls)]
        for file, ancestor in lineage:
            for base in ancestor.bases:
                found = self._resolve(file, *_dotted(base))
                if found and isinstance(found[1], ir.ClassDef) and all(found[1] is not seen for _, seen in lineage):
                    lineage.append((found[0], found[1]))
        methods = [
            (file, node) for file, ancestor in lineage for node in ancestor.body if isinstance(node, ir.Function)
        ]
        reached: list[tuple[str, ir.Function]] = []
        names = list(_ENTRANCES)
        for name in names:
            for file, method in methods:
                # A base class in another file sets up a framework, and its own entry points cover that.
                if method.name == name and (name != "__init__" or file == path or _is_layer(lineage, file)):
                    reached.append((file, method))
                    used = (attr for owner, attr in outline(method).references if owner == "self")
                    used = (attr for attr in used if name != "__init__" or _BUILDER.search(attr))
                    names += sorted(set(used).difference(names))
        return reached

    def _used_by(self, path: str, function: ir.Function) -> Iterator[_Definition]:
        for name, attribute in sorted(outline(function).references):
            if found := self._resolve(path, name, attribute):
                yield found

    def _resolve(self, path: str, name: str, attribute: str) -> _Definition | None:
        found = self._member(path, name)
        if isinstance(found, str):
            found = self._member(found, attribute) if attribute else None
        return found if isinstance(found, tuple) else None

    def _member(self, path: str, name: str) -> _Definition | str | None:
        """A definition, or the path of a module."""
        if (path, name) not in self._found:
            self._found[path, name] = None  # ends a cycle
            self._found[path, name] = self._search(path, name)
        return self._found[path, name]

    def _search(self, path: str, name: str) -> _Definition | str | None:
        project = self._project
        module = project.module(path)
        bound = statements_by_name(module) if module else {}
        for statement in bound.get(name) or bound.get(STAR, ()):
            found: _Definition | str | None = None
            if isinstance(statement, (ir.ClassDef, ir.Function)):
                found = path, statement
            elif isinstance(statement, ir.Import):
                found = project.resolve(path, statement.module, 0)
            elif isinstance(statement, ir.ImportFrom) and (
                source := project.resolve(path, statement.module, statement.level)
            ):
                wanted = name if statement.name == STAR else statement.name
                is_package = source.endswith("__init__.py") or not source.endswith(".py")
                found = self._member(source, wanted) or (project.submodule(source, wanted) if is_package else None)
            elif isinstance(statement, (ir.Assign, ir.Declare)) and statement.value is not None:
                found = path, _as_function(statement)
            if found:
                return found
        return None


@lru_cache(maxsize=4096)
def _as_function(statement: ir.Assign | ir.Declare) -> ir.Function:
    """A global, such as a table of activations, leads to whatever its value names."""
    nothing: frozenset[str] = frozenset()
    return ir.Function(statement.at, "<global>", (), (statement,), (), nothing, nothing, False, nothing, False)


def _is_layer(lineage: list[tuple[str, ir.ClassDef]], file: str) -> bool:
    """Whether a base class is a layer itself, and so builds some of what its subclass runs."""
    classes = (cls for path, cls in lineage if path == file)
    return any(
        any(isinstance(node, ir.Function) and node.name == "forward" for node in cls.body)
        or any(last_name(base) == "Sequential" for base in cls.bases)
        for cls in classes
    )


def _dotted(node: ir.Expr) -> tuple[str, str]:
    if isinstance(node, ir.Attribute) and isinstance(node.value, ir.Name):
        return node.value.id, node.attr
    return last_name(node), ""
