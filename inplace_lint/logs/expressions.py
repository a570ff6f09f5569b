"""Small questions about expressions and assignments, answered from the syntax alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from inplace_lint.logs.code import Code, Function, Scope

_LONGEST_QUOTE = 48


def called_name(node: ast.AST | None) -> str:
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return ""


def without_items(node: ast.expr) -> ast.expr:
    return without_items(node.value) if isinstance(node, ast.Subscript) else node


def names_in(node: ast.AST) -> set[str]:
    """Variables and the attributes of `self`."""
    found = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    attributes = (ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Attribute))
    return (found | {name for name in attributes if name.rpartition(".")[0] == "self"}) - {"self", "torch"}


def quoted(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else "this code"


def own_nodes(scope: Scope) -> Iterator[ast.AST]:
    """Those that run when the function or the module does."""
    pending: list[ast.AST] = list(scope.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def assignments(scope: Scope, name: str, before: int) -> list[ast.Assign | ast.AugAssign | ast.AnnAssign]:
    """Those that end above the line `before`, latest first."""
    found = []
    for node in own_nodes(scope):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and (node.end_lineno or 0) < before:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(ast.unparse(part) == name for each in targets for part in getattr(each, "elts", [each])):
                found.append(node)
    return sorted(found, key=lambda node: -node.lineno)


def loop_around(code: Code, node: ast.AST) -> ast.For | ast.While | None:
    for each in code.around(node):
        if isinstance(each, ast.For | ast.While):
            return each
        if isinstance(each, Function):
            break
    return None
