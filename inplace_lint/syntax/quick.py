"""What the running Python's own parser can tell about a file, at a tenth of the cost of libcst."""

from __future__ import annotations

import re
import symtable

from inplace_lint.sources.symbols import symbol_table
from inplace_lint.syntax.nesting import MAX_DEPTH, line_deeper_than
from inplace_lint.syntax.stack import on_deep_stack

_BLOCK_DEPTH = 200  # the estimate leaves out indentation, of which Python allows 100 levels
_DEFINITION = re.compile(r"^(?:async +)?(?:def|class) +(\w+).*(?:\n(?![^ \t\n)\]}]).*)*", re.MULTILINE)
_GLOBAL = re.compile(r"global\b((?:[\w, \t]|\\\n)*)")


def surely_parses(text: str) -> bool:
    """False only means that libcst must decide, since it knows newer syntax."""
    return _symbols(text) is not None


def defined_names(code: str) -> frozenset[str]:
    """At least the global names that some code `without_prose` binds other than by importing them."""
    table = _symbols(_DEFINITION.sub(r"def \1(): pass", code))
    if table is None:
        return frozenset(re.findall(r"\w+", code))
    declared = re.findall(r"\w+", " ".join(_GLOBAL.findall(code)))
    return frozenset((*declared, *(item.get_name() for item in table.get_symbols() if item.is_assigned())))


def _symbols(text: str) -> symtable.SymbolTable | None:
    if line_deeper_than(MAX_DEPTH - _BLOCK_DEPTH, text) is not None:
        return None
    return on_deep_stack(lambda: symbol_table(text))
