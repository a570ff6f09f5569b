"""Interval arithmetic that rounds as the tensors do. An infinite end means that the values have no bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeAlias

from inplace_lint.numerics.terms import CASTS, EITHER, MASKS, MOVES
from inplace_lint.ops.arithmetic import TINY
from inplace_lint.ops.precision import LIMITS, rounded
from inplace_lint.witness import Dtype

Interval: TypeAlias = tuple[float, float]
INF = math.inf
ANY: Interval = (-INF, INF)
MAYBE: Interval = (0.0, 1.0)


def _exp(x: float) -> float:
    return math.exp(x) if x < 709.78 else INF


def _log(x: float) -> float:
    return math.log(x) if x > 0 else -INF


def _times(x: float, y: float) -> float:
    return x * y if x and y else 0.0


def _power(x: float, exponent: float) -> float:
    return _exp(_times(_log(x), exponent)) if x not in (1, INF) or exponent else 1.0


_RISING: dict[str, Callable[[float], float]] = {
    **dict.fromkeys((*MOVES, *CASTS, "mean", "amax", "amin"), float),
    "sqrt": lambda x: math.sqrt(max(x, 0)),
    "exp": lambda x: max(_exp(x), TINY),
    "expm1": lambda x: _exp(x) - 1,
    "log": _log,
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "log1p": lambda x: math.log1p(x) if x > -1 else -INF,
    "tanh": math.tanh,
    "asin": lambda x: math.asin(min(max(x, -1), 1)),
    "atanh": lambda x: math.atanh(x) if abs(x) < 1 else math.copysign(INF, x),
    "relu": lambda x: max(x, 0.0),
}
_FIXED: dict[str, Interval] = {
    **dict.fromkeys(("cosine", "wave", "normalize"), (-1.0, 1.0)),
    **dict.fromkeys(("var", "std", "spread"), (0.0, INF)),
    "log_softmax": (-INF, 0.0),
    "test": MAYBE,
}
# In a replay these compare a value with a zero beside it.
_OF_PAIR: dict[str, Callable[[float], float]] = {
    "var": lambda x: x * x / 2,
    "std": lambda x: abs(x) / 2**0.5,
    "spread": abs,
}


def apply(kind: str, operands: Sequence[Interval], dtype: Dtype, *, elementwise: bool = False) -> Interval:
    """The range of one op's result. With `elementwise`, sums have one addend, as in a replay."""
    if kind in MASKS and kind != "test":
        return _truth(kind, operands)
    low, high = _exact(kind, operands, dtype, elementwise)
    if math.isnan(low) or math.isnan(high):
        return ANY
    return (low if low == TINY else rounded(low, dtype)), rounded(high, dtype)


def _exact(kind: str, operands: Sequence[Interval], dtype: Dtype, elementwise: bool) -> Interval:
    low, high = x = operands[0] if operands else ANY
    y = operands[-1] if operands else ANY
    if kind in _RISING or (kind in ("sum", "prod") and elementwise):
        function = _RISING.get(kind, float)
        return function(low), function(high)
    if elementwise and kind in _OF_PAIR and low == high:
        return _OF_PAIR[kind](low), _OF_PAIR[kind](low)
    match kind:
        case "add":
            return low + y[0], high + y[1]
        case "sub":
            return low - y[1], high - y[0]
        case "neg":
            return -high, -low
        case "acos":
            return math.pi / 2 - _RISING["asin"](high), math.pi / 2 - _RISING["asin"](low)
        case "mul":
            return _hull([_times(a, b) for a, b in product(x, y)])
        case "div":
            return _hull([_times(a, b) for a, b in product(x, _inverse(y))])
        case "abs" | "norm":
            least, most = _magnitude(x)
            return least, most if kind == "abs" or elementwise else INF
        case "square":
            least, most = _magnitude(x)
            return least * least, most * most
        case "hypot":
            return math.hypot(_magnitude(x)[0], _magnitude(y)[0]), math.hypot(_magnitude(x)[1], _magnitude(y)[1])
        case "pow" | "rsqrt":
            return _raised(x, y if kind == "pow" else (-0.5, -0.5))
        case "sum":
            return low if low >= 0 else -INF, high if high <= 0 else INF
        case "prod":
            return (min(low, TINY), INF) if low >= 0 else ANY
        case "maximum":
            return max(low, y[0]), max(high, y[1])
        case "minimum":
            return min(low, y[0]), min(high, y[1])
        case "sigmoid" | "softmax":
            if kind == "softmax" and not elementwise:
                least = min(_saturating(kind, low - high, dtype), TINY)  # a row may be of any length
                return least, _saturating(kind, high - low, dtype)
            return _saturating(kind, low, dtype), _saturating(kind, high, dtype)
        case "where":
            return _hull(
                [end for branch, taken in zip(operands[1:], (1, 0), strict=True) for end in branch if _may_be(x, taken)]
            )
    return _hull([end for each in operands for end in each]) if kind in (EITHER, "join") else _FIXED.get(kind, ANY)


def _may_be(mask: Interval, truth: int) -> bool:
    return mask != (0, 0) if truth else mask[0] <= 0 <= mask[1]


def _hull(values: list[float]) -> Interval:
    return min(values), max(values)


def _magnitude(x: Interval) -> Interval:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _inverse(x: Interval) -> Interval:
    low, high = x
    if low < 0 < high:
        return ANY
    if low == high == 0:
        return INF, INF
    return 1 / high if high else -INF, 1 / low if low else INF


def _raised(base: Interval, exponent: Interval) -> Interval:
    if exponent[0] == exponent[1] and exponent[0] % 1 == 0 and base[0] < 0:
        if exponent[0] % 2:
            return ANY
        base = _magnitude(base)
    return _hull([_power(max(a, 0), b) for a, b in product(base, exponent)])


def _saturating(kind: str, x: float, dtype: Dtype) -> float:
    limits = LIMITS[dtype]
    if x <= (limits.sigmoid_zero if kind == "sigmoid" else limits.softmax_zero):
        return 0.0
    return 1.0 if x >= limits.sigmoid_one else 1 / (1 + _exp(-x))


def _truth(kind: str, operands: Sequence[Interval]) -> Interval:
    x, y = operands[0], operands[-1]
    if kind in ("not", "and", "or"):
        x, y = ((float(not _may_be(each, 0)), float(_may_be(each, 1))) for each in (x, y))
        combine = min if kind == "and" else max
        return (1 - x[1], 1 - x[0]) if kind == "not" else (combine(x[0], y[0]), combine(x[1], y[1]))
    if kind in ("lt", "le"):
        x, y = y, x
    if kind in ("gt", "lt"):
        return float(x[0] > y[1]), float(x[1] > y[0])
    if kind in ("ge", "le"):
        return float(x[0] >= y[1]), float(x[1] >= y[0])
    always = x[0] == x[1] == y[0] == y[1]
    sometimes = x[0] <= y[1] and y[0] <= x[1]
    return (float(always), float(sometimes)) if kind == "eq" else (float(not sometimes), float(not always))
