"""Linear, `matmul` and `einsum` reshape their operands for one matrix product, and save the copy if that makes one."""

from __future__ import annotations

import re

from inplace_lint.interp.values import Value
from inplace_lint.ops import arithmetic
from inplace_lint.tape import axes, sizes, strides
from inplace_lint.tape.events import Input, Op, Tensor
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.tape.layouts import Layout
from inplace_lint.torchmodel.state import TorchMachine

_BATCH_OF_ONE = "the batch has one sample"
_LABEL = re.compile(r"\.\.\.|[A-Za-z]")


def saves_a_copy(op: Op, edge: Input) -> bool:
    name = arithmetic.plain_name(op.name)
    tensor = edge.tensor
    if name == "einsum":
        return _einsum_copies(op, edge)
    if tensor.layout == "contiguous":
        return False
    if name == "linear":
        return edge.param == "input" and not _merges(tensor, spared=1)
    if name == "matmul" and len(op.inputs) == 2:
        is_folded = edge is op.inputs[0] and op.inputs[1].tensor.history.leaf and _rank(op.inputs[1].tensor) == 2
        return not _merges(tensor, spared=1 if is_folded else 2)
    return False


def batch_of_one(m: TorchMachine, op: Op, edge: Input) -> Guard:
    """When `linear(x.permute(1, 0, 2))` needs no copy after all. The batch is the axis that is outermost in memory."""
    layout = edge.tensor.layout
    shape = sizes.sizes_of(edge.tensor)
    if arithmetic.plain_name(op.name) != "linear" or not isinstance(layout, tuple):
        return NEVER
    batch = layout.index(max(filter(None, layout)))
    others = tuple(stride for axis, stride in enumerate(layout[:-1]) if axis != batch)
    if (shape and isinstance(shape[batch], int)) or not strides.can_merge(others):
        return NEVER
    return when_batch_is_one(m)


def when_batch_is_one(m: TorchMachine) -> Guard:
    known = (guard for guard, text in m.tape.defaults.items() if text == _BATCH_OF_ONE)
    is_larger = next(known, None) or m.guards.fresh()
    m.tape.defaults[is_larger] = _BATCH_OF_ONE
    m.tape.guesses.for_inference.add(is_larger)
    return m.guards.negate(is_larger)


def _rank(tensor: Tensor) -> int | None:
    shape = sizes.sizes_of(tensor)
    return None if shape is None else len(shape)


def _merges(tensor: Tensor, spared: int) -> bool:
    """Whether all the axes but the last few can be viewed as one."""
    if isinstance(tensor.layout, tuple):
        return strides.can_merge(tensor.layout[:-spared])
    # Of unknown rank. A transposition that names a third axis has moved one of the two that a Linear merges.
    pair = axes.swapped(tensor.made_by) if tensor.made_by else None
    return spared > 1 or pair is None or all(-3 < axis < 2 for axis in pair)


def _terms(equation: Value) -> tuple[list[list[str]], list[str]] | None:
    """The labels of each operand and of the result."""
    if not isinstance(equation, str):
        return None
    left, arrow, right = equation.partition("->")
    terms = [_LABEL.findall(term) for term in left.split(",")]
    labels = [label for term in terms for label in term]
    implied = sorted({label for label in labels if labels.count(label) == 1 or label == "..."})
    return terms, _LABEL.findall(right) if arrow else implied


def _groups(op: Op) -> tuple[list[str], list[str], list[str], list[str]] | None:
    """For a product of two: the labels of the batch, of the left operand alone, of the right one, and of the sum."""
    parsed = _terms(op.args.get("equation"))
    if parsed is None or len(parsed[0]) != 2 or len(op.inputs) != 2:
        return None
    (left, right), result = parsed
    if not set(result) <= {*left, *right}:  # torch refuses it
        return None
    return (
        [label for label in result if label in left and label in right],
        [label for label in result if label not in right],
        [label for label in result if label not in left],
        sorted(set(left).intersection(right).difference(result)),
    )


def _einsum_copies(op: Op, edge: Input) -> bool:
    groups = _groups(op)
    parsed = _terms(op.args.get("equation"))
    if groups is None or parsed is None:
        return False
    side = op.inputs.index(edge)
    labels = parsed[0][side]
    own = (groups[0], groups[1 + side], groups[3])
    if set(labels).difference(*own):  # summed first, into a new tensor
        return True
    if not groups[3]:  # with nothing to sum, it only multiplies
        return False
    is_loose = "..." in labels and edge.tensor.layout == "contiguous"
    given = strides.contiguous((None,) * len(labels)) if is_loose else strides.of(edge.tensor, len(labels))
    if given is None:
        return False
    by_label = dict(zip(labels, given, strict=True))
    return not all(strides.can_merge(tuple(by_label[label] for label in group)) for group in own)


def layout_of_einsum(op: Op) -> Layout:
    """A matrix product comes out as batch, rows and columns, and is then permuted."""
    groups = _groups(op)
    parsed = _terms(op.args.get("equation"))
    if groups is None or parsed is None or not groups[3]:
        return "contiguous"
    (batch, rows, columns, _), result = groups, parsed[1]
    if rows and columns and result.index(columns[-1]) < result.index(rows[0]):
        rows, columns = columns, rows
    order = batch + rows + columns
    if order == result or "..." in result:
        return "contiguous" if order == result else "permuted"
    by_label = dict(zip(order, strides.contiguous((None,) * len(order)), strict=True))
    return tuple(by_label[label] for label in result)


def permutation_in(equation: Value) -> list[int] | None:
    """The order in which an einsum of one operand gives its axes, if it sums none. It is empty if not known."""
    parsed = _terms(equation)
    if parsed is None or len(parsed[0]) != 1 or set(parsed[0][0]) != set(parsed[1]):
        return None
    (labels,), result = parsed
    return [labels.index(label) for label in result] if len(labels) == len(result) and "..." not in labels else []
