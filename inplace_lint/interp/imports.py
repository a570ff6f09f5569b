"""Imports of project modules and of names from outside."""

from __future__ import annotations

import builtins
from pathlib import PurePath

from inplace_lint.interp import calls, scopes
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Deferred, Function, ProjectModule, Scope, Seq, Unknown, Value
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.project import Bindings, Project, is_package, submodule_of
from inplace_lint.tape.operands import ABSENT, External

_BUILTIN_NAMES = frozenset(vars(builtins)) - {"_", "__name__", "__doc__"} | {"xrange", "exit", "quit"}
IMPORTED = "__module__"  # the `__name__` of any module but the script


def builtin(name: str) -> Value:
    return External(name) if name in _BUILTIN_NAMES else ABSENT


def module_scope(m: Machine, path: str) -> Scope:
    scope = m.modules.get(path)
    if scope is None:
        pending = Bindings(m.project, path)
        scope = m.modules[path] = Scope(path, kind="module", pending=pending, variables={"__name__": IMPORTED})
    return scope


def find_module(m: Machine, scope: Scope, name: str, level: int = 0) -> Value:
    path = None if scope.is_model else m.project.resolve(scope.path, name, level)
    if path is not None:
        return ProjectModule(path)
    return Unknown(name) if level else m.host.external(m, name)


def find_by_string(m: Machine, scope: Scope, name: str, level: int = 0) -> Value:
    """A file that imports its own name means a package of that name, but a string from a config may mean the file."""
    is_own = not level and PurePath(scope.path).match(name.replace(".", "/") + ".py")
    found = find_module(m, scope, name, level)
    return ProjectModule(scope.path) if is_own and not isinstance(found, ProjectModule) else found


def module_member(m: Machine, module: ProjectModule, name: str) -> Value:
    """A name, a submodule or a star-imported name of a project module, or ABSENT."""
    scope = module_scope(m, module.path)
    value = scopes.member(m, scope, name)
    if value is not ABSENT:
        return value
    path = submodule_of(m.project, module.path, name)
    value = _submodule_or_namesake(m, scope, ProjectModule(path), name) if path else from_stars(m, scope, name)
    if (
        value is ABSENT
        and name != "__getattr__"
        and isinstance(fallback := scopes.member(m, scope, "__getattr__"), Function)
    ):
        value = calls.call_with(m, fallback, name)
    return value


def _submodule_or_namesake(m: Machine, package: Scope, submodule: ProjectModule, name: str) -> Value:
    """After `from .torch import *`, the package's `torch` is what that file calls so."""
    stars = (it for it in m.project.bindings(package.path, bindings.STAR) if isinstance(it, ir.ImportFrom))
    if not any(it.module.rpartition(".")[2] == name for it in stars):
        return submodule
    scope = module_scope(m, submodule.path)
    listed = scopes.member(m, scope, "__all__")
    value = scopes.member(m, scope, name) if not isinstance(listed, Seq) or name in listed.items else ABSENT
    return submodule if value is ABSENT else value


def from_stars(m: Machine, scope: Scope, name: str) -> Value:
    """A name that a module binds without spelling it, or ABSENT."""
    scopes.member(m, scope, bindings.ANY_GLOBAL)
    if name in scope.variables and (value := scopes.member(m, scope, name)) is not ABSENT:
        return value
    stars = () if scope.is_model else m.project.bindings(scope.path, bindings.STAR)
    if not stars or name.startswith("_") or name in _BUILTIN_NAMES:
        return ABSENT
    if not scope.start((bindings.STAR, name)):  # a cycle, or a search that has already failed
        return ABSENT
    for star in reversed(stars):
        if not isinstance(star, ir.ImportFrom):
            continue
        m.spend()
        source = find_module(m, scope, star.module, star.level)
        value = ABSENT
        if isinstance(source, ProjectModule):
            value = module_member(m, source, name) if _may_define(m.project, source.path, name) else ABSENT
        elif isinstance(source, External):
            value = _from_external_star(m, source, name)
        if value is not ABSENT:
            scope.variables[name] = value
            return value
    return ABSENT


def _from_external_star(m: Machine, source: External, name: str) -> Value:
    dotted = f"{source.name}.{name}"
    if m.host.is_modelled(dotted):
        return m.host.external(m, dotted)
    path = m.project.installed(source.name)
    value = m.host.external(m, dotted) if path and _may_define(m.project, path, name) else ABSENT
    return ABSENT if value == External(dotted) else value


def _may_define(project: Project, path: str, name: str) -> bool:
    """An installed package may star-import hundreds of files, so their text is searched before any is parsed."""
    files = project.installed_defining(path, name)
    return files is None or any(file.startswith(path.removesuffix("__init__.py")) for file in files)


def installed_member(m: Machine, name: str) -> Value:
    """What a dotted name stands for in an installed package, or ABSENT. A module is left to be named in full."""
    module, _, last = name.rpartition(".")
    path = m.project.installed(module) if module else None
    value = module_member(m, ProjectModule(path), last) if path else ABSENT
    return ABSENT if isinstance(value, ProjectModule) and value.path == m.project.installed(name) else value


def run_import(m: Machine, node: ir.Import) -> None:
    scope = m.frame.scope
    name = node.module if node.alias else node.module.partition(".")[0]
    scopes.store(m, node.alias or name, Deferred(lambda: find_module(m, scope, name)))


def run_import_from(m: Machine, node: ir.ImportFrom) -> None:
    scope = m.frame.scope

    def resolve() -> Value:
        if not node.level and m.host.prefers_model(f"{node.module}.{node.name}"):
            return m.host.external(m, f"{node.module}.{node.name}")
        source = find_module(m, scope, node.module, node.level)
        # A function may share its module's name.
        if not node.level and not isinstance(source, (ProjectModule, Unknown)):
            return m.host.external(m, f"{node.module}.{node.name}")
        value = module_member(m, source, node.name) if isinstance(source, ProjectModule) else ABSENT
        if value is ABSENT and not node.level and isinstance(source, ProjectModule) and is_package(source.path):
            return m.host.external(m, f"{node.module}.{node.name}")  # the folder only shares a library's name
        return Unknown(node.name) if value is ABSENT else value

    if node.name != bindings.STAR:
        scopes.store(m, node.alias or node.name, Deferred(resolve))
