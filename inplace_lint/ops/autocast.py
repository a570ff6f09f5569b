"""Which ops autocast gives copies of their operands, by `arithmetic.plain_name`. Tests hold these against torch."""

from __future__ import annotations

from functools import cache
from typing import Literal

from inplace_lint.ops.arithmetic import plain_name

_HALF = frozenset((
    "linear", "lazylinear", "matmul", "rmatmul", "mm", "bmm", "addmm", "addbmm", "baddbmm", "einsum", "prelu",
    "scaleddotproductattention", "multiheadattention", "multiheadattentionforward", "convtbc",
    "lstm", "gru", "rnn", "lstmcell", "grucell", "rnncell",
    *(f"{lazy}conv{kind}{rank}d" for lazy in ("", "lazy") for kind in ("", "transpose") for rank in (1, 2, 3)),
))  # fmt: skip
_HALF_ON_A_GPU = frozenset((
    "mv", "addmv", "addr", "chainmatmul", "multidot", "vecdot", "matrixpower", "convolution", "rnnrelucell",
    "rnntanhcell",
))  # fmt: skip
_FLOAT32 = frozenset((
    "prod", "cdist", "mseloss", "l1loss", "smoothl1loss", "huberloss", "kldiv", "kldivloss", "nllloss", "crossentropy",
    "crossentropyloss", "binarycrossentropywithlogits", "bcewithlogitsloss",
))  # fmt: skip
_FLOAT32_ON_A_GPU = frozenset((
    "acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log2", "log10", "log1p", "pow", "rpow",
    "reciprocal", "rsqrt", "softplus", "softmax", "logsoftmax", "logsumexp", "sum", "cumsum", "cumprod", "norm",
    "vectornorm", "normalize", "layernorm", "groupnorm", "cosinesimilarity", "arccos", "arcsin", "square", "renorm",
    "softmin", "softmax2d", "gumbelsoftmax", "nativelayernorm", "frobeniusnorm", "dist", "pdist", "pairwisedistance",
    "lppool1d", "lppool2d", "lppool3d", "interpolate", "upsample", "cosineembeddingloss", "multimarginloss",
    "multilabelmarginloss", "softmarginloss", "poissonnllloss", "nllloss2d",
))  # fmt: skip
# On a GPU these are only told the type of their result, so they save the operand itself.
_GIVEN_A_DTYPE = frozenset(("prod", "cumprod", "norm", "vectornorm", "normalize"))


def keeps_operand(row_name: str, device: str) -> bool:
    return device != "cpu" and plain_name(row_name) in _GIVEN_A_DTYPE


@cache
def precision_of(row_name: str, device: str) -> Literal["half", "float32"] | None:
    """The type in which an op runs under autocast, or None if that is the type of its operands."""
    name = plain_name(row_name)
    if name in _HALF or (device != "cpu" and name in _HALF_ON_A_GPU):
        return "half"
    return "float32" if name in _FLOAT32 or (device != "cpu" and name in _FLOAT32_ON_A_GPU) else None


@cache
def casts_weights(row_name: str, device: str) -> bool:
    """A transformer layer's result is float32, but the Linears in it work on copies."""
    return precision_of(row_name, device) == "half" or plain_name(row_name).startswith("transformer")
