"""Ask the running Python's own parser about some code. Nothing is compiled or run."""

from __future__ import annotations

import symtable
import warnings


def symbol_table(code: str) -> symtable.SymbolTable | None:
    """None if this Python does not accept the code."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return symtable.symtable(code, "<checked>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
