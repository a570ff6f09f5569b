"""The public spellings of an op, and the parameters of each, read from torch."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from inplace_lint.ops.schema import Scalar

# Hand-written argument parsers and `*args` wrappers, whose parameters torch does not publish.
DECLARED = {
    "Tensor.__getitem__": "self index",
    "Tensor.__setitem__": "self index value",
    "Tensor.apply_": "self callable",
    "Tensor.map_": "self other callable",
    "Tensor.map2_": "self x y callable",
    "Tensor.copy_": "self other non_blocking",
    "Tensor.new": "self *args",
    "Tensor.new_tensor": "self data",
    "Tensor.to": "self *args",
    "Tensor.type": "self dtype non_blocking",
    "Tensor.size": "self dim",
    "Tensor.stride": "self dim",
    "torch.arange": "start end step",
    "torch.as_tensor": "data dtype device",
    "torch.tensor": "data",
    "torch.einsum": "equation *operands",
    "torch.atleast_1d": "input",
    "torch.atleast_2d": "input",
    "torch.atleast_3d": "input",
    "torch.unique": "input sorted return_inverse return_counts dim",
    "torch.unique_consecutive": "input return_inverse return_counts dim",
    "torch.lu": "A pivot get_infos",
    "torch.sparse.mm": "sparse dense",
}

# Schemas give these as numbers, where Python takes an object.
_ENUMERATIONS = ("dtype", "layout", "memory_format")


@dataclass(frozen=True)
class Signature:
    params: tuple[str, ...]
    defaults: dict[str, Scalar] = field(default_factory=dict)


def resolve(name: str) -> Any:
    """The object that a row's name stands for, or None."""
    found: Any = torch
    for part in name.removeprefix("torch.").split("."):
        found = getattr(found, part, None)
    return found


def spellings(short: str) -> list[str]:
    """The rows that a name in the catalog stands for."""
    if short.startswith(("torch.", "Tensor.")):
        stems = [short]
    elif "." in short:
        stems = ["torch." + short.replace("F.", "nn.functional.")]
    else:
        stems = [f"torch.{short}", f"Tensor.{short}"]
    return [name for stem in stems for name in (stem, stem + "_") if inspect.isroutine(resolve(name))]


def of_python(function: Any, *, bound: bool = False) -> Signature:
    """The signature of a function written in Python, less its first parameter if it is `bound`."""
    function = torch._jit_internal.boolean_dispatched.get(function, {}).get("if_false", function)
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    params = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    params += [f"*{each.name}" for each in parameters if each.kind is each.VAR_POSITIONAL]
    return Signature(tuple(params), {each.name: each.default for each in parameters if _is_scalar(each.default)})


def of_function(name: str, tensor_at: list[bool]) -> Signature:
    """The longest overload of a function or method that takes tensors at just the positions `tensor_at`."""
    function = resolve(name)
    is_method = name.startswith("Tensor.")
    if name in DECLARED:
        return Signature(tuple(DECLARED[name].split()))
    if is_method and name.endswith("__"):
        return Signature(("self", "other")[: len(tensor_at)])
    if inspect.isfunction(function):
        return of_python(function)
    overloads = list(_overloads(function.__name__, is_method, tensor_at))
    if overloads:
        return max(overloads, key=lambda overload: len(overload.params))
    if len(tensor_at) == 1:
        return Signature(("self" if is_method else "input",))
    raise LookupError(f"{name} has no schema; add it to DECLARED")


def changes_metadata_only(name: str) -> bool:
    if name == "Tensor.resize_":  # it lacks the tag that `resize_as_` has, and keeps the old values as well
        return True
    packet = getattr(torch.ops.aten, name.rpartition(".")[2], None)
    return packet is not None and any(torch.Tag.inplace_view in getattr(packet, each).tags for each in packet)


def _overloads(kernel: str, is_method: bool, tensor_at: list[bool]) -> Iterator[Signature]:
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{kernel}"):
        full_name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        if not torch._C._dispatch_has_kernel(full_name) or any(each.is_out for each in schema.arguments):
            continue
        positional = [each for each in schema.arguments if not each.kwarg_only]
        if is_method:
            positional.sort(key=lambda each: each.name != "self")
        takes_tensor = ["Tensor" in str(each.type) for each in positional]
        if takes_tensor[: len(tensor_at)] != tensor_at:
            continue
        params = ["input" if each.name == "self" and not is_method else each.name for each in positional]
        if len(params) == 1 + is_method and str(positional[-1].type) == "List[int]":
            params[-1] = "*" + params[-1]
        defaults = {each.name: each.default_value for each in schema.arguments if each.name not in _ENUMERATIONS}
        yield Signature(tuple(params), {param: value for param, value in defaults.items() if _is_scalar(value)})


def _is_scalar(value: object) -> bool:
    return isinstance(value, int | str) or (isinstance(value, float) and abs(value) != float("inf"))


def of_constructor(name: str) -> Signature:
    layer = resolve(name)
    if issubclass(layer, torch.nn.RNNBase):  # these pass `*args` on to their base, after its `mode`
        base = of_python(torch.nn.RNNBase.__init__, bound=True)
        options = list(base.params[1:])
        if layer is torch.nn.RNN:
            options.insert(options.index("num_layers") + 1, "nonlinearity")
        return Signature(tuple(options), base.defaults)
    return of_python(layer.__init__, bound=True)
