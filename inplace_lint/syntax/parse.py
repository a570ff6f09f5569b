"""Parse text with libcst."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import libcst as cst

from inplace_lint.sources.source import SourceError
from inplace_lint.syntax import ir
from inplace_lint.syntax.lower import lower
from inplace_lint.syntax.positions import find_spans
from inplace_lint.syntax.span import Span


@dataclass(frozen=True, slots=True)
class Parsed:
    """A file's IR beside its lossless tree. `origins[at]` is the libcst node behind the IR node `at`."""

    module: ir.Module
    tree: cst.Module
    origins: Sequence[cst.CSTNode]

    def spans(self, ordinals: Iterable[int]) -> dict[int, Span]:
        wanted = list(ordinals)
        return dict(zip(wanted, self.spans_of(self.origins[at] for at in wanted), strict=True))

    def spans_of(self, nodes: Iterable[cst.CSTNode]) -> list[Span]:
        """The spans of any nodes of `tree`. Each call costs a pass over the tree."""
        return find_spans(self.tree, nodes)


def parse(text: str) -> Parsed:
    """Raises SourceError for text that is not Python 3."""
    try:
        tree = cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise SourceError("invalid syntax", error.raw_line) from None
    module, origins = lower(tree)
    return Parsed(module, tree, origins)
