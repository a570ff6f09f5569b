"""Short, readable source for an IR node, to quote in messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from inplace_lint.syntax import ir

_ELLIPSIS = "..."
_LOOSE, _TERNARY, _OR, _AND, _NOT, _COMPARISON = range(6)
_BINARY = {"|": 6, "^": 7, "&": 8, "<<": 9, ">>": 9, "+": 10, "-": 10, "*": 11, "@": 11, "/": 11, "//": 11, "%": 11}
_UNARY = 12
_POWER = 13
_ATOM = 14
_BRACKETS = {"tuple": "()", "generator": "()", "list": "[]", "set": "{}", "dict": "{}"}

# Text, or a node with the precedence below which it needs parentheses.
_Piece: TypeAlias = str | tuple[ir.Node, int]


def unparse(node: ir.Node, limit: int = 40) -> str:
    """The source of `node` in at most `limit` characters. A compound statement gives its header."""
    text = ""
    pending: list[_Piece] = [(node, _LOOSE)]
    while pending and len(text) <= limit:
        piece = pending.pop()
        if isinstance(piece, str):
            text += piece
            continue
        precedence, pieces = _spell(piece[0])
        pending.extend(reversed(["(", *pieces, ")"] if precedence < piece[1] else pieces))
    if len(text) <= limit:
        return text
    return text[: max(limit - len(_ELLIPSIS), 0)].rstrip(" .") + _ELLIPSIS


def needs_parentheses(node: ir.Node, parent: ir.Node, place: ir.Node) -> bool:
    """Whether the source of `node`, less its own parentheses, needs some to stand where `parent` has `place`."""
    match node:
        case ir.Walrus() | ir.Yield() | ir.Collection(kind="tuple") | ir.Comprehension(kind="generator"):
            return True
        case ir.Const(value=int()) if isinstance(parent, ir.Attribute):
            return True
    wanted = (piece[1] for piece in _spell(parent)[1] if not isinstance(piece, str) and piece[0] is place)
    return _spell(node)[0] < next(wanted, _LOOSE)


def _listed(nodes: Iterable[ir.Node], separator: str = ", ") -> list[_Piece]:
    return [piece for node in nodes for piece in (separator, (node, _LOOSE))][1:]


def _optional(prefix: str, node: ir.Node | None) -> list[_Piece]:
    return [] if node is None else [prefix, (node, _LOOSE)]


def _items(items: Sequence[ir.Node]) -> list[_Piece]:
    """A tuple without its parentheses."""
    return [*_listed(items), "," if len(items) == 1 else ""]


def _bare(node: ir.Node) -> list[_Piece]:
    if isinstance(node, ir.Collection) and node.kind == "tuple" and node.items:
        return _items(node.items)
    return [(node, _LOOSE)]


def _spell(node: ir.Node) -> tuple[int, list[_Piece]]:
    match node:
        case ir.Name():
            return _ATOM, ["subject" if node.id.startswith("<match") else node.id]
        case ir.Const():
            text = repr(node.value)
            return _UNARY if text.startswith("-") else _ATOM, [text]
        case ir.Attribute():
            return _ATOM, [(node.value, _ATOM), ".", node.attr]
        case ir.Subscript():
            return _ATOM, [(node.value, _ATOM), "[", *_bare(node.index), "]"]
        case ir.Slice():
            return _ATOM, [*_optional("", node.lower), ":", *_optional("", node.upper), *_optional(":", node.step)]
        case ir.Starred():
            return _ATOM, ["*", (node.value, _ATOM)]
        case ir.Keyword():
            return _ATOM, ["**" if node.name is None else f"{node.name}=", (node.value, _LOOSE)]
        case ir.Call(args=(ir.Comprehension(kind="generator") as only,), keywords=()):
            return _ATOM, [(node.func, _ATOM), (only, _LOOSE)]
        case ir.Call():
            return _ATOM, [(node.func, _ATOM), "(", *_listed((*node.args, *node.keywords)), ")"]
        case ir.BinOp(op="**"):
            return _POWER, [(node.left, _ATOM), " ** ", (node.right, _UNARY)]
        case ir.BinOp():
            level = _BINARY[node.op]
            return level, [(node.left, level), f" {node.op} ", (node.right, level + 1)]
        case ir.UnaryOp(op="not"):
            return _NOT, ["not ", (node.operand, _NOT)]
        case ir.UnaryOp():
            return _UNARY, [node.op, (node.operand, _UNARY)]
        case ir.BoolOp():
            level = _OR if node.op == "or" else _AND
            return level, [(node.left, level), f" {node.op} ", (node.right, level + 1)]
        case ir.Compare():
            pieces: list[_Piece] = [(node.left, _COMPARISON + 1)]
            for op, comparator in zip(node.ops, node.comparators, strict=True):
                pieces += [f" {op} ", (comparator, _COMPARISON + 1)]
            return _COMPARISON, pieces
        case ir.IfExp():
            return _TERNARY, [(node.body, _OR), " if ", (node.test, _OR), " else ", (node.orelse, _LOOSE)]
        case ir.Collection():
            left, right = _BRACKETS[node.kind][0], _BRACKETS[node.kind][1]
            return _ATOM, [left, *(_items if node.kind == "tuple" else _listed)(node.items), right]
        case ir.DictDisplay():
            pieces = []
            for key, value in zip(node.keys, node.values, strict=True):
                pieces += [", ", *_optional("", key), "**" if key is None else ": ", (value, _LOOSE)]
            return _ATOM, ["{", *pieces[1:], "}"]
        case ir.Clause():
            pieces = ["for ", *_bare(node.target), " in ", (node.iterable, _OR)]
            for test in node.tests:
                pieces += [" if ", (test, _OR)]
            return _ATOM, pieces
        case ir.Comprehension():
            left, right = _BRACKETS[node.kind][0], _BRACKETS[node.kind][1]
            pieces = [] if node.key is None else [(node.key, _LOOSE), ": "]
            return _ATOM, [left, *pieces, *_listed((node.element, *node.clauses), " "), right]
        case ir.FString():
            pieces = []
            for part in node.parts:
                if isinstance(part, ir.Const) and isinstance(part.value, str):
                    pieces.append(repr(part.value)[1:-1].replace("{", "{{").replace("}", "}}"))
                elif not isinstance(part, ir.Opaque):
                    pieces += ["{", (part, _TERNARY), "}"]
            return _ATOM, ['f"', *pieces, '"']
        case ir.Walrus():
            return _ATOM, [f"({node.target} := ", (node.value, _LOOSE), ")"]
        case ir.Yield():
            return _LOOSE, ["yield from" if node.delegates else "yield", *_optional(" ", node.value)]
        case ir.Param():
            return _ATOM, [
                {"star": "*", "double_star": "**"}.get(node.kind, ""),
                node.name,
                *_optional("=", node.default),
            ]
        case ir.Function(name="<lambda>", body=(ir.Return(value=result),)):
            return _LOOSE, ["lambda " if node.params else "lambda", *_listed(node.params), *_optional(": ", result)]
    return _ATOM, _spell_statement(node)


def _spell_statement(node: ir.Node) -> list[_Piece]:
    match node:
        case ir.Function():
            return [f"def {node.name}(", *_listed(node.params), ")"]
        case ir.ClassDef():
            return [f"class {node.name}"]
        case ir.Evaluate():
            return [(node.value, _LOOSE)]
        case ir.Assign():
            return [*(piece for target in node.targets for piece in (*_bare(target), " = ")), *_bare(node.value)]
        case ir.Declare():
            return [(node.target, _LOOSE), f": {node.annotation}", *_optional(" = ", node.value)]
        case ir.AugAssign():
            return [(node.target, _LOOSE), f" {node.op}= ", *_bare(node.value)]
        case ir.Delete():
            return ["del ", *_listed(node.targets)]
        case ir.Return():
            return ["return"] if node.value is None else ["return ", *_bare(node.value)]
        case ir.Raise() | ir.Break() | ir.Continue() | ir.Try():
            return [type(node).__name__.lower()]
        case ir.Assert() | ir.If() | ir.While():
            return [f"{type(node).__name__.lower()} ", (node.test, _LOOSE)]
        case ir.For():
            return ["for ", *_bare(node.target), " in ", *_bare(node.iterable)]
        case ir.With():
            return ["with ", (node.manager, _LOOSE), *_optional(" as ", node.target)]
        case ir.Import():
            return [f"import {node.module}", f" as {node.alias}" if node.alias else ""]
        case ir.ImportFrom():
            return [
                f"from {'.' * node.level}{node.module} import {node.name}",
                f" as {node.alias}" if node.alias else "",
            ]
        case ir.Outer():
            return ["global " if node.is_global else "nonlocal ", ", ".join(node.names)]
    return [_ELLIPSIS]
