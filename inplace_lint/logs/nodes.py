"""What the name of one of autograd's nodes, such as `ReluBackward0`, says about an op and a tensor.

In "output 0 of X", X is the op itself if it saved its own result. For a saved input it is the last op that wrote to
the tensor or, in an old torch, the one that made it.
"""

from __future__ import annotations

import re

from inplace_lint.ops import table
from inplace_lint.ops.arithmetic import plain_name
from inplace_lint.ops.schema import RESULT

_DECORATION = re.compile(r"^(?:Cudnn|Mkldnn|Miopen|Native|Thnn|Slow|Linalg(?:Vector)?)|(?:Backwards?)?\d*$")
# `DataParallel` broadcasts weights, and the first replica shares their storage.
_VIEWS = frozenset(
    {"asstrided", "t", "transpose", "permute", "view", "unsafeview", "reshapealias", "select", "slice"}
    | {"squeeze", "unsqueeze", "expand", "unbind", "split", "alias", "broadcast"}
)
_OPS_OF_NODE = {
    "addmm": ("linear",),
    "mm": ("linear", "matmul"),
    "bmm": ("matmul", "einsum"),
    "convolution": ("conv1d", "conv2d", "conv3d", "convtranspose1d", "convtranspose2d", "convtranspose3d"),
    "threshold": ("relu",),
    "hardtanh": ("relu6",),
    "mul": ("dropout", "dropout2d", "square"),
    "div": ("truediv", "normalize"),
    "norm": ("normalize", "vectornorm"),
    "clampmin": ("clamp", "clip"),
    "clamp": ("clip",),
    "pow": ("square",),
    "copyslices": ("setitem",),
    "indexput": ("setitem",),
    "fill": ("zero", "setitem"),
}


def op_of(node: str) -> str:
    return plain_name(_DECORATION.sub("", node))


def is_view(node: str) -> bool:
    return op_of(node) in _VIEWS


def is_node_of(node: str, op: str) -> bool:
    """`op` is a row of the table, or a name in the source: `torch.nn.ReLU`, `relu_` or `Tensor.__iadd__`."""
    own = op_of(node)
    name = plain_name(op.replace("__i", "__"))
    return bool(own and name) and (own in (name, re.sub(r"\dd$", "", name)) or name in _OPS_OF_NODE.get(own, ()))


def saves_only_its_result(op: str) -> bool:
    """Then an error about what it saved names the op itself."""
    row = table.row(f"torch.{plain_name(op)}")
    return row is not None and set(row.forms[-1].saves) == {RESULT}
