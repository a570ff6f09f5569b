"""What the operands of an edit must be on every run: tensors, to be cloned, and of one dtype, to be added anew."""

from __future__ import annotations

import re
from functools import reduce
from operator import or_

from inplace_lint.fix.premises import CERTAIN, NO_OUTSIDE_ARRAYS, ONE_PRECISION, UNPROVEN, Premises
from inplace_lint.fix.remedies.callees import has_no_other_callers
from inplace_lint.fix.remedies.members import ASSIGNED, uses_of
from inplace_lint.fix.remedies.source_index import dotted
from inplace_lint.fix.remedies.tape_index import TapeIndex, remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import UNKNOWN_MODULE, Op, Storage, Tensor, Write
from inplace_lint.tape.operands import LITERALS, Choice, Symbol

_CONVERSIONS = ("Tensor.float", "Tensor.type", "Tensor.type_as")
_NEVER_AUTOCAST = re.compile(r"(add|sub|mul|div|neg|abs|clamp\w*|relu|sigmoid|tanh|(un)?squeeze|t|transpose)_")
MAX_DEPTH = 8


@remembered
def is_always_tensor(index: TapeIndex, path: str, node: ir.Node, depth: int = 0) -> Premises:
    """That no other caller, and no branch that did not run, makes an expression a number or an array."""
    if depth > MAX_DEPTH:
        return UNPROVEN
    if _needs_tensor(index, path, node):
        return CERTAIN
    if isinstance(node, ir.BinOp):
        sides = [is_always_tensor(index, path, side, depth + 1) for side in (node.left, node.right)]
        return min(sides, key=lambda premises: (premises >= UNPROVEN, len(premises)))
    if isinstance(node, (ir.Call, ir.Compare, ir.UnaryOp, ir.Subscript)) or index.ops_at(node):
        return CERTAIN if index.ops_at(node) or index.callees_at(node) else UNPROVEN
    uses = uses_of(index, path, node, ASSIGNED)
    return uses.premises | _holds_tensors(index, path, uses.mentions[0], depth) if uses.mentions else UNPROVEN


@remembered
def _holds_tensors(index: TapeIndex, path: str, first: ir.Node, depth: int) -> Premises:
    source, premises = index.source(path), CERTAIN
    uses = uses_of(index, path, first, ASSIGNED)
    for target in uses.bindings:
        binder = source.binder(target)
        value = source.value_of(target) or (binder.value if isinstance(binder, ir.Assign) else None)
        if isinstance(target, ir.Param):
            function = source.parent[target]
            assert isinstance(function, ir.Function)
            if not any(_needs_tensor(index, path, each) for each in uses.mentions):
                premises |= has_no_other_callers(index, path, function)
        elif value is not None and not (isinstance(value, ir.Const) and value.value is None):
            sides = (value.left, value.right) if isinstance(value, ir.BinOp) else ()
            if dotted(target) not in map(dotted, sides):
                premises |= is_always_tensor(index, path, value, depth + 1)
    return premises


def _needs_tensor(index: TapeIndex, path: str, node: ir.Node) -> bool:
    """Whether an expression is the subject of a method, a function or a layer of torch."""
    source = index.source(path)
    parent = source.parent[node]
    call = source.parent[parent] if isinstance(parent, ir.Attribute) else parent
    is_subject = isinstance(call, ir.Call) and (call.func is parent or call.args[:1] == (node,))
    return is_subject and any(op.form is not None or op.name == UNKNOWN_MODULE for op in index.ops_at(call))


def keeps_dtype(index: TapeIndex, write: Write) -> Premises:
    """That a write's op, out of place, would not promote its result to the dtype of another operand."""
    op, site = write.op, write.op.site
    given = site.node.value if isinstance(site.node, ir.AugAssign) else site.node
    operands = [*given.args, *given.keywords] if given is site.node and isinstance(given, ir.Call) else [given]
    operands = operands if op.name.startswith("Tensor.") else operands[1:]
    if not any(isinstance(part, ir.Name) for operand in operands for part in walk(operand)):
        return CERTAIN if _NEVER_AUTOCAST.fullmatch(op.name.rpartition(".")[2]) else ONE_PRECISION
    own, others = _origins(index, write.tensor), 0
    for edge in op.inputs:
        others |= _origins(index, edge.tensor) if op.form and edge.param in op.form.differentiable else 0
    params = [param for param in site.function.params if param.name != "self"] if site.function else []
    if others & (~own | _converted(index)) or not all(map(_is_followed, op.args.values())):
        return UNPROVEN
    return ONE_PRECISION | (NO_OUTSIDE_ARRAYS if len(params) > 1 else CERTAIN)


def _is_followed(value: object) -> bool:
    if isinstance(value, Choice):
        return all(_is_followed(option) for _, option in value.options)
    if isinstance(value, Symbol):
        return value.scalar or value.tensor is not None
    return isinstance(value, (Tensor, *LITERALS))


@remembered
def _converted(index: TapeIndex) -> int:
    """The origins that something converts, so that what is computed from them need not be as wide as they are."""
    found = 0
    for op in index.tape.ops:
        if op.inputs and (op.name in _CONVERSIONS or "dtype" in op.args):
            found |= _origins(index, op.inputs[0].tensor)
    return found


def _origins(index: TapeIndex, tensor: Tensor) -> int:
    """One bit for each tensor of unknown dtype that a tensor is computed from."""
    return _Origins.on(index).of(tensor)


class _Origins:
    def __init__(self, ops: list[Op]) -> None:
        self._storages: dict[Storage, int] = {}
        self._ops: dict[Op, int] = {}
        for op in ops:
            if (op.form is not None or op.name == UNKNOWN_MODULE) and not isinstance(op.args.get("dtype"), Symbol):
                self._ops[op] = reduce(or_, (self.of(edge.tensor) for edge in op.inputs), 0)

    @staticmethod
    @remembered
    def on(index: TapeIndex) -> _Origins:
        return _Origins(index.tape.ops)

    def of(self, tensor: Tensor) -> int:
        storage = tensor.storage
        if storage not in self._storages:
            maker, unknown = tensor.storage_maker, 1 << len(self._storages)
            is_state = storage.role in ("parameter", "buffer")
            self._storages[storage] = self._ops.get(maker, unknown) if maker else 0 if is_state else unknown
        return self._storages[storage]
