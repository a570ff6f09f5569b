"""TensorFlow's and NumPy's spellings of elementwise ops. Only the IPL4 rules read these rows."""

from __future__ import annotations

import re
from functools import cache
from typing import Literal, NamedTuple

Library = Literal["TensorFlow", "NumPy"]


class Spelling(NamedTuple):
    """A function that computes what the row `means` does. `params` pairs its parameters with that row's."""

    library: Library
    means: str
    params: tuple[tuple[str, str], ...]


_UNARY = "x:input"
_BINARY = "x:input y:other"
_SAME_IN_BOTH = "sqrt square abs exp expm1 log log1p tanh reciprocal negative sin cos"
_ROWS: dict[Library, dict[str, tuple[str, str]]] = {
    "TensorFlow": {
        **{name: (name, _UNARY) for name in f"{_SAME_IN_BOTH} rsqrt sigmoid acos asin atanh".split()},
        **{name: (name, _BINARY) for name in ("add", "subtract", "multiply", "divide", "div", "maximum", "minimum")},
        **{name: (name, _BINARY) for name in ("greater", "greater_equal", "less", "less_equal", "not_equal")},
        **{f"reduce_{name}": (name, "input_tensor:input axis:dim") for name in ("sum", "mean")},
        **{name: (name, "x:input axis:dim") for name in ("sum", "mean")},
        "equal": ("eq", _BINARY),
        "truediv": ("div", _BINARY),
        "pow": ("pow", "x:input y:exponent"),
        "relu": ("relu", "features:input"),
        "softplus": ("nn.functional.softplus", "features:input"),
        "softmax": ("softmax", "logits:input axis:dim"),
        "clip_by_value": ("clamp", "t:input clip_value_min:min clip_value_max:max"),
        "clip": ("clamp", "x:input min_value:min max_value:max"),
        "where": ("where", "condition:condition x:input y:other"),
        "stop_gradient": ("detach", "input:input"),
        "is_finite": ("isfinite", _UNARY),
        "is_nan": ("isnan", _UNARY),
        "is_inf": ("isinf", _UNARY),
    },
    "NumPy": {
        **{name: (name, _UNARY) for name in f"{_SAME_IN_BOTH} log2 log10 arccos arcsin arctanh absolute".split()},
        **{name: (name, _UNARY) for name in ("isfinite", "isnan", "isinf", "nan_to_num")},
        **{name: (name, "x1:input x2:other") for name in ("add", "subtract", "multiply", "divide", "true_divide")},
        **{name: (name, "x1:input x2:other") for name in ("maximum", "minimum")},
        **{name: (name, "a:input axis:dim") for name in ("sum", "mean")},
        "power": ("pow", "x1:input x2:exponent"),
        "linalg.norm": ("linalg.norm", "x:input"),
        "clip": ("clamp", "a:input a_min:min a_max:max"),
        "where": ("where", "condition:condition x:input y:other"),
    },
}
_PACKAGES: dict[Library, re.Pattern[str]] = {
    "TensorFlow": re.compile(r"(tensorflow\.(compat\.v[12]\.)?(math\.|nn\.|keras\.backend\.)?|keras\.backend\.)"),
    "NumPy": re.compile(r"numpy\."),
}


@cache
def spelling(name: str) -> Spelling | None:
    """The row of `tensorflow.math.log`, `numpy.clip` and so on."""
    for library, package in _PACKAGES.items():
        if (prefix := package.match(name)) and (row := _ROWS[library].get(name[prefix.end() :])):
            pairs = (pair.partition(":") for pair in row[1].split())
            return Spelling(library, f"torch.{row[0]}", tuple((own, torch) for own, _, torch in pairs))
    return None


def names() -> list[str]:
    """One full name for each row."""
    return [f"{library.lower()}.{name}" for library, rows in _ROWS.items() for name in rows]
