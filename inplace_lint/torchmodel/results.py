"""What an op returns: fresh tensors, views, or its own argument."""

from __future__ import annotations

from inplace_lint.interp import conditions
from inplace_lint.interp.values import Seq, Unknown
from inplace_lint.ops import arithmetic
from inplace_lint.ops.schema import Form
from inplace_lint.tape.events import History, Op, Protection, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Choice, External, Items, Value
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine

MAX_PIECES = 16
_PERMUTING = frozenset(["transpose", "t", "permute", "movedim", "moveaxis", "swapaxes", "swapdims", "adjoint"])
_SELECTING = frozenset(["narrow", "select", "diagonal", "as_strided"])
_RESHAPING = frozenset(["reshape", "reshape_as", "flatten", "ravel", "Flatten"])
_HALF = frozenset(("Tensor.half", "Tensor.bfloat16", "torch.half", "torch.float16", "torch.bfloat16"))
_FLOAT32 = (External("torch.float32"), External("torch.float"), External("torch.FloatTensor"))


def build(m: TorchMachine, op: Op, form: Form, written: Tensor | None, *, proven: bool) -> tuple[list[Tensor], Value]:
    """An op's outputs, and the value that holds them."""
    if written is not None:
        if op.name.rpartition(".")[2].removesuffix("_") in _PERMUTING:
            written.layout = "permuted"
        return [written], record.as_value(written)
    if form.result == "python":
        return [], Unknown(scalar=op.name.rpartition(".")[2] not in ("numpy", "tolist"))
    if arithmetic.kind_of(op.name) == "cast" and not _HALF.isdisjoint(
        (op.name, *map(_external_name, op.args.values()))
    ):
        m.memo.has_half_precision = True
    source = op.inputs[0].tensor if op.inputs and form.result != "fresh" else None
    if source is not None and _copies(op, source):
        source = None
    if source is not None and form.result == "same":
        return [source], record.as_value(source)

    def output(number: int) -> Tensor:
        base = (
            op.inputs[number].tensor if source and op.name == "torch.meshgrid" and number < len(op.inputs) else source
        )
        if base is None:
            tensor = record.new_tensor(m, op, number, tracked=number not in form.constant_outputs)
        else:
            tensor = _view_for(m, op, form, base, number)
        tensor.proven = proven
        return tensor

    if form.outputs == 1:
        tensor = output(0)
        if not op.inputs or op.name.endswith("_like") or ".new_" in op.name:
            _make_leaf(m, tensor, op)
        return [tensor], record.as_value(tensor)
    count = form.outputs if form.outputs > 0 else _count(op)
    outputs = [output(number) for number in range(count or 0)]
    values = Seq("tuple", [record.as_value(tensor) for tensor in outputs], fields=form.output_names)
    if count is None:
        values.open, values.more = True, lambda number: record.as_value(output(max(number, 0)))
    if form.output_groups:
        parts = iter(values.items)
        values.items = [
            next(parts) if n == 1 else Seq("tuple", [next(parts) for _ in range(n)]) for n in form.output_groups
        ]
    return outputs, values


def _external_name(value: Value) -> str:
    return value.name if isinstance(value, External) else ""


def _make_leaf(m: TorchMachine, tensor: Tensor, op: Op) -> None:
    if "requires_grad" in op.args:
        wanted = conditions.truth(m, op.args["requires_grad"])
        tensor.history = History(None, wanted, wanted, defined=op.site)


def _count(op: Op) -> int | None:
    for name, value in op.args.items():
        if name == "chunks" and isinstance(value, int) and 0 < value <= MAX_PIECES:
            return value
        if isinstance(value, Items) and not value.open and name.startswith(("split_size", "tensors")):
            return len(value.items)
    return None


def _copies(op: Op, source: Tensor) -> bool:
    """Whether an op that may return its argument's storage is likely to copy here."""
    name = op.name.rpartition(".")[2]
    if name == "contiguous":
        return source.layout != "contiguous" or source.protection == "expanded"
    if name in _RESHAPING:
        return source.layout == "permuted" or source.protection == "expanded"
    if name in ("to", "type", "cpu", "as_tensor", "type_as", "float", "double"):
        return source.protection == "expanded" or _converts(op, name, source)
    return False


def _converts(op: Op, name: str, source: Tensor) -> bool:
    given = [value for key, value in op.args.items() if key not in ("self", "data")]
    given = [item for value in given for item in (value.items if isinstance(value, Items) else [value])]
    if name in ("cpu", "double") or (name == "as_tensor" and not source.proven) or op.args.get("copy") is True:
        return True
    if any(isinstance(v, External) and v not in _FLOAT32 and v.name.startswith("torch.") for v in given):
        return True
    maker = source.made_by
    if "cuda" not in given and maker is not None and not source.history.needs_grad and _is_mask(maker):
        return name != "to" or any(v in _FLOAT32 or isinstance(v, (Unknown, Choice, Tensor)) for v in given)
    if name in ("float", "as_tensor") or "cpu" in given or any(v in _FLOAT32 for v in given):
        return False
    # A result is already on its device. Data, or a tensor just made, is probably on its way there.
    is_new = source.history.op is None and not source.history.doubt
    return is_new and source.storage.role in ("value", "foreign")


def _is_mask(maker: Op) -> bool:
    return maker.form is not None and bool(maker.inputs) and not maker.form.differentiable


def _view_for(m: TorchMachine, op: Op, form: Form, base: Tensor, number: int) -> Tensor:
    name = op.name.rpartition(".")[2]
    protection: Protection | None = None
    if form.result in ("protected", "expanded"):
        protection = "multi_output" if form.result == "protected" else "expanded"
    tensor = view(m, op, base, number, protection)
    if name in _PERMUTING or name == "unfold":
        tensor.layout = "permuted"
    elif name in _SELECTING or form.outputs != 1:
        select_part(tensor, is_leading=op.args.get("dim", 0) == 0 and name != "diagonal")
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


def select_part(tensor: Tensor, *, is_leading: bool) -> None:
    tensor.partial = True
    if not is_leading and tensor.layout == "contiguous":
        tensor.layout = "sliced"
    if tensor.protection == "expanded":  # the part may not overlap any more
        tensor.protection = tensor.protected_by = None
