"""Small questions about expressions and assignments, answered from the syntax alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from inplace_lint.logs.code import Code, Function, Scope

_LONGEST_QUOTE = 48
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}


def called_name(node: ast.AST | None) -> str:
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return ""


def operator_name(node: ast.AST) -> str:
    return _OPERATORS.get(type(node.op), "") if isinstance(node, ast.BinOp | ast.AugAssign) else ""


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def is_backward(node: ast.AST) -> bool:
    return called_name(node).endswith("backward") and called_name(node) != "save_for_backward"


def without_items(node: ast.expr) -> ast.expr:
    return without_items(node.value) if isinstance(node, ast.Subscript) else node


def names_in(node: ast.AST) -> set[str]:
    """Variables and the attributes of `self`."""
    found = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    attributes = (ast.unparse(part) for part in ast.walk(node) if isinstance(part, ast.Attribute))
    return (found | {name for name in attributes if name.rpartition(".")[0] == "self"}) - {"self", "torch"}


def quoted(node: ast.AST, fallback: str = "this") -> str:
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else fallback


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


def without_gradients(code: Code, node: ast.AST) -> ast.expr | None:
    """The `with` item or the decorator that turns gradients off around `node`."""
    for each in code.around(node):
        items = [item.context_expr for item in each.items] if isinstance(each, ast.With) else []
        for mode in (*items, *getattr(each, "decorator_list", ())):
            if any(word in ast.unparse(mode) for word in ("no_grad", "inference_mode", "set_grad_enabled(False")):
                return mode
    return None
