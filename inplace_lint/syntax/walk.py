"""Visit every node of an IR tree."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import astuple

from inplace_lint.syntax import ir


def walk(node: ir.Node) -> Iterator[ir.Node]:
    """`node` and all that it holds, nested functions included: parents first, children in the order of the fields."""
    pending: list[object] = [node]
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Node):
            yield item
            pending.extend(_fields_backwards(item))
        elif type(item) is tuple:
            pending.extend(reversed(item))


def children(node: ir.Node) -> Iterator[ir.Node]:
    """What `node` holds directly, in the order of the fields."""
    pending = list(_fields_backwards(node))
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Node):
            yield item
        elif type(item) is tuple:
            pending.extend(reversed(item))


def _fields_backwards(node: ir.Node) -> tuple[object, ...]:
    if type(node) is ir.Function:
        return node.decorators, node.body, node.params  # `astuple` would read them without a note
    return astuple(node)[:0:-1]


def dotted_name(node: ir.Node) -> str:
    """`a.b` for the expression `a.b` or a call of it. A part that is no name is left empty."""
    node = node.func if type(node) is ir.Call else node
    if type(node) is ir.Attribute:
        return f"{'' if isinstance(node.value, ir.Call) else dotted_name(node.value)}.{node.attr}"
    return node.id if type(node) is ir.Name else ""


def last_name(node: ir.Node) -> str:
    return dotted_name(node).rpartition(".")[2]


def methods_of(cls: ir.ClassDef) -> list[ir.Function]:
    return [node for node in cls.body if isinstance(node, ir.Function)]
