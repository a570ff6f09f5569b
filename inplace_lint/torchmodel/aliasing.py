"""Whether an op that may return its argument's storage does so, and how its result lies in memory."""

from __future__ import annotations

from inplace_lint.ops import arithmetic
from inplace_lint.ops.schema import Form
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, last_name
from inplace_lint.tape import axes, dtypes, sizes, strides
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.layouts import Layout
from inplace_lint.tape.operands import Choice, External, Items, SliceValue, Symbol

MAX_OPS_TO_UNSEEN = 8

_RESHAPING = frozenset(("reshape", "reshapeas", "flatten", "ravel"))
CHANNELS_LAST = strides.as_layout(tuple(strides.contiguous((None,) * 4)[axis] for axis in (0, 3, 1, 2)))
_SEQUENCE_FIRST = ("torch.nn.LSTM", "torch.nn.GRU", "torch.nn.RNN", "torch.nn.MultiheadAttention")
_BATCH_FIRST = strides.as_layout(tuple(strides.contiguous((None,) * 3)[axis] for axis in (1, 0, 2)))


def copies(op: Op, source: Tensor) -> bool:
    """Where the source does not settle it and the answer is no, `op.guess` says what was assumed."""
    name = arithmetic.plain_name(op.name)
    if name in _RESHAPING:
        return source.protection == "expanded" or _reshape_copies(op, name, source)
    if name == "contiguous":
        if source.layout != "contiguous" or source.protection == "expanded" or _asks_for_a_format(op):
            return True
        op.guess = "`contiguous` is given a contiguous tensor, and so does not copy" if _is_unseen(source) else ""
    elif op.form is not None and op.form.result == "same" and arithmetic.kind_of(op.name) in ("cast", "copy"):
        return source.protection == "expanded" or _converts(op, name, source)
    return False


def copies_only_for_a_batch(op: Op, source: Tensor) -> bool:
    """`x.transpose(0, 1).contiguous()` is a view if one of those axes has a single element, as in a last batch."""
    swap = source.made_by
    if swap is None or source.base is None or arithmetic.plain_name(op.name) not in ("contiguous", *_RESHAPING):
        return False
    order = axes.swapped(swap) or axes.numbers(swap.args.get("dims")) or []
    is_of_leading_axes = sorted(order[:2]) == [0, 1] and order[2:] == [*range(2, len(order))]
    if not is_of_leading_axes or not swap.inputs or swap.inputs[0].tensor.layout != "contiguous":
        return False
    return source.protection is None and not all(isinstance(it, int) for it in (sizes.sizes_of(source) or [None])[:2])


def needs_no_cast(op: Op, source: Tensor) -> bool:
    """`long()`, `half()` and the like are probed on float32, which they copy."""
    wanted = dtypes.requested(op)
    return wanted is not None and wanted == dtypes.dtype_of(source)


def _asks_for_a_format(op: Op) -> bool:
    wanted = op.args.get("memory_format")
    return isinstance(wanted, External) and "channels_last" in wanted.name


def _reshape_copies(op: Op, name: str, source: Tensor) -> bool:
    if _splits_last_axis(op):
        return False
    if isinstance(source.layout, tuple):
        return strides.reshaped(op, source) is None
    if source.layout == "permuted" or (source.layout == "sliced" and _merges_across_a_slice(op, name, source)):
        return True
    if source.layout == "sliced" or _is_unseen(source):
        op.guess = f"`{op.name.rpartition('.')[2]}` gives a view, which depends on strides that the code does not show"
    return False


def _splits_last_axis(op: Op) -> bool:
    """As `x.float().reshape(*x.shape[:-1], -1, 2)` does, which is a view whatever the strides of `x`."""
    match op.site.node:
        case ir.Call(func=ir.Attribute(value=receiver), args=(ir.Starred(value=ir.Subscript() as leading), *_)):
            while isinstance(receiver, ir.Call) and arithmetic.kind_of(last_name(receiver)) == "cast":
                receiver = getattr(receiver.func, "value", receiver.func)
            is_own = isinstance(receiver, ir.Name) and dotted_name(leading.value) == f"{receiver.id}.shape"
            return is_own and _is_all_but_last(leading.index)
    return False


def _is_all_but_last(index: ir.Node) -> bool:
    match index:
        case ir.Slice(lower=None, upper=ir.Const(value=-1), step=None):
            return True
    return False


def _merges_across_a_slice(op: Op, name: str, source: Tensor) -> bool:
    """As `x[:, 1:].reshape(-1, n)` does, whatever the rank of `x`."""
    parts = axes.parts_of(source.made_by.args.get("index")) if source.made_by else ()
    cuts = [at for at, part in enumerate(parts) if isinstance(part, SliceValue) and not axes.keeps_all(part)]
    wanted = sizes.listed(op.args.get("shape"))
    if wanted == (None,) or (name in ("flatten", "ravel") and axes.rank_after_flatten(op) == 1):
        return bool(cuts) or (source.made_by is not None and "index" not in source.made_by.args)
    return cuts == [1] and parts[0] is not Ellipsis and wanted is not None and wanted[:1] == (None,)


def _is_unseen(tensor: Tensor) -> bool:
    """Whether a tensor has the strides of one that was made out of sight."""
    for _ in range(MAX_OPS_TO_UNSEEN):
        maker = tensor.storage_maker
        if tensor.storage.role != "value" or maker is None or maker.form is None:
            return tensor.storage.role == "foreign"
        if maker.form.strides != "kept" or not maker.inputs:
            break
        tensor = maker.inputs[0].tensor
    return False


def _converts(op: Op, name: str, source: Tensor) -> bool:
    given = [value for key, value in op.args.items() if key not in ("self", "data", "obj")]
    given = [item for value in given for item in (value.items if isinstance(value, Items) else [value])]
    is_wrapped = name in ("astensor", "asarray")
    if name == "cpu" or (is_wrapped and not source.proven) or op.args.get("copy") is True or _asks_for_a_format(op):
        return True
    wanted = dtypes.requested(op)
    if wanted is not None or not (dtypes.moves_only(op) or (is_wrapped and "dtype" not in op.args)):
        own = dtypes.dtype_of(source)
        if (wanted or "float32") != (own or "float32"):  # what is not known is taken to be float32
            return True
        if wanted is None or own is None:
            op.guess = f"`{op.name.rpartition('.')[2]}` is given a tensor of that dtype already, and so does not copy"
    maker = source.made_by
    if "cuda" not in given and maker is not None and not source.history.needs_grad and _is_mask(maker):
        return wanted is None and any(isinstance(value, (Symbol, Choice, Tensor)) for value in given)
    if is_wrapped or "cpu" in given or (wanted is not None and len(given) <= 1 and name != "typeas"):
        return False
    # A result is already on its device. Data, or a tensor just made, is probably on its way there.
    is_new = source.history.op is None and not source.history.doubt
    return is_new and source.storage.role in ("value", "foreign")


def _is_mask(maker: Op) -> bool:
    return maker.form is not None and bool(maker.inputs) and not maker.form.differentiable


def layout_of_fresh(op: Op, form: Form) -> Layout:
    """The layout of an op's first output, if that has a storage of its own."""
    if op.name in _SEQUENCE_FIRST:
        return _BATCH_FIRST if op.args.get("batch_first") is True else "contiguous"
    if "memory_format" in op.args and op.args["memory_format"] == External("torch.channels_last"):
        return CHANNELS_LAST
    if form.strides == "permuted":
        return "permuted"
    for edge in op.inputs:
        if edge.tensor.layout != "contiguous":
            return _from_strided(op, form)
    return "contiguous"


def _from_strided(op: Op, form: Form) -> Layout:
    name = arithmetic.plain_name(op.name)
    first = op.inputs[0].tensor
    if name.startswith("conv") and any(edge.tensor.layout == CHANNELS_LAST for edge in op.inputs):
        return CHANNELS_LAST
    if form.result != "fresh":  # it copied after all
        return "contiguous" if name == "contiguous" or name in _RESHAPING else strides.kept(first.layout)
    if form.strides != "kept":
        # Attention's kernel needs a dense last axis, so the probe cannot see that it keeps the order of the others.
        is_attention = name == "scaleddotproductattention" and not op.args.get("dropout_p")
        is_kept = is_attention or (first.layout == CHANNELS_LAST and name.endswith("2d"))
        return strides.kept(first.layout) if is_kept else "contiguous"
    # The first operand decides, unless it is broadcast.
    operands = [edge.tensor for edge in op.inputs]
    shape = sizes.of_result(op)
    if shape is not None:
        full = (it for it in operands if _wide_axes(sizes.sizes_of(it)) == _wide_axes(shape))
    else:
        full = (it for it in operands if it.storage.role in ("value", "foreign") or it.layout != "contiguous")
    layout = strides.kept(next(full, first).layout)
    return "permuted" if isinstance(layout, tuple) and shape is not None and len(layout) != len(shape) else layout


def _wide_axes(shape: sizes.Sizes | None) -> list[bool] | None:
    return None if shape is None else [size != 1 for size in shape]


def overlaps(op: Op, base: Tensor) -> bool:
    """Whether an `expand` may repeat an element. One that only adds axes of size 1 does not."""
    wanted = sizes.of_result(op)
    given = wanted and sizes.sizes_of(base)
    return not wanted or given is None or wanted != (1,) * (len(wanted) - len(given)) + given
