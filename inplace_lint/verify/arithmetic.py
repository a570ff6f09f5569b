"""Write the arithmetic of a non-finite replay.

Its tensors are one row of two elements. Ops that compare elements work along the row, and sums run across rows,
so that they keep each element as it is.
"""

from __future__ import annotations

from typing import get_args

from inplace_lint.verify.literals import Unreplayable
from inplace_lint.witness import Dtype

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**",
    "gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|",
}  # fmt: skip
_FUNCTIONS = "abs square sqrt rsqrt exp expm1 log log2 log10 log1p acos asin atanh sigmoid tanh relu"
TEMPLATES = {
    **{kind: f"{{0}} {symbol} {{1}}" for kind, symbol in _OPERATORS.items()},
    **{kind: f"torch.{kind}({{0}})" for kind in _FUNCTIONS.split()},
    **{kind: f"{{0}}.{kind}(dim=0, keepdim=True)" for kind in ("sum", "prod", "mean", "norm")},
    **{kind: f"{{0}}.{kind}(dim=1, keepdim=True)" for kind in ("var", "std", "amax", "amin")},
    **{kind: f"{{0}}.{kind}(dim=1)" for kind in ("softmax", "log_softmax")},
    **{dtype: f"{{0}}.to(torch.{dtype})" for dtype in get_args(Dtype)},
    "neg": "-{0}",
    "not": "~{0}",
    "hypot": "torch.hypot({0}, {1})",
    # These differ at the bound, where a clamp may pass no gradient and `maximum` passes half.
    "clamp_min": "torch.clamp({0}, min={1})",
    "clamp_max": "torch.clamp({0}, max={1})",
    **{
        kind: f"torch.{kind}({{0}}, torch.zeros_like({{0}}) + {{1}})" for kind in ("maximum", "minimum", "fmax", "fmin")
    },
    "spread": "{0}.amax(dim=1, keepdim=True) - {0}.amin(dim=1, keepdim=True)",
    "where": "torch.where({0}.bool(), {1}, {2})",
    "detach": "{0}.detach()",
}


def expression(kind: str, operands: list[str]) -> str:
    template = TEMPLATES.get(kind)
    if template is None or f"{{{len(operands)}}}" in template:
        raise Unreplayable("there is no recipe for this arithmetic")
    return template.format(*(f"({text})" if text.startswith("-") else text for text in operands))
