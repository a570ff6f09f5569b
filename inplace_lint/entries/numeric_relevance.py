"""Which functions are worth entering on their own for the IPL4 rules."""

from __future__ import annotations

from functools import lru_cache

from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk

_ROOTS_AND_LOGS = ("sqrt", "rsqrt", "pow", "hypot", "log", "log2", "log10", "log1p", "exp")
_SINGULAR_CALLS = frozenset((*_ROOTS_AND_LOGS, "acos", "arccos", "asin", "arcsin", "atanh", "arctanh"))
_DIVISOR_CALLS = frozenset(("norm", "vector_norm", "std", "var", "sum", "amax", "where", "half"))
_FILLING_CALLS = frozenset(("masked_fill", "masked_fill_", "where"))
_NOT_ARRAYS = frozenset(("math", "self", "logger", "logging", "wandb"))


@lru_cache(maxsize=8192)
def may_go_non_finite(function: ir.Function) -> bool:
    calls = function.calls
    if "/" in function.operators and not _DIVISOR_CALLS.isdisjoint(calls):
        return True
    if "softmax" in calls and not _FILLING_CALLS.isdisjoint(calls):
        return True
    is_candidate = "**" in function.operators or not _SINGULAR_CALLS.isdisjoint(calls)
    return is_candidate and any(map(_is_singular, walk(function)))


def _is_singular(node: ir.Node) -> bool:
    """Most powers and roots are of sizes, such as `2 ** level`, `x ** 2` and `math.sqrt(width)`."""
    if isinstance(node, ir.BinOp):
        is_whole = isinstance(node.right, ir.Const) and isinstance(node.right.value, int)
        return node.op == "**" and not is_whole and not isinstance(node.left, ir.Const)
    if not isinstance(node, ir.Call):
        return False
    callee = node.func
    if isinstance(callee, ir.Attribute):
        is_other = isinstance(callee.value, ir.Name) and callee.value.id in _NOT_ARRAYS
        return callee.attr in _SINGULAR_CALLS and not is_other
    return isinstance(callee, ir.Name) and callee.id in _SINGULAR_CALLS
