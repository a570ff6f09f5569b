"""Answers about IR nodes. Each keeps its node in memory, so all are dropped when a worker drops its IR."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from inplace_lint.syntax.reads import Remembered

N = TypeVar("N")
V = TypeVar("V")

_tables: list[Remembered[Any, Any]] = []


def per_node(function: Callable[[N], V]) -> Callable[[N], V]:
    table: Remembered[N, V] = Remembered()
    _tables.append(table)
    return partial(table.get, function)


def forget_all() -> None:
    for table in _tables:
        table.clear()
