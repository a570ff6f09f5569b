"""What a name may stand for, by the imports and definitions of a project."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.project import Project, submodule_of
from inplace_lint.syntax.reads import Remembered
from inplace_lint.syntax.walk import dotted_name

_MAX_STARRED_MODULES = 40  # each has to be parsed
_BUILTINS = frozenset(vars(builtins))


class Definition(NamedTuple):
    """A function, a class, a top level, or a statement that binds a name there."""

    path: str
    node: ir.Node


class _Module(NamedTuple):
    path: str


Target: TypeAlias = Definition | str  # a text is a dotted name from outside the project
_Found: TypeAlias = Definition | _Module | str


class Lineage(NamedTuple):
    """A class's `methods` with those of its bases, and the names of its bases from `outside`."""

    classes: tuple[Definition, ...]
    methods: dict[str, list[Definition]]
    outside: tuple[str, ...]


class Names:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._members: Remembered[tuple[str, str], list[_Found]] = Remembered()
        self._lineages: Remembered[Definition, Lineage] = Remembered()

    def resolve(self, path: str, dotted: str, imports: Iterable[ir.Import | ir.ImportFrom] = ()) -> list[Target]:
        """`imports` are those inside the function that uses the name."""
        first, *rest = dotted.split(".")
        local = [statement for statement in imports if first in bindings.names_bound(statement)]
        found = [it for statement in local for it in self._bound_by(path, statement)] or self._member(path, first)
        for name in rest:
            found = [part for owner in found for part in self._attribute(owner, name)]
        return [it for it in found if not isinstance(it, _Module)]

    def lineage(self, cls: Definition) -> Lineage:
        return self._lineages.get(self._find_lineage, cls)

    def _find_lineage(self, cls: Definition) -> Lineage:
        node = cls.node
        assert isinstance(node, ir.ClassDef)
        methods: dict[str, list[Definition]] = {}
        for method in node.body:
            if isinstance(method, ir.Function):
                methods.setdefault(method.name, []).append(Definition(cls.path, method))
        self._lineages.assume(cls, Lineage((cls,), methods, ()))  # a class may name itself as its base
        classes = [cls]
        outside: list[str] = []
        for base in self._bases(cls.path, node):
            inherited = Lineage((), {}, (base,)) if isinstance(base, str) else self.lineage(base)
            classes += inherited.classes
            outside += inherited.outside
            for name, bodies in inherited.methods.items():
                methods[name] = list(dict.fromkeys(methods[name] + bodies)) if name in methods else bodies
        return Lineage(tuple(dict.fromkeys(classes)), methods, tuple(dict.fromkeys(outside)))

    def _bases(self, path: str, node: ir.ClassDef) -> Iterator[Target]:
        for expression in node.bases:
            name = dotted_name(expression.value if isinstance(expression, ir.Subscript) else expression)
            for base in self.resolve(path, name) or [name]:
                is_class = isinstance(base, str) or (isinstance(base.node, ir.ClassDef) and base.node is not node)
                yield base if is_class else name

    def _attribute(self, owner: _Found, name: str) -> list[_Found]:
        if isinstance(owner, _Module):
            return self._of_module(owner.path, name)
        return [f"{owner}.{name}" if isinstance(owner, str) else owner]

    def _of_module(self, path: str, name: str) -> list[_Found]:
        if found := self._member(path, name):
            return found
        inner = submodule_of(self._project, path, name)
        return [_Module(inner)] if inner else []

    def _member(self, path: str, name: str) -> list[_Found]:
        return self._members.get(self._find_member, (path, name))

    def _find_member(self, key: tuple[str, str]) -> list[_Found]:
        path, name = key
        self._members.assume(key, [])  # an import cycle ends here
        statements = self._project.bindings(path, name)
        found = [it for statement in statements for it in self._bound_by(path, statement)]
        return found or self._from_stars(path, name)

    def _from_stars(self, path: str, name: str) -> list[_Found]:
        """The nearest module that binds a name. A package that gathers hundreds is not searched to its end."""
        outside: list[_Found] = []
        searched = [] if name in _BUILTINS else [path]
        for importer in searched:
            for star in reversed(self._project.bindings(importer, bindings.STAR)):
                source = self._imported(importer, star.module, star.level) if isinstance(star, ir.ImportFrom) else ""
                if isinstance(source, str):
                    if source:
                        outside.append(f"{source}.{name}")
                elif len(searched) > _MAX_STARRED_MODULES:
                    return outside
                elif isinstance(source, _Module) and source.path not in searched:
                    if self._project.bindings(source.path, name):
                        return self._member(source.path, name)
                    searched.append(source.path)
        return outside

    def _imported(self, path: str, module: str, level: int) -> _Found:
        found = self._project.resolve(path, module, level)
        return _Module(found) if found else module

    def _bound_by(self, path: str, statement: ir.Stmt) -> list[_Found]:
        if isinstance(statement, ir.Import):
            return [self._imported(path, statement.module if statement.alias else statement.module.split(".")[0], 0)]
        if isinstance(statement, ir.ImportFrom):
            found = self._attribute(self._imported(path, statement.module, statement.level), statement.name)
            return found or [f"{statement.module}.{statement.name}"]
        if isinstance(statement, ir.Try):
            return [it for inner in sum(statement.handlers, statement.body) for it in self._bound_by(path, inner)]
        return [Definition(path, statement)]
