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
            pending.extend(astuple(item)[:0:-1])
        elif type(item) is tuple:
            pending.extend(reversed(item))


def children(node: ir.Node) -> Iterator[ir.Node]:
    """What `node` holds directly, in the order of the fields."""
    pending = list(astuple(node)[:0:-1])
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Node):
            yield item
        elif type(item) is tuple:
            pending.extend(reversed(item))
