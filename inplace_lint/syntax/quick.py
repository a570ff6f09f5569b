"""What the running Python's own parser can tell about a file, at a tenth of the cost of libcst."""

from __future__ import annotations

import re
import symtable

from inplace_lint.sources.symbols import symbol_table
from inplace_lint.syntax.nesting import MAX_DEPTH, line_deeper_than
from inplace_lint.syntax.stack import on_deep_stack

_BLOCK_DEPTH = 200  # the estimate leaves out indentation, of which Python allows 100 levels


def surely_parses(text: str) -> bool:
    """False only means that libcst must decide, since it knows newer syntax."""
    return _symbols(text) is not None


def defined_names(text: str) -> frozenset[str]:
    """At least the global names that the file binds other than by importing them."""
    table = _symbols(text)
    if table is None:
        return frozenset(re.findall(r"\w+", text))
    return frozenset(item.get_name() for item in table.get_symbols() if item.is_assigned() or item.is_declared_global())


def _symbols(text: str) -> symtable.SymbolTable | None:
    if line_deeper_than(MAX_DEPTH - _BLOCK_DEPTH, text) is not None:
        return None
    return on_deep_stack(lambda: symbol_table(text))
