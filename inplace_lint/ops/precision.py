"""How each floating-point type rounds, and the inputs at which functions saturate in it."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from inplace_lint.witness import Dtype


class Limits(NamedTuple):
    """Round inputs just past the points where a result stops changing."""

    sigmoid_one: float
    sigmoid_zero: float
    softmax_zero: float  # a logit less the largest of its row
    tanh_one: float
    exp_overflow: float
    eps: float  # a guard that survives next to 1


LIMITS: dict[Dtype, Limits] = {
    "float16": Limits(9, -18, -18, 4.6, 12, 1e-3),
    "bfloat16": Limits(7, -89, -104, 3.5, 89, 1e-2),
    "float32": Limits(17, -89, -104, 9.1, 89, 1e-6),
    "float64": Limits(37, -710, -746, 19.1, 710, 1e-12),
}


def rounded(value: float, dtype: Dtype) -> float:
    """The nearest number of a type."""
    if dtype == "float64" or value == 0 or not math.isfinite(value):
        return value
    code = "e" if dtype == "float16" else "f"
    try:
        packed = struct.pack(code, float(value))
    except OverflowError:
        return math.copysign(math.inf, value)
    if dtype == "bfloat16":  # the upper half of a float32, with ties to even
        (bits,) = struct.unpack("I", packed)
        packed = struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    return float(struct.unpack(code, packed)[0])
