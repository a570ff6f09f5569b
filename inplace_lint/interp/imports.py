"""Imports of project modules and of names from outside."""

from __future__ import annotations

import builtins
from collections.abc import Iterator

from inplace_lint.interp import definitions, externals, scopes
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Deferred, ProjectModule, Scope, Unknown
from inplace_lint.syntax import ir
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
    return Unknown(name) if level else externals.named(m, name)


def module_member(m: Machine, module: ProjectModule, name: str) -> Value:
    """A name, a submodule or a star-imported name of a project module, or ABSENT."""
    scope = module_scope(m, module.path)
    value = scopes.member(m, scope, name)
    if value is not ABSENT:
        return value
    is_package = module.path.endswith("__init__.py") or not module.path.endswith(".py")
    path = m.project.submodule(module.path, name) if is_package else None
    return ProjectModule(path) if path else from_stars(m, scope, name)


def from_stars(m: Machine, scope: Scope, name: str) -> Value:
    module = None if scope.is_model else m.project.module(scope.path)
    stars = scopes.statements_by_name(module).get(scopes.STAR, ()) if module else ()
    if not stars or name.startswith("_") or name in _BUILTIN_NAMES:
        return ABSENT
    if scope.started is None:
        scope.started = set()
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
        elif isinstance(source, External) and externals.is_modelled(f"{source.name}.{name}"):
            value = externals.named(m, f"{source.name}.{name}")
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
            return externals.named(m, f"{source.name}.{node.name}")
        value = module_member(m, source, node.name) if isinstance(source, ProjectModule) else ABSENT
        return Unknown(node.name) if value is ABSENT else value

    if node.name != scopes.STAR:
        scopes.store(m, node.alias or node.name, Deferred(resolve))


def run_registrations(m: Machine, key: str) -> None:
    """Run the decorators that may have put `key` in a registry, in the modules that have been imported."""
    for path in _imported_modules(m):
        module = m.project.module(path)
        for definition in module.body if module else ():
            if isinstance(definition, (ir.ClassDef, ir.Function)) and _may_register(definition, key):
                definitions.run_decorators(m, module_scope(m, path), definition)


def _may_register(definition: ir.ClassDef | ir.Function, key: str) -> bool:
    if definition.decorators and definition.name.lower() == key.lower():
        return True
    nodes = (node for decorator in definition.decorators for node in walk(decorator))
    return any(isinstance(node, ir.Const) and node.value == key for node in nodes)


def _imported_modules(m: Machine) -> Iterator[str]:
    queue = [path for path, scope in m.modules.items() if not scope.is_model]
    for count, path in enumerate(queue):
        if count == MAX_REGISTRY_MODULES:
            return
        yield path
        module = m.project.module(path)
        for statement in module.body if module else ():
            found: list[str | None] = []
            if isinstance(statement, ir.Import):
                found = [m.project.resolve(path, statement.module, 0)]
            elif isinstance(statement, ir.ImportFrom):
                source = m.project.resolve(path, statement.module, statement.level)
                is_package = source is not None and (source.endswith("__init__.py") or not source.endswith(".py"))
                found = [source, m.project.submodule(source, statement.name) if source and is_package else None]
            queue += [other for other in found if other and other not in queue]
