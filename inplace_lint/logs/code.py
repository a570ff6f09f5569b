"""The project's code as text and as Python's own syntax tree, which is enough to compare it with a log."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

from inplace_lint.findings import Location
from inplace_lint.logs.text import letters
from inplace_lint.sources.source import Source
from inplace_lint.syntax.quick import surely_parses

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Scope: TypeAlias = Function | ast.Module


class Code:
    """Lines count in `Source.text`. A file or a cell that this Python cannot parse is left out of the tree."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = source.path
        self.lines = source.text.split("\n")

    @cached_property
    def letters(self) -> list[str]:
        return [letters(line) for line in self.lines]

    @cached_property
    def tree(self) -> ast.Module:
        body: list[ast.stmt] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for first_line, text in self.source.parts():
                if surely_parses(text):
                    body += ast.parse("\n" * (first_line - 1) + text).body
        return ast.Module(body, [])

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def _statements(self) -> dict[int, ast.stmt]:
        statements = (node for node in ast.walk(self.tree) if isinstance(node, ast.stmt))  # outer ones come first
        return {line: each for each in statements for line in range(each.lineno, (each.end_lineno or 0) + 1)}

    def statement_at(self, line: int) -> ast.stmt | None:
        return self._statements.get(line)

    def statement_lines(self, line: int) -> range:
        """Of a statement with a block, only those of its head."""
        statement = self.statement_at(line)
        if statement is None:
            return range(line, line + 1)
        body = getattr(statement, "body", None)
        last = max(body[0].lineno - 1, statement.lineno) if body else statement.end_lineno or line
        return range(statement.lineno, last + 1) if line <= last else range(line, line + 1)

    def statement_text(self, line: int) -> str:
        lines = self.statement_lines(line)
        return " ".join(self.lines[lines.start - 1 : lines.stop - 1])

    def around(self, node: ast.AST | None) -> Iterator[ast.AST]:
        """Innermost first."""
        while node is not None and (node := self._parents.get(node)) is not None:
            yield node

    def scope_of(self, node: ast.AST | None) -> Scope:
        return next((each for each in self.around(node) if isinstance(each, Function)), self.tree)

    def scope_at(self, line: int) -> Scope:
        return self.scope_of(self.statement_at(line))

    def definitions_around(self, node: ast.AST | None) -> list[Function | ast.ClassDef]:
        return [each for each in self.around(node) if isinstance(each, Function | ast.ClassDef)]

    def line_of(self, at: Location) -> int:
        return self.source.text_line(at.cell, at.line)

    def node_at(self, at: Location) -> ast.expr | ast.stmt | None:
        statement = self.statement_at(self.line_of(at))
        parts = (each for each in ast.walk(statement or self.tree) if isinstance(each, ast.expr | ast.stmt))
        found = [each for each in parts if each.lineno == self.line_of(at) and self.location(each) == at]
        return found[-1] if found else None

    def location(self, node: ast.expr | ast.stmt) -> Location:
        last = node.end_lineno or node.lineno
        cell, line = self.source.cell_and_line(node.lineno)
        start, end = self._column(node.lineno, node.col_offset), self._column(last, node.end_col_offset or 0)
        return Location(self.path, line, start, line + last - node.lineno, end, cell)

    def _column(self, line: int, byte: int) -> int:
        return len(self.lines[line - 1].encode()[:byte].decode(errors="ignore")) + 1
