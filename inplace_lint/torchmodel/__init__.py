"""The part of the interpreter that knows torch."""
