"""What a search through many files looks for in each. `Project.bindings` gives these under names that no code has."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.syntax import ir
from inplace_lint.syntax.bindings import statements_by_name
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk

IMPORTS = "<imports>"
DECORATED = "<decorated functions>"


def registering(key: str) -> str:
    """The statements that may put a key in a registry, in any case."""
    return f"<registering {key.lower()!a}>"


def deriving_from(name: str) -> str:
    return f"<deriving from {name}>"


@per_node
def statements_listed(module: ir.Module) -> dict[str, tuple[ir.Stmt, ...]]:
    """With those that bind each name."""
    found: dict[str, list[ir.Stmt]] = {}
    for statement in module.body:
        for name in set(_listings_of(statement)):
            found.setdefault(name, []).append(statement)
    return statements_by_name(module) | {name: tuple(group) for name, group in found.items()}


def _listings_of(statement: ir.Stmt) -> Iterator[str]:
    if isinstance(statement, (ir.Import, ir.ImportFrom)):
        yield IMPORTS
    elif isinstance(statement, ir.ClassDef):
        yield from map(deriving_from, map(last_name, statement.bases))
    elif isinstance(statement, ir.Function) and statement.decorators:
        yield DECORATED
    yield from map(registering, _keys_of(statement))


def _keys_of(statement: ir.Stmt) -> list[str]:
    """The names and strings under which a statement may register something."""
    match statement:
        case ir.Function(name=name, decorators=decorators) if decorators:
            return [name, *_strings(*decorators)]
        case ir.ClassDef(name=name, decorators=decorators, keywords=keywords) if decorators or statement.bases:
            values = (it.value for it in statement.body if isinstance(it, (ir.Assign, ir.Declare)))
            return [name, *_strings(*decorators, *keywords, *(it for it in values if isinstance(it, ir.Const)))]
        case ir.Assign(targets=(ir.Subscript(index=index),)):
            return _strings(index)
        case ir.Evaluate(value=ir.Call() as call):
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            names = [it.id for it in given if isinstance(it, ir.Name)]
            return [*names, *_strings(call)] if names else []
    return []


def _strings(*nodes: ir.Node) -> list[str]:
    return [it.value for node in nodes for it in walk(node) if isinstance(it, ir.Const) and isinstance(it.value, str)]
