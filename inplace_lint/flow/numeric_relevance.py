"""Which functions are worth entering on their own for the IPL4 rules."""

from __future__ import annotations

from inplace_lint.syntax import ir

_NUMERIC_CALLS = frozenset(
    [
        "sqrt",
        "rsqrt",
        "pow",
        "hypot",
        "log",
        "log2",
        "log10",
        "log1p",
        "exp",
        "acos",
        "arccos",
        "asin",
        "arcsin",
        "atanh",
        "arctanh",
        "acosh",
        "where",
        "softmax",
        "std",
    ]
)


def may_go_non_finite(function: ir.Function) -> bool:
    return "**" in function.operators or not _NUMERIC_CALLS.isdisjoint(function.calls)
