"""Read autograd's graph, and leave notes on its nodes. A note dies with its node.

Saved tensors are read where they lie. Saved-tensor hooks would be simpler, but they turn off torch's version check.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import torch
from msgspec import Struct

from inplace_lint.trace.numerics import Step
from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.storages import History

Node: TypeAlias = Any  # torch generates a class for each op

_BUILT = "inplace_lint.built"
_FIRST_BACKWARD = "inplace_lint.first_backward"
_FREED_BY = "inplace_lint.freed_by"
_OPS_AFTER_A_LOSS = 3
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Sum", "Mean", "Stack", "ToCopy"})
_RAW = "_raw_saved_"
_LEAF = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
_ENDS = (_LEAF, type(None))

CAN_READ_SAVED = hasattr(torch._C._autograd.SavedTensor, "data")

# For these ops a saved tensor serves only some gradients: the indices of those inputs.
_NEEDED_FOR: dict[str, dict[str, tuple[int, ...]]] = {
    "Convolution": {"input": (1,), "weight": (0,)},
    "Mul": {"self": (1,), "other": (0,)},
    "Mm": {"self": (1,), "mat2": (0,)},
    "Bmm": {"self": (1,), "mat2": (0,)},
    "Addmm": {"mat1": (2,), "mat2": (1,)},
    "NativeBatchNorm": {"weight": (0,)},
    "CudnnBatchNorm": {"weight": (0,)},
    "NativeGroupNorm": {"weight": (0,)},
    "NativeLayerNorm": {"weight": (0,), "bias": ()},
}


class Built(Struct, frozen=True, gc=False):
    """The op that made a node. If it is not `exact`, unseen code made the node, and this op first used its result.

    A write to a view hides its saved tensors inside a `CopySlices` node, so a write keeps its `operands`.
    Every op does under an older torch, which shows no saved tensor at all.
    """

    clock: int
    stack: Stack
    op: str
    exact: bool = True
    operands: tuple[History, ...] = ()
    step: Step | None = None


@dataclass(frozen=True, eq=False)
class Backward:
    clock: int
    stack: Stack
    thread: int


class Graph(NamedTuple):
    """`users` has every node but the leaves, each after a node that uses it, and with that one."""

    users: dict[Node, Node | None]
    leaves: list[torch.Tensor]


class Saved(NamedTuple):
    slot: str
    tensor: torch.Tensor


def note_built(outputs: Iterable[Node], built: Built, first_sequence_nr: float) -> None:
    """Note `built` on every node behind `outputs` that has no note yet."""
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if type(node) not in _ENDS and _BUILT not in (notes := node.metadata):
            is_new = node._sequence_nr() >= first_sequence_nr
            notes[_BUILT] = built if is_new else Built(built.clock, built.stack, name_of(node), exact=False)
            for edge, _ in node.next_functions:
                pending.append(edge)


def note_node(node: Node, built: Built) -> None:
    node.metadata[_BUILT] = built


def built_of(node: Node) -> Built:
    built: Built = node.metadata[_BUILT]
    return built


def find_built(node: Node) -> Built | None:
    built: Built | None = node.metadata.get(_BUILT)
    return built


def first_backward_of(node: Node) -> Backward | None:
    backward: Backward | None = node.metadata.get(_FIRST_BACKWARD)
    return backward


def freed_by(node: Node) -> Backward | None:
    backward: Backward | None = node.metadata.get(_FREED_BY)
    return backward


def is_spent(node: Node) -> bool:
    """Whether a backward has been through a loss, or through what it was just made from, as in `loss * len(batch)`."""
    for _ in range(_OPS_AFTER_A_LOSS):
        if node is None or is_leaf(node):
            break
        if freed_by(node):
            return True
        node = next((edge for edge, _ in node.next_functions if edge is not None), None)
    return False


def sums_spent(node: Node) -> bool:
    """Whether a total takes in a loss that has had its backward: this one, or the one that it took in last."""
    nodes = [node]
    for _ in range(2 * _OPS_AFTER_A_LOSS):
        nodes = [each for each in nodes if each is not None and not is_leaf(each)]
        if any(map(freed_by, nodes)):
            return True
        nodes = [edge for each in nodes if name_of(each) in _ARITHMETIC for edge, _ in each.next_functions]
    return False


def unnoted(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if _BUILT not in node.metadata]


def freed_or_older(nodes: Iterable[Node], clock: int) -> list[Node]:
    return [node for node in nodes if _FREED_BY in (notes := node.metadata) or notes[_BUILT].clock < clock]


def note_backward(nodes: Iterable[Node], backward: Backward, *, frees: bool, ran_all: bool) -> None:
    for node in nodes:
        notes = node.metadata
        notes.setdefault(_FIRST_BACKWARD, backward)
        if frees and _FREED_BY not in notes and (ran_all or is_freed(node)):
            notes[_FREED_BY] = backward


def behind(roots: Iterable[Node]) -> Graph:
    users: dict[Node, Node | None] = {}
    leaves = []
    pending = [(root, None) for root in roots if type(root) not in _ENDS]
    while pending:
        node, user = pending.pop()
        if node not in users:
            users[node] = user
            for edge, _ in node.next_functions:
                if type(edge) is _LEAF:
                    leaves.append(edge.variable)
                elif edge is not None:
                    pending.append((edge, node))
    return Graph(users, leaves)


def is_leaf(node: Node) -> bool:
    return type(node) is _LEAF


def name_of(node: Node) -> str:
    return type(node).__name__.rstrip("0123456789").removesuffix("Backward")


def device_of(node: Node) -> str | None:
    devices = (getattr(each, "device", None) for each in getattr(node, "_input_metadata", ()))
    return next((device.type for device in devices if device), None)


def saved_by(node: Node) -> Iterator[Saved]:
    """Leaves out what is freed or packed by a hook. Never runs a hook, and never raises torch's errors."""
    for slot, raw in _raw_saved(node):
        if CAN_READ_SAVED and raw.unpack_hook is None and isinstance(tensor := raw.data, torch.Tensor):
            yield Saved(slot, tensor)


def may_hide(node: Node, error: str) -> bool:
    """Whether `error` can be about a tensor that the node saved, and that `saved_by` does not show."""
    if name_of(node) == "CopySlices":
        return True
    objections = () if CAN_READ_SAVED else (objection_to(node, slot) for slot in _slots_of(type(node)))
    return any(objection and objection.partition(" Hint:")[0] in error for objection in objections)


def objection_to(node: Node, slot: str) -> str | None:
    """The error that torch would raise on reading this saved tensor."""
    try:
        getattr(node, "saved_tensors" if slot == "tensors" else sys.intern(f"_saved_{slot}"))
    except RuntimeError as error:
        return str(error)
    return None


def is_freed(node: Node) -> bool:
    if any(getattr(raw, "unpack_hook", None) is not None for _, raw in _raw_saved(node)):
        return False  # freeing drops the hooks too
    return any("a second time" in (objection_to(node, slot) or "") for slot in _slots_of(type(node)))


def was_needed(node: Node, slot: str, gradients: tuple[torch.Tensor | None, ...]) -> bool:
    """Whether the values in `slot` went into any of the `gradients` that the node has just computed."""
    if slot.startswith("running_"):
        return not getattr(node, "_saved_training", False)
    served: Iterable[int] = _NEEDED_FOR.get(name_of(node), {}).get(slot, range(len(gradients)))
    return any(gradients[index] is not None for index in served)


def _raw_saved(node: Node) -> Iterator[tuple[str, Any]]:
    for slot in _slots_of(type(node)):
        try:
            raw = getattr(node, sys.intern(_RAW + slot))
        except RuntimeError:  # a freed list
            continue
        for each in raw if isinstance(raw, tuple) else (raw,):
            yield slot, each


def _slots_of(kind: Any) -> tuple[str, ...]:
    # Custom Functions can be defined anew on each call, and the cache must not keep them.
    return ("tensors",) if issubclass(kind, torch._C._FunctionBase) else _slots_of_builtin(kind)


@cache
def _slots_of_builtin(kind: Any) -> tuple[str, ...]:
    return tuple(name.removeprefix(_RAW) for name in dir(kind) if name.startswith(_RAW))
