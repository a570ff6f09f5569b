"""What the ops of the table compute, as far as value ranges need to know. Tests hold these rows against torch."""

from __future__ import annotations

import math
from functools import cache
from typing import Literal

# Each kind of arithmetic, with its names in lower case and without underscores. `Tensor.sqrt_` and `torch.sqrt` are
# both `sqrt`, and `nn.ReLU` is `relu`.
_NAMES = {
    "add": "add radd",
    "sub": "sub subtract",
    "rsub": "rsub",
    "mul": "mul multiply rmul",
    "div": "div divide truedivide truediv",
    "rdiv": "rdiv rtruediv",
    "reciprocal": "reciprocal",
    "neg": "neg negative",
    "pow": "pow floatpower",
    "square": "square",
    "abs": "abs absolute",
    "sqrt": "sqrt",
    "rsqrt": "rsqrt",
    "hypot": "hypot",
    "exp": "exp",
    "expm1": "expm1",
    "log": "log",
    "log2": "log2",
    "log10": "log10",
    "log1p": "log1p",
    "acos": "acos arccos",
    "asin": "asin arcsin",
    "atanh": "atanh arctanh",
    "sigmoid": "sigmoid expit",
    "tanh": "tanh",
    "softmax": "softmax softmax2d",
    "log_softmax": "logsoftmax",
    "relu": "relu",
    "clamp": "clamp clip clampmin clampmax",
    "maximum": "maximum fmax max",
    "minimum": "minimum fmin min",
    "amax": "amax",
    "amin": "amin",
    "sum": "sum",
    "prod": "prod",
    "mean": "mean adaptiveavgpool1d adaptiveavgpool2d avgpool1d avgpool2d",
    "norm": "norm vectornorm",
    "var": "var",
    "std": "std",
    "mse": "mseloss",
    "normalize": "normalize",
    "cosine": "cosinesimilarity",
    "wave": "sin cos",
    "product": "matmul mm bmm einsum linear",
    "layer": "conv1d conv2d conv3d convtranspose1d convtranspose2d convtranspose3d lazylinear bilinear",
    "where": "where",
    "masked_fill": "maskedfill",
    "setitem": "setitem",
    "join": "cat concat concatenate stack hstack vstack",
    "part": "getitem chunk split unbind narrow select diagonal gather indexselect topk sort maxpool1d maxpool2d",
    "subset": "maskedselect",
    "view": "view viewas reshape reshapeas flatten unflatten squeeze unsqueeze permute transpose t expand expandas"
    " repeat repeatinterleave tile flip roll detach data dropout",
    "copy": "clone contiguous cpu cuda astensor asarray",
    "cast": "to type typeas float double half bfloat16 bool",
    "gt": "gt greater",
    "ge": "ge greaterequal",
    "lt": "lt less",
    "le": "le lessequal",
    "eq": "eq",
    "ne": "ne notequal",
    "not": "invert logicalnot",
    "and": "and logicaland",
    "or": "or logicalor",
    "test": "isfinite isnan isinf isposinf isneginf nantonum",
    "pattern": "tril triu eye arange",
    "linspace": "linspace",
    "zeros": "zeros zeroslike newzeros zero",
    "ones": "ones oneslike newones",
    "full": "full fulllike newfull fill tensor newtensor scalartensor",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}

LOGS = frozenset(("log", "log2", "log10", "log1p"))
ARCS = frozenset(("acos", "asin", "atanh"))
# A "power" has an exponent that is above one and not whole, or is not known.
Family = Literal["root", "power", "log", "arc", "division", "exp", "softmax"]
LIMITED_DOMAINS: dict[str, Family] = {
    **dict.fromkeys(("sqrt", "rsqrt", "hypot"), "root"),
    **dict.fromkeys(LOGS, "log"),
    **dict.fromkeys(ARCS, "arc"),
    **dict.fromkeys(("div", "rdiv", "reciprocal"), "division"),
    **dict.fromkeys(("exp", "expm1"), "exp"),
    "softmax": "softmax",
    "pow": "power",
}

TINY = 1e-30  # stands for "positive": these ops reach zero only by underflow
# The least and greatest result of ops whose arithmetic is not followed.
RANGES: dict[str, tuple[float, float]] = {
    "softplus": (TINY, math.inf),
    "cosh": (1.0, math.inf),
    "logsigmoid": (-math.inf, 0.0),
    "relu6": (0.0, 6.0),
    "hardsigmoid": (0.0, 1.0),
    "softsign": (-1.0, 1.0),
    "erf": (-1.0, 1.0),
    "sign": (-1.0, 1.0),
    "atan": (-math.pi / 2, math.pi / 2),
    "atan2": (-math.pi, math.pi),
    "elu": (-1.0, math.inf),
    "rand": (0.0, 1.0),
    "randlike": (0.0, 1.0),
    "onehot": (0.0, 1.0),
    "cdist": (0.0, math.inf),
    "l1loss": (0.0, math.inf),
    "crossentropy": (0.0, math.inf),
    "crossentropyloss": (0.0, math.inf),
    "binarycrossentropy": (0.0, math.inf),
    "binarycrossentropywithlogits": (0.0, math.inf),
}


@cache
def plain_name(row_name: str) -> str:
    return "" if row_name.startswith("torch.masked.") else row_name.rpartition(".")[2].replace("_", "").lower()


@cache
def kind_of(row_name: str) -> str | None:
    """The arithmetic of a row of the table, or None if it is not followed."""
    return _KINDS.get(plain_name(row_name))
