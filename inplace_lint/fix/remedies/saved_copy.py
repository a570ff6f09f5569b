"""Leave a write as it is, and give the ops that it would break a copy to save. No value changes."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.fix.changes import Remedy
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import with_method
from inplace_lint.ops import table
from inplace_lint.ops.schema import RESULT
from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.tape import graph
from inplace_lint.tape.events import Op, Save, Tensor, Write
from inplace_lint.tape.operands import Choice


def broken_saves(scene: TapeIndex, write: Write) -> list[Save]:
    """What any run of a write overwrites before a backward needs it."""
    tape = scene.tape
    return [
        save
        for run in scene.writes_at(write.op.site.node)
        for save in run.clobbers
        if any(
            tape.feasible(tape.guards.all_of(save.guard, run.guard, reach))
            for backward in tape.backwards
            if backward.time > run.time and (reach := graph.reached(tape.guards, backward).get(save.op))
        )
    ]


def clone_saved(scene: TapeIndex, saves: Iterable[Save], *, safe: bool) -> Remedy | None:
    changes, title = [], ""
    for save in saves:
        node = _result(scene, save.op) if save.slot == RESULT else _operand(scene, save)
        if node is None:
            return None
        changes.append(with_method(scene, save.op.site.path, node, "clone"))
        saver = wording.op_name(save.op)
        title = f"go on with a clone of what {saver} saves" if save.slot == RESULT else f"let {saver} save a clone"
    return Remedy(title, safe, tuple(dict.fromkeys(changes))) if changes else None


def _is_spelled_out(scene: TapeIndex, op: Op) -> bool:
    """Whether a node is this op and nothing else, whenever it runs."""
    node = op.site.node
    if op.form is None or op.chained or scene.calls_user_code(node):
        return False
    if not isinstance(node, ir.Call):
        return True
    callee = node.func.attr if isinstance(node.func, ir.Attribute) else getattr(node.func, "id", None)
    is_named = op.layer_site is not None or callee == op.name.rpartition(".")[2]
    return is_named and all(other.name == op.name for other in scene.ops_at(node))


def _result(scene: TapeIndex, op: Op) -> ir.Node | None:
    is_fresh = op.form is not None and op.form.result == "fresh" and op.form.outputs == 1 and "out" not in op.args
    node = op.site.node
    return node if is_fresh and isinstance(node, (ir.Call, ir.BinOp)) and _is_spelled_out(scene, op) else None


def _operand(scene: TapeIndex, save: Save) -> ir.Node | None:
    op = save.op
    if op.form is None or save.slot in op.form.writes or not _is_spelled_out(scene, op):
        return None
    nodes = _argument(op, save.slot)
    if len(nodes) == 1 and not isinstance(nodes[0], ir.Collection):
        runs = (other for other in scene.ops_at(op.site.node) if other.name == op.name)
        return nodes[0] if all(_is_tensor(run.args.get(save.slot), save) for run in runs) else None
    items = nodes[0].items if len(nodes) == 1 and isinstance(nodes[0], ir.Collection) else nodes
    candidates = [item for item in items if not isinstance(item, (ir.Slice, ir.Const, ir.Dots))]
    tensors = [edge.tensor for edge in op.inputs if edge.param == save.slot]
    if len(candidates) != len(tensors) or any(isinstance(item, ir.Starred) for item in items):
        return None
    return candidates[tensors.index(save.tensor)] if save.tensor in tensors else None


def _is_tensor(value: object, save: Save) -> bool:
    if isinstance(value, Choice):
        return all(_is_tensor(option, save) for _, option in value.options)
    tensor = value if isinstance(value, Tensor) else getattr(value, "tensor", None)
    return isinstance(tensor, Tensor) and (tensor.proven or tensor is save.tensor)


def _argument(op: Op, param: str) -> list[ir.Node]:
    """The source of one of an op's arguments."""
    match op.site.node:
        case ir.BinOp(left=left, right=right):
            is_swapped = op.name.startswith("Tensor.__r") or isinstance(left, ir.Const)
            return [left if (param == "self") != is_swapped else right]
        case ir.AugAssign(value=value) if op.name.endswith("_") and not op.name.endswith("item__"):
            return [value] if param != "self" else []
        case ir.Subscript(index=index) | ir.AugAssign(target=ir.Subscript(index=index)) if param == "index":
            return [index]
        case ir.Assign(targets=(ir.Subscript(index=index),)) if param == "index":
            return [index]
        case ir.Call() as call if (row := table.row(op.name)) is not None:
            if named := [keyword.value for keyword in call.keywords if keyword.name == param]:
                return [*named]
            is_method = op.name.startswith("Tensor.") and isinstance(call.func, ir.Attribute)
            given: list[ir.Node] = [call.func.value] if is_method and isinstance(call.func, ir.Attribute) else []
            given += call.args
            if any(isinstance(arg, ir.Starred) for arg in given):
                return []
            if f"*{param}" in row.params:
                return given[row.params.index(f"*{param}") :]
            return given[row.params.index(param) :][:1] if param in row.params else []
    return []
