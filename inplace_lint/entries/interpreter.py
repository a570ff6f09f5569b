"""Load every part of the interpreter.

The parts call each other through their modules, as the constructs of a language do. Some also register what they
implement when they are imported.
"""

from inplace_lint.interp import attributes, builtin_iterables, builtin_objects, calls, externals, scopes, statements
from inplace_lint.torchmodel import einops, functions, modes

__all__ = [
    "attributes",
    "builtin_iterables",
    "builtin_objects",
    "calls",
    "einops",
    "externals",
    "functions",
    "modes",
    "scopes",
    "statements",
]
