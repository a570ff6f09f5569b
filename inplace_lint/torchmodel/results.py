"""What an op returns: fresh tensors, views, or its own argument."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from inplace_lint.interp import conditions
from inplace_lint.interp.values import Seq, Unknown, Value
from inplace_lint.ops import arithmetic
from inplace_lint.ops.schema import Form
from inplace_lint.tape import axes, dtypes, sizes, strides
from inplace_lint.tape.events import History, Op, Protection, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Choice, Items
from inplace_lint.torchmodel import aliasing, products, record
from inplace_lint.torchmodel.state import TorchMachine

MAX_PIECES = 16
_EXPORTS = ("item", "numpy", "tolist")
_SELECTING = frozenset(["narrow", "select", "diagonal", "asstrided"])


def build(m: TorchMachine, op: Op, form: Form, written: Tensor | None, *, proven: bool) -> tuple[list[Tensor], Value]:
    """An op's outputs, and the value that holds them."""
    if written is not None:
        if form.metadata_only:
            is_moved = axes.is_permutation(arithmetic.plain_name(op.name)) or written.layout != "contiguous"
            written.layout = "permuted" if is_moved else "contiguous"
            sizes.declare(written, None)
        return [written], record.as_value(written)
    if form.result == "python":
        name = op.name.rpartition(".")[2]
        return [], Unknown(scalar=name not in ("numpy", "tolist"), cut=op if name in _EXPORTS else None)
    source = op.inputs[0].tensor if op.inputs and form.result != "fresh" else None
    if source is not None and aliasing.copies(op, source):
        if source.storage.saves and aliasing.copies_only_for_a_batch(op, source):
            return _view_or_copy(m, op, source, proven=proven)
        source = None
    if dtypes.is_conversion(op.name) and op.inputs:
        _note_cast(m, op)
        if form.result == "fresh" and len(op.inputs) == 1 and aliasing.needs_no_cast(op, op.inputs[0].tensor):
            return [op.inputs[0].tensor], record.as_value(op.inputs[0].tensor)
    if source is not None and form.result == "same":
        same = record.alias(source, op) if op.guess else source
        return [same], record.as_value(same)
    if form.outputs != 1:
        return _several(op, form, partial(_output, m, op, form, source, proven))
    tensor = _output(m, op, form, source, proven, 0)
    if not op.inputs or op.name.endswith("_like") or ".new_" in op.name:
        _make_leaf(m, tensor, op)
    return [tensor], record.as_value(tensor)


def _output(m: TorchMachine, op: Op, form: Form, source: Tensor | None, proven: bool, number: int) -> Tensor:
    base = op.inputs[number].tensor if source and op.name == "torch.meshgrid" and number < len(op.inputs) else source
    if base is None:
        tensor = record.new_tensor(m, op, number, tracked=number not in form.constant_outputs)
        if not number:
            is_einsum = op.name == "torch.einsum"
            tensor.layout = products.layout_of_einsum(op) if is_einsum else aliasing.layout_of_fresh(op, form)
    else:
        tensor = _view_for(m, op, form, base, number)
    tensor.proven = proven
    return tensor


def _several(op: Op, form: Form, output: Callable[[int], Tensor]) -> tuple[list[Tensor], Value]:
    count = form.outputs if form.outputs > 0 else _count(op)
    outputs = [output(number) for number in range(count or 0)]
    values = Seq("tuple", [record.as_value(tensor) for tensor in outputs], fields=form.output_names)
    if count is None:
        values.open = True
        values.more = lambda number: record.as_value(output(max(number, 0)))
    if form.output_groups:
        parts = iter(values.items)
        values.items = [
            next(parts) if n == 1 else Seq("tuple", [next(parts) for _ in range(n)]) for n in form.output_groups
        ]
    return outputs, values


def _view_or_copy(m: TorchMachine, op: Op, source: Tensor, *, proven: bool) -> tuple[list[Tensor], Value]:
    is_one = products.when_batch_is_one(m)
    options = [(is_one, view(m, op, source)), (m.guards.negate(is_one), record.new_tensor(m, op))]
    for _, tensor in options:
        tensor.layout = "contiguous"
        tensor.proven = proven
    return [], m.narrow(Choice([(guard, record.as_value(tensor)) for guard, tensor in options]))


def _note_cast(m: TorchMachine, op: Op) -> None:
    wanted = dtypes.requested(op)
    if wanted in dtypes.HALVES:
        m.memo.has_half_precision = True
    elif wanted in dtypes.WHOLE:
        op.tracked = NEVER
        for edge in op.inputs:
            edge.flows = NEVER


def _make_leaf(m: TorchMachine, tensor: Tensor, op: Op) -> None:
    if "requires_grad" in op.args:
        wanted = conditions.truth(m, op.args["requires_grad"])
        tensor.history = History(None, wanted, wanted, defined=op.site, since=op.time)


def _count(op: Op) -> int | None:
    for name, value in op.args.items():
        if name == "chunks" and isinstance(value, int) and 0 < value <= MAX_PIECES:
            return value
        if isinstance(value, Items) and not value.open and name.startswith(("split_size", "tensors")):
            return len(value.items)
    return None


def _view_for(m: TorchMachine, op: Op, form: Form, base: Tensor, number: int) -> Tensor:
    protection: Protection | None = None
    if form.result == "protected":
        protection = "multi_output"
    elif form.result == "expanded" and (form.outputs != 1 or aliasing.overlaps(op, base)):
        protection = "expanded"
    tensor = view(m, op, base, number, protection)
    tensor.layout = strides.of_view(op, base)
    if arithmetic.plain_name(op.name) in _SELECTING or form.outputs != 1:
        select_part(tensor)
    return tensor


def view(m: TorchMachine, op: Op, base: Tensor, number: int = 0, protection: Protection | None = None) -> Tensor:
    tensor = record.alias(base, op, number)
    tensor.is_view = True
    if op.grad_mode == NEVER:
        # Torch forbids writing to this view later with gradients on, if its base needs them.
        tensor.history = History()
        is_guarded = base.history.needs_grad != NEVER or base.protection == "no_grad"
        protection = protection if protection == "expanded" else "no_grad" if is_guarded else None
    if protection is not None and not (protection == "expanded" and base.protection and op.grad_mode == ALWAYS):
        tensor.protection, tensor.protected_by = protection, op
    return tensor


def select_part(tensor: Tensor) -> None:
    tensor.partial = True
    if tensor.protection == "expanded":  # the part may not overlap any more
        tensor.protection = tensor.protected_by = None
