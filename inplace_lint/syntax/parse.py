"""Parse text with libcst."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import libcst as cst
from msgspec import Struct

from inplace_lint.sources.source import SourceError
from inplace_lint.syntax import ir, nesting
from inplace_lint.syntax.lower import lower
from inplace_lint.syntax.lower_expressions import TooDeepError
from inplace_lint.syntax.ordinals import Origins
from inplace_lint.syntax.positions import find_spans
from inplace_lint.syntax.repairs import repaired
from inplace_lint.syntax.span import Span
from inplace_lint.syntax.stack import on_deep_stack
from inplace_lint.syntax.syntax_errors import describe

_MAX_REPAIRS = 20  # each costs a parse
_VALIDATE = cst.CSTNode.__post_init__


class Parsed(Struct, frozen=True):
    """A file's IR beside its libcst tree. `origins[at]` is the libcst node behind the IR node `at`.

    Spans are exact in `text`. The tree's own code may differ from it where the text had to be repaired.
    """

    text: str
    module: ir.Module
    tree: cst.Module
    origins: Origins

    def spans(self, ordinals: Iterable[int]) -> dict[int, Span]:
        wanted = list(ordinals)
        return dict(zip(wanted, self.spans_of(self.origins[at] for at in wanted), strict=True))

    def spans_of(self, nodes: Iterable[cst.CSTNode]) -> list[Span]:
        """The spans of any nodes of `tree`. Each call costs a pass over the tree."""
        return on_deep_stack(lambda: find_spans(self.text, self.tree, nodes))


def parse(text: str) -> Parsed:
    """Raises `SourceError` for text that is not Python 3, or is nested too deeply."""
    return on_deep_stack(lambda: _parse(text))


def _parse(text: str) -> Parsed:
    if (line := nesting.line_deeper_than(nesting.PARSEABLE_ESTIMATE, text)) is not None:
        raise nesting.too_deep(line)
    tree = _parse_with_repairs(text)
    try:
        module, origins = lower(tree)
    except (TooDeepError, RecursionError):
        raise nesting.too_deep(nesting.line_deeper_than(nesting.MAX_DEPTH - 1, text) or 1) from None
    return Parsed(text, module, tree, origins)


def _parse_with_repairs(text: str) -> cst.Module:
    for _ in range(_MAX_REPAIRS):
        try:
            return _parse_tree(text)
        except SourceError as error:
            if (mended := repaired(text, error)) == text:
                raise
            text = mended
    return _parse_tree(text)


def _parse_tree(text: str) -> cst.Module:
    try:
        with _without_validation():
            return cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise describe(text, error.message, error.raw_line) from None
    except RecursionError:
        raise nesting.too_deep() from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, which has no importable class
            raise
        raise SourceError("libcst's parser fails on this file") from None


@contextmanager
def _without_validation() -> Iterator[None]:
    """Skip libcst's checks on each new node. They are meant for trees built by hand, and take a sixth of a parse."""
    cst.CSTNode.__post_init__ = lambda self: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        cst.CSTNode.__post_init__ = _VALIDATE  # type: ignore[method-assign]
