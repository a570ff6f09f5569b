"""Registries. Modules run lazily, so the code that fills a table is searched for when a key is missing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from inplace_lint.interp import definitions, imports, scopes
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Class, Dict, Seq
from inplace_lint.syntax import ir, listings
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk


def fill(m: Machine, table: Dict, key: str) -> None:
    """Run whatever may put a key in a table that was made at import time."""
    searched = m.externals.derive(table)
    if table.factory is not None or (key, "searched") in searched.derived:
        return
    if table.entries and not searched.derived and not _has_registrar(m, table):
        return
    searched.derive((key, "searched"))
    paths = chain(_installed_modules(m, key), _imported_modules(m))
    for path in islice(paths, m.limits.registry_modules):
        m.spend()
        for statement in m.project.bindings(path, listings.registering(key)):
            scope = imports.module_scope(m, path)
            if isinstance(statement, (ir.ClassDef, ir.Function)):
                definitions.run_decorators(m, scope, statement)
            elif scope.pending is not None:
                scopes.run_once(m, scope, statement)
        if key in table.entries:
            return
    if next(paths, None) is not None and not table.entries:
        m.leave_gap("unresolved", "too many modules to search for the one that fills this registry", [])


def fill_for_test(m: Machine, table: Dict, key: str) -> None:
    """`key in table` is often false, and a search is costly, so the table must look like a registry."""
    if not m.is_importing and (not table.entries or table in m.externals.derived) and _has_registrar(m, table):
        fill(m, table, key)


def _has_registrar(m: Machine, table: Dict) -> bool:
    module = m.project.module(table.home) if table.home.endswith(".py") else None
    return module is None or bool(registered_in(module))


@per_node
def registered_in(owner: ir.Module | ir.ClassDef) -> frozenset[str]:
    """The names of the tables that some function stores an argument in. A cache stores what it has computed."""
    found = set()
    members = (
        it for statement in owner.body for it in getattr(statement, "body", ()) if type(statement) is ir.ClassDef
    )
    for function in (it for it in (*owner.body, *members) if isinstance(it, ir.Function)):
        nodes = list(walk(function)) if function.writes or "setdefault" in function.calls else []
        params = {node.name for node in nodes if isinstance(node, ir.Param)}
        for node in nodes:
            match node:
                case (
                    ir.Assign(targets=(ir.Subscript(value=table),), value=ir.Name(id=name))
                    | ir.Call(func=ir.Attribute(value=table, attr="setdefault"), args=(_, ir.Name(id=name)))
                ) if name in params:
                    found.add(last_name(table))
    return frozenset(found)


def subclasses(m: Machine, cls: Class) -> Seq:
    found = Seq("list", [], m.path)
    paths = _imported_modules(m)
    for path in islice(paths, m.limits.registry_modules):
        m.spend()
        for node in m.project.bindings(path, listings.deriving_from(cls.name)):
            if isinstance(node, ir.ClassDef):
                value = scopes.member(m, imports.module_scope(m, path), node.name)
                if isinstance(value, Class) and cls in value.mro:
                    found.items.append(value)
    found.open = next(paths, None) is not None
    return found


def _installed_modules(m: Machine, key: str) -> Sequence[str]:
    """The files that may register a key, in the installed package whose code is running."""
    scope = m.frame.scope
    return () if scope.is_model else m.project.installed_defining(scope.path, key) or ()


def _imported_modules(m: Machine) -> Iterator[str]:
    """Of the project only."""
    loaded = (path for path, scope in m.modules.items() if not scope.is_model)
    queue = [path for path in loaded if m.project.installed_defining(path, "") is None]
    seen = set(queue)
    for path in queue:
        yield path
        imported = m.project.imported_by(path)
        queue += (other for other in imported if other not in seen)
        seen.update(imported)
