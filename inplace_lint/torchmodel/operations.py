"""Python's operators and builtins, where their operands are or may be tensors. Each gives ABSENT otherwise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from inplace_lint.interp import registry, unknowns
from inplace_lint.interp.values import Args, Instance, LazySequence, Seq, Unknown, Value
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import ABSENT, External, SliceValue
from inplace_lint.torchmodel import duck_typing, ops, record, tensors, training
from inplace_lint.torchmodel.state import TorchMachine, role

TENSOR = External("torch.Tensor")
# Code from before the two merged tests for `Variable`.
registry.HOST_TYPES.update(dict.fromkeys((TENSOR.name, "torch.autograd.Variable", "torch.FloatTensor"), TENSOR.name))
registry.FUNCTIONS["torch.is_tensor"] = lambda m, args: registry.FUNCTIONS["isinstance"](m, Args([args.get(0), TENSOR]))


def operate(m: TorchMachine, operation: str, *operands: Value) -> Value:
    return _OPERATIONS[operation](m, *operands)


def _is_followed(value: Value) -> bool:
    return record.is_tensor(value) or record.may_be_tensor(value)


def _binary(symbol: str, m: TorchMachine, left: Value, right: Value) -> Value:
    if not (_is_followed(left) or _is_followed(right)):
        cut = None if symbol in ops.COMPARISONS else getattr(left, "cut", None) or getattr(right, "cut", None)
        is_scalar = all(not isinstance(it, Unknown) or it.scalar for it in (left, right))
        return ABSENT if cut is None else Unknown(scalar=is_scalar, cut=cut)
    return (ops.comparison if symbol in ops.COMPARISONS else ops.operator)(m, symbol, left, right)


def _augmented(symbol: str, m: TorchMachine, target: Value, operand: Value) -> Value:
    if record.is_tensor(target) or (record.may_be_tensor(target) and not isinstance(operand, (Seq, str))):
        return ops.augmented(m, symbol, target, operand)
    if isinstance(target, Unknown):
        m.memo.note_unknown_write(target)
    return ABSENT


def _unary(method: str, m: TorchMachine, operand: Value) -> Value:
    return ops.call_named(m, f"Tensor.{method}", operand) if _is_followed(operand) else ABSENT


def _is_array_index(index: Value) -> bool:
    if isinstance(index, Seq) and index.kind == "tuple":
        return any(isinstance(part, SliceValue) or part is Ellipsis or part is None for part in index.items)
    return index is None or index is Ellipsis or record.is_tensor(index)


def _get_item(m: TorchMachine, owner: Tensor | Unknown, index: Value) -> Value:
    if type(index) is int and isinstance(owner, Unknown) and owner.describes and owner.describes[1] == "shape":
        return tensors.size_in(m, owner, index)
    is_array = record.is_tensor(owner) or (_is_array_index(index) and not (isinstance(owner, Unknown) and owner.scalar))
    return tensors.index(m, owner, index) if is_array else ABSENT


def _set_item(m: TorchMachine, owner: Tensor | Unknown, index: Value, value: Value) -> Value:
    if record.is_tensor(owner) or _is_array_index(index):
        tensors.assign_index(m, owner, index, value)
        return None
    if isinstance(owner, Unknown):
        m.memo.note_unknown_write(owner)
    return ABSENT


def _truth(m: TorchMachine, value: Value) -> Value:
    if not isinstance(value, Tensor):
        return ABSENT
    return m.boolean(m.guards.fresh()) if value.storage.flag is None else m.narrow(value.storage.flag)


def _is_same(_: TorchMachine, left: Value, right: Value) -> Value:
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return left.history is right.history and left.is_view == right.is_view
    return ABSENT


def _is_instance(_: TorchMachine, value: Value, cls: Value) -> Value:
    if cls != External("torch.nn.Parameter"):
        return ABSENT
    if isinstance(value, Unknown) and value.known is not None and value.known.is_result:
        return False
    return value.storage.role == "parameter" if isinstance(value, Tensor) else ABSENT


@registry.implements("torch.utils.data.DataLoader", "torch.utils.data.dataloader.DataLoader")
def _data_loader(m: TorchMachine, args: Args) -> Value:
    loader = duck_typing.opaque_call(m, args)
    role(loader).is_loader = True
    return loader


def _iterate(m: TorchMachine, value: Value) -> Value:
    if isinstance(value, Unknown) and value.role is not None and value.role.is_loader:  # each epoch has new batches
        return LazySequence(lambda *_: unknowns.fresh_part(m, value, value.name), unknowns.length(value))
    return tensors.rows(m, value) if record.is_tensor(value) else ABSENT


def _copy_role(m: TorchMachine, original: Unknown | Instance, copy: Unknown | Instance) -> Value:
    old = role(original)
    weights = old.weights and tensors.duplicate(m, old.weights)
    copy.role = replace(old, weights=weights, optimizer=None, kind=None, is_layer=old.is_layer or m.managed_depth > 0)
    return None


_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{symbol: partial(_binary, symbol) for symbol in (*ops.ARITHMETIC, *ops.COMPARISONS)},
    **{f"{symbol}=": partial(_augmented, symbol) for symbol in ops.ARITHMETIC},
    "neg": partial(_unary, "neg"),
    "invert": partial(_unary, "__invert__"),
    "abs": partial(_unary, "abs"),
    "float": partial(_unary, "item"),
    "getitem": _get_item,
    "setitem": _set_item,
    "bool": _truth,
    "is": _is_same,
    "isinstance": _is_instance,
    "type": lambda *_: TENSOR,
    "len": lambda m, it: tensors.size(m, it, 0) if isinstance(it, Tensor) else ABSENT,
    "iter": _iterate,
    "hasattr": lambda _, it, name: tensors.has_attribute(it, name) if isinstance(it, Tensor) else ABSENT,
    "deepcopy": tensors.duplicate,
    "copied": _copy_role,
    "use up": training.note_iteration,
    # Only an annotation calls it a tensor, and tuples of tensors are often annotated so.
    "may_be_tuple": lambda _, it: it.tensor is not None and not it.tensor.was_read,
}
