"""Imports of project modules and of names from outside."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from inplace_lint.interp import definitions, scopes
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Deferred, ProjectModule, Scope, Unknown
from inplace_lint.sources.paths import is_package
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.operands import ABSENT, External, Value

_BUILTIN_NAMES = frozenset(vars(builtins)) - {"_", "__name__", "__doc__"} | {"xrange", "exit", "quit"}
MAX_REGISTRY_MODULES = 150


def builtin(name: str) -> Value:
    return External(name) if name in _BUILTIN_NAMES else ABSENT


def module_scope(m: Machine, path: str) -> Scope:
    scope = m.modules.get(path)
    if scope is None:
        module = m.project.module(path)
        pending = scopes.statements_by_name(module) if module else None
        scope = m.modules[path] = Scope(path, kind="module", pending=pending, variables={"__name__": "module"})
    return scope


def find_module(m: Machine, scope: Scope, name: str, level: int = 0) -> Value:
    path = None if scope.is_model else m.project.resolve(scope.path, name, level)
    if path is not None:
        return ProjectModule(path)
    return Unknown(name) if level else m.host.external(m, name)


def module_member(m: Machine, module: ProjectModule, name: str) -> Value:
    """A name, a submodule or a star-imported name of a project module, or ABSENT."""
    scope = module_scope(m, module.path)
    value = scopes.member(m, scope, name)
    if value is not ABSENT:
        return value
    path = _submodule(m.project, module.path, name)
    return ProjectModule(path) if path else from_stars(m, scope, name)


def from_stars(m: Machine, scope: Scope, name: str) -> Value:
    module = None if scope.is_model else m.project.module(scope.path)
    stars = scopes.statements_by_name(module).get(scopes.STAR, ()) if module else ()
    if not stars or name.startswith("_") or name in _BUILTIN_NAMES:
        return ABSENT
    if (scopes.STAR, name) in scope.started:  # a cycle, or a search that has already failed
        return ABSENT
    scope.started.add((scopes.STAR, name))
    for star in reversed(stars):
        if not isinstance(star, ir.ImportFrom):
            continue
        m.spend()
        source, value = find_module(m, scope, star.module, star.level), ABSENT
        if isinstance(source, ProjectModule):
            value = module_member(m, source, name)
        elif isinstance(source, External) and m.host.is_modelled(f"{source.name}.{name}"):
            value = m.host.external(m, f"{source.name}.{name}")
        if value is not ABSENT:
            scope.variables[name] = value
            return value
    return ABSENT


def run_import(m: Machine, node: ir.Import) -> None:
    scope = m.frame.scope
    name = node.module if node.alias else node.module.partition(".")[0]
    scopes.store(m, node.alias or name, Deferred(lambda: find_module(m, scope, name)))


def run_import_from(m: Machine, node: ir.ImportFrom) -> None:
    scope = m.frame.scope

    def resolve() -> Value:
        source = find_module(m, scope, node.module, node.level)
        if isinstance(source, External):
            return m.host.external(m, f"{source.name}.{node.name}")
        value = module_member(m, source, node.name) if isinstance(source, ProjectModule) else ABSENT
        return Unknown(node.name) if value is ABSENT else value

    if node.name != scopes.STAR:
        scopes.store(m, node.alias or node.name, Deferred(resolve))


def run_registrations(m: Machine, key: str) -> bool:
    """Run the decorators that may have put `key` in a registry. Tells whether all imported modules were searched."""
    paths = _imported_modules(m)
    for path in islice(paths, MAX_REGISTRY_MODULES):
        m.spend()
        module = m.project.module(path)
        for definition in _registrations(module).get(key.lower(), ()) if module else ():
            definitions.run_decorators(m, module_scope(m, path), definition)
    return next(paths, None) is None


@lru_cache(maxsize=4096)
def _registrations(module: ir.Module) -> dict[str, list[ir.ClassDef | ir.Function]]:
    """The decorated definitions, by their names and by each string in their decorators."""
    found: dict[str, list[ir.ClassDef | ir.Function]] = {}
    for definition in module.body:
        if isinstance(definition, (ir.ClassDef, ir.Function)) and definition.decorators:
            nodes = (node for decorator in definition.decorators for node in walk(decorator))
            texts = (node.value for node in nodes if isinstance(node, ir.Const) and isinstance(node.value, str))
            for key in {text.lower() for text in (definition.name, *texts)}:
                found.setdefault(key, []).append(definition)
    return found


def _imported_modules(m: Machine) -> Iterator[str]:
    queue = [path for path, scope in m.modules.items() if not scope.is_model]
    seen = set(queue)
    for path in queue:
        yield path
        module = m.project.module(path)
        for statement in module.body if module else ():
            for other in _imported_by(m.project, path, statement):
                if other and other not in seen:
                    seen.add(other)
                    queue.append(other)


def _imported_by(project: Project, path: str, statement: ir.Stmt) -> list[str | None]:
    if isinstance(statement, ir.Import):
        return [project.resolve(path, statement.module, 0)]
    if isinstance(statement, ir.ImportFrom) and (source := project.resolve(path, statement.module, statement.level)):
        return [source, _submodule(project, source, statement.name)]
    return []


def _submodule(project: Project, path: str, name: str) -> str | None:
    return project.submodule(path, name) if is_package(path) else None
