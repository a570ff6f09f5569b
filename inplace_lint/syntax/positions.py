"""Work out where libcst nodes lie, from one pass of its code generator.

libcst's own position provider keeps a line and a column for every token of every node. This keeps two indices
for each node that is asked about.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate

import libcst as cst
from libcst._nodes.internal import CodegenState

from inplace_lint.syntax.span import Span

_UNRECORDED = nullcontext()


class _Extent:
    """A node's range in the generated tokens. As a context manager it narrows that to the node's own syntax."""

    __slots__ = ("end", "narrowed", "outer_start", "start", "tokens")

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.outer_start = self.start = self.end = 0
        self.narrowed = False

    def __enter__(self) -> None:
        self.start = len(self.tokens)

    def __exit__(self, *_: object) -> None:
        self.end = len(self.tokens)
        self.narrowed = True


class _Recorder(CodegenState):
    def __init__(self, tree: cst.Module, nodes: Iterable[cst.CSTNode]) -> None:
        super().__init__(default_indent=tree.default_indent, default_newline=tree.default_newline)
        self.extents = {id(node): _Extent(self.tokens) for node in nodes}

    def before_codegen(self, node: cst.CSTNode) -> None:
        if extent := self.extents.get(id(node)):
            extent.outer_start = extent.start = len(self.tokens)

    def after_codegen(self, node: cst.CSTNode) -> None:
        if (extent := self.extents.get(id(node))) and not extent.narrowed:
            extent.end = len(self.tokens)

    def record_syntactic_position(self, node: cst.CSTNode, **_: object) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.extents.get(id(node), _UNRECORDED)


def _header_end(node: cst.CSTNode) -> cst.CSTNode | None:
    """For a compound statement, the node that starts right after its colon."""
    if isinstance(node, cst.Match):
        return node.whitespace_after_colon
    return node.body if isinstance(node, (cst.BaseCompoundStatement, cst.MatchCase)) else None


def find_spans(text: str, tree: cst.Module, nodes: Iterable[cst.CSTNode]) -> list[Span]:
    """A compound statement's span is its header without the colon. An expression's leaves out its own parentheses."""
    wanted = [(node, _header_end(node)) for node in nodes]
    recorder = _Recorder(tree, (node for pair in wanted for node in pair if node is not None))
    tree._codegen(recorder)
    code = "".join(recorder.tokens) + "\n"
    offsets = [0, *accumulate(map(len, recorder.tokens))]
    lines = text.split("\n")
    breaks = [match.start() for match in re.finditer("\n", code)]

    def place(offset: int) -> tuple[int, int]:
        """The line and column in `text` of a visible character of `code`."""
        line = min(bisect_left(breaks, offset), len(lines) - 1)
        start = code.rfind("\n", 0, offset) + 1
        end = code.find("\n", offset)
        before = code[start : offset + 1]
        if lines[line].startswith(before) or len(lines[line]) == end - start:  # a repair keeps a line's length
            return line + 1, len(before)
        # libcst drops some blanks, such as a leading form feed, so count the other characters.
        columns = [column for column, char in enumerate(lines[line], 1) if not char.isspace()]
        return line + 1, max(columns[: len("".join(before.split()))], default=1)

    spans = []
    for node, body in wanted:
        extent = recorder.extents[id(node)]
        last = extent.end if body is None else recorder.extents[id(body)].outer_start - 1
        start, end = (offsets[min(index, len(offsets) - 1)] for index in (extent.start, last))
        own = code[start:end]
        if node is tree or not own.strip():
            spans.append(Span(1, 1, 1, 1))
            continue
        first_character, last_character = end - len(own.lstrip()), start + len(own.rstrip()) - 1
        end_line, end_column = place(last_character)
        spans.append(Span(*place(first_character), end_line, end_column + 1))
    return spans
