"""What one function's source shows of an expression on every run, and not only on the tape's.

Each answer is None, or else the patterns of code elsewhere that would belie it. Only layers have any.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TypeAlias

from inplace_lint.fix.remedies.layers import bindings_of, layers_of
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.ops import table
from inplace_lint.ops.schema import Row
from inplace_lint.rules.queries import remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import SourceIndex, root_name
from inplace_lint.syntax.walk import last_name, walk

Unless: TypeAlias = frozenset[str] | None

CERTAIN: frozenset[str] = frozenset()
MAX_DEPTH = 8
# These copy at the table's dtype and shape, and may return or share their argument's memory at others.
_MAY_ALIAS = re.compile(
    r"c?double|cfloat|c?half|bfloat16|long|int|short|char|byte|bool|sum_to_size|broadcast_tensors|cartesian_prod"
    r"|to_\w+|coalesce|dequantize|numpy|einsum"
)
# NumPy's arrays have these methods too, and no `clone`.
_OF_ARRAYS = re.compile(
    r"all|any|arg\w+|clip|cum(sum|prod)|diagonal|dot|flatten|max|mean|min|nonzero|prod|ravel|repeat|reshape|round"
    r"|sort|squeeze|std|sum|swapaxes|take|trace|transpose|var|view|item|tolist"
)


def all_of(answers: Iterable[Unless]) -> Unless:
    found = CERTAIN
    for answer in answers:
        if answer is None:
            return None
        found |= answer
    return found


def is_unshared(index: TapeIndex, path: str, node: ir.Node | None, depth: int = 0) -> Unless:
    """That nothing else holds the memory of an expression's value."""
    source = index.source(path)
    if node is None or depth > MAX_DEPTH or index.runs_user_code(node):
        return None
    if isinstance(node, ir.Name):
        statement = source.statement(node)
        is_replaced = isinstance(statement, ir.Assign) and _only_target(statement) == node.id
        return is_unshared(index, path, made_just_before(source, node), depth + 1) if is_replaced else None
    if isinstance(node, ir.BinOp):
        return CERTAIN if index.ops_at(node) else None
    if not isinstance(node, ir.Call):
        return None
    if (unless := makes_new(index, path, node)) is not None:
        return unless
    # `self.relu(self.conv(x))` is unshared even if the ReLU works in place, or is replaced by a layer that does.
    ops = index.ops_at(node)
    if layers := layers_of(index, path, node.func):
        are_of_torch = all(_layer_row(each) for row in layers.options for each in row)
        passes_on = are_of_torch and all(op.form and op.form.result in ("fresh", "same") for op in ops)
    else:
        passes_on = all(op.form and "input" in op.form.writes for op in ops)
    if not node.args or not passes_on:
        return None
    return all_of([_is_fixed(index, path, node), is_unshared(index, path, node.args[0], depth + 1)])


def made_just_before(source: SourceIndex, name: ir.Name) -> ir.Node | None:
    """What the statement before assigned to a variable, if this is the only place where its own statement reads it."""
    statement = source.statement(name)
    block = source.block(statement)
    read = statement.value if isinstance(statement, ir.Assign) else statement
    if not block or statement is block[0] or source.is_captured(name):
        return None
    if any(isinstance(each, ir.Name) and each.id == name.id and each is not name for each in walk(read)):
        return None
    if any(isinstance(each, ir.Comprehension) for each in source.ancestors(name)):
        return None
    before = block[block.index(statement) - 1]
    return before.value if isinstance(before, ir.Assign) and _only_target(before) == name.id else None


def _only_target(statement: ir.Assign) -> str | None:
    target, *others = statement.targets
    return target.id if isinstance(target, ir.Name) and not others else None


def makes_new(index: TapeIndex, path: str, call: ir.Call, *, at_once: bool = False) -> Unless:
    """That a call returns none of its arguments' memory. `at_once` asks that of the first layer of a `Sequential`."""
    if (unless := _is_fixed(index, path, call)) is None:
        return None
    ops = index.ops_at(call)
    if ops[0].layer_site is None:
        is_product = all(len(op.inputs) > 1 for op in ops)  # the einsum of one operand may be a transpose
        may_alias = _MAY_ALIAS.fullmatch(last_name(call)) and not (is_product and last_name(call) == "einsum")
        return unless if not may_alias and _is_fresh(table.row(ops[0].name), call) else None
    layers = layers_of(index, path, call.func)
    assert layers is not None
    return unless if all(ends_in_new(row[:1] if at_once else row) for row in layers.options) else None


def ends_in_new(constructors: Iterable[ir.Node]) -> bool:
    """Whether layers that run in a row give a tensor that one with weights made.

    An activation does not count, since those are often swapped for others that work in place.
    """
    is_new = False
    for call in constructors:
        row = _layer_row(call)
        if row is None or row.layer is None or not isinstance(call, ir.Call):
            is_new = False
        elif row.layer.weights and _is_fresh(row, call):
            is_new = True
    return is_new


def _layer_row(constructor: ir.Node) -> Row | None:
    return table.row(f"torch.nn.{last_name(constructor)}") if isinstance(constructor, ir.Call) else None


def only_reads(index: TapeIndex, path: str, call: ir.Call) -> Unless:
    if last_name(call) in ("size", "dim", "numel", "len") and not index.runs_user_code(call):
        return CERTAIN
    rows = [table.row(op.name) for op in index.ops_at(call) if op.layer_site is None]
    if rows and all(row and not any(form.writes for form in row.forms) for row in rows):
        return _is_fixed(index, path, call)
    return makes_new(index, path, call, at_once=True)


def _is_fixed(index: TapeIndex, path: str, call: ir.Call) -> Unless:
    """That a call runs torch's own ops, and that no flag can choose others."""
    ops = index.ops_at(call)
    if not ops or index.runs_user_code(call) or not all(op.form for op in ops):
        return None
    if all(op.layer_site for op in ops):
        layers = layers_of(index, path, call.func)
        return None if layers is None else layers.unless
    if any(op.name.rpartition(".")[2] != last_name(call) for op in ops):
        return None
    bindings = index.source(path).bindings(call, root_name(call.func))
    is_imported = bool(bindings) and all(isinstance(each, (ir.Import, ir.ImportFrom)) for each in bindings)
    return CERTAIN if is_imported or ops[0].name.startswith("Tensor.") else None


def _is_fresh(row: Row | None, call: ir.Call) -> bool:
    """Whether an op makes a new tensor in every form that its call, or its layer's constructor, leaves open."""
    if row is None or any(keyword.name in ("out", None) for keyword in call.keywords):
        return False
    positional = row.layer.options if row.layer else row.params
    flags = [keyword.value for keyword in call.keywords if keyword.name == "inplace"]
    pairs = zip(positional, call.args, strict=False)
    flags += [arg for name, arg in pairs if name == "inplace" or isinstance(arg, ir.Starred)]
    is_off = all(isinstance(flag, ir.Const) and not flag.value for flag in flags)
    forms = [form for form in row.forms if "out" not in form.when and not (is_off and form.when.get("inplace"))]
    return all(form.result == "fresh" for form in forms)


@remembered
def is_always_tensor(index: TapeIndex, path: str, node: ir.Node, depth: int = 0) -> bool:
    """That no other caller, and no branch that did not run, makes an expression a number or an array."""
    source = index.source(path)
    if depth > MAX_DEPTH:
        return False
    if _takes_only_tensors(index, source, node):
        return True
    match node:
        case ir.BinOp():
            parts = [node.left, node.right]
        case ir.Call(func=ir.Attribute(value=subject, attr=method)) if _OF_ARRAYS.fullmatch(method):
            parts = [subject, *node.args[:1]]
        case ir.Call():
            return bool(index.ops_at(node)) or last_name(node) == "Parameter"
        case ir.Subscript() | ir.Attribute() if index.ops_at(node):
            parts = [node.value]
        case ir.Compare() | ir.UnaryOp():
            parts = [node.left if isinstance(node, ir.Compare) else node.operand]
        case ir.Name() | ir.Attribute():
            bindings = bindings_of(index, path, node)
            if bindings:
                return _holds_tensors(index, path, bindings[0], depth)
            return isinstance(node, ir.Attribute) and node.attr in _registered(index, path)
        case _:
            return False
    return any(is_always_tensor(index, path, part, depth + 1) for part in parts)


@remembered
def _holds_tensors(index: TapeIndex, path: str, variable: ir.Node, depth: int) -> bool:
    source = index.source(path)
    if any(_takes_only_tensors(index, source, each) for each in source.mentions(variable)):
        return True
    for binding in bindings_of(index, path, variable):
        value = source.value_of(binding)
        is_declared = isinstance(binding, ir.Param) and binding.annotation in ("Tensor", "torch.Tensor")
        is_unset = isinstance(value, ir.Const) and value.value is None and isinstance(binding, ir.Attribute)
        if not (is_declared or is_unset or (value and is_always_tensor(index, path, value, depth + 1))):
            return False
    return True


@remembered
def _registered(index: TapeIndex, path: str) -> set[object]:
    """The names of weights and buffers that no assignment in a file shows."""
    calls = (node for node in index.source(path).start if isinstance(node, ir.Call) and node.args)
    names = (call.args[0] for call in calls if last_name(call) in ("register_buffer", "register_parameter"))
    return {"weight", "bias", *(name.value for name in names if isinstance(name, ir.Const))}


def _takes_only_tensors(index: TapeIndex, source: SourceIndex, node: ir.Node) -> bool:
    """Whether an expression is the subject of a method, a function or a layer that only torch has."""
    parent = source.parent[node]
    is_receiver = isinstance(parent, ir.Attribute)
    call = source.parent[parent] if is_receiver else parent
    if not isinstance(call, ir.Call) or not (ops := index.ops_at(call)) or not ops[0].inputs:
        return False
    if ops[0].name.startswith("Tensor."):
        return call.func is parent and not _OF_ARRAYS.fullmatch(last_name(call))
    return call.args[:1] == (node,) and ops[0].form is not None and "tensor" not in ops[0].name
