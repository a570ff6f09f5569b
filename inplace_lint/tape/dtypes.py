"""A tensor's dtype, as far as the source shows it. It is worked out on demand, from the ops that led to the tensor."""

from __future__ import annotations

from functools import cache
from typing import cast

from inplace_lint.ops import arithmetic, autocast
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import External, Items, Operand, Symbol

MAX_DEPTH = 48

HALVES = ("float16", "bfloat16")
_FLOATS = (*HALVES, "float32", "float64")
WHOLE = ("bool", "uint8", "int8", "int16", "int32", "int64")
_ALIASES = {
    "half": "float16", "float": "float32", "double": "float64", "byte": "uint8", "char": "int8", "short": "int16",
    "int": "int32", "long": "int64", "cfloat": "complex64", "cdouble": "complex128",
}  # fmt: skip
_NAMES = {name: name for name in (*WHOLE, *_FLOATS, "complex64", "complex128")} | _ALIASES
_KEEPS_WHOLE = frozenset(("view", "part", "subset", "copy", "neg", "abs", "zeros", "ones", "full"))


def named(value: Operand) -> str | None:
    """The dtype that `torch.long`, `torch.cuda.HalfTensor` or `x.dtype` stands for."""
    if isinstance(value, Symbol) and value.describes is not None and value.describes[1] == "dtype":
        return dtype_of(value.describes[0])
    name = value.name if isinstance(value, External) else value if isinstance(value, str) else ""
    return _NAMES.get(name.rpartition(".")[2].removesuffix("Tensor").lower()) if name.startswith("torch.") else None


@cache
def is_conversion(row_name: str) -> bool:
    return row_name.startswith("Tensor.") and row_name.removeprefix("Tensor.") in (*_NAMES, "to", "type", "type_as")


def requested(op: Op) -> str | None:
    """The dtype that a cast or a `dtype=` asks for."""
    if "dtype" in op.args:
        return named(op.args["dtype"])
    method = op.name.rpartition(".")[2]
    if method not in ("to", "type_as"):
        return _NAMES.get(method)
    given = op.args.get("args")
    for value in given.items if isinstance(given, Items) else [op.args.get("other")]:
        if dtype := dtype_of(value) if isinstance(value, Tensor) else named(value):
            return dtype
    return None


def dtype_of(tensor: Tensor, *, if_autocast: bool = False) -> str | None:
    """Such as "float32" or "int64", or None. Weights are taken to have the default one.

    Autocast that depends on a flag counts only with `if_autocast`.
    """
    return _dtype(tensor, if_autocast, MAX_DEPTH)


def is_cast(op: Op, tensor: Tensor) -> bool:
    """Whether autocast gives an op a copy of an operand. One whose dtype is not known may be in that precision."""
    device = op.cast.device if op.cast else "cpu"
    if tensor.storage.role in ("parameter", "buffer"):
        return autocast.casts_weights(op.name, device)
    precision = None if autocast.keeps_operand(op.name, device) else autocast.precision_of(op.name, device)
    copied = {"half": ("float32",), "float32": HALVES, None: ()}[precision]
    return bool(copied) and dtype_of(tensor, if_autocast=True) in copied


def _dtype(tensor: Tensor, if_autocast: bool, depth: int) -> str | None:
    op = tensor.made_by
    key = ("dtype", if_autocast)
    if tensor.derived is None:
        tensor.derived = {}
    if key not in tensor.derived:
        if op is not None and op.form is not None:
            is_index = tensor.output > 0 and tensor.output in op.form.constant_outputs
            found = None if is_index or not depth else _of_result(op, if_autocast, depth - 1)
            is_default = found == "float32" and not op.inputs and requested(op) is None
        else:
            found = None
            is_default = tensor.storage.role == "parameter" and tensor.proven
        tensor.derived[key] = tensor.storage.default_dtype if is_default else found
    return cast("str | None", tensor.derived[key])


def _of_result(op: Op, if_autocast: bool, depth: int) -> str | None:
    assert op.form is not None
    kind = arithmetic.kind_of(op.name)
    if (wanted := requested(op)) or op.args.get("dtype") is not None:
        return wanted
    if op.form.dtype:
        return None if "arange" in op.name and not _are_integers(op) else op.form.dtype
    active = op.cast if if_autocast or op.autocast == ALWAYS else None
    if active is not None and (precision := autocast.precision_of(op.name, active.device)):
        return active.dtype if precision == "half" else precision
    if kind == "cast" and not moves_only(op):
        return None
    if not op.inputs and kind == "full":
        return _of_literal(op.args.get("data", op.args.get("fill_value")))
    if not op.inputs:
        return "float32" if op.form.result == "fresh" else None
    if op.form.result != "fresh" or kind in _KEEPS_WHOLE or not op.form.differentiable:
        return _dtype(op.inputs[0].tensor, if_autocast, depth)
    operands = [edge for edge in op.inputs if edge.param in op.form.differentiable]
    if "norm" in op.name.lower():  # takes float32 weights beside a half-precision input
        operands = operands[:1]
    found = {_dtype(edge.tensor, if_autocast, depth) for edge in operands}
    stays_whole = kind == "join" or (kind in ("add", "sub", "mul") and type(op.args.get("other")) in (int, Tensor))
    return found.pop() if stays_whole and len(found) == 1 else _promoted(found)


def _of_literal(data: Operand) -> str | None:
    if isinstance(data, Items):
        found = set(map(_of_literal, data.items))
        return "float32" if "float32" in found else found.pop() if len(found) == 1 and not data.open else None
    return {bool: "bool", int: "int64", float: "float32"}.get(type(data))


def _are_integers(op: Op) -> bool:
    return not any(isinstance(value, float) for value in op.args.values())


def _promoted(dtypes: set[str | None]) -> str | None:
    floats = dtypes.difference(WHOLE)
    widest = next((dtype for dtype in ("float64", "float32") if dtype in floats), None)
    return widest or (next(iter(floats)) if len(floats) == 1 else None)


def moves_only(op: Op) -> bool:
    """Whether a call of `to` is given nothing that is known to be a dtype or a tensor."""
    given = op.args.get("args")
    values = given.items if isinstance(given, Items) else ()
    return op.name == "Tensor.to" and "dtype" not in op.args and not any(map(_holds_dtype, values))


def _holds_dtype(value: Operand) -> bool:
    if isinstance(value, Symbol):
        return value.tensor is not None or value.name == "dtype"
    return isinstance(value, Tensor) or named(value) is not None
