"""Leave a write as it is, and give the ops that it would break a copy to save."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.fix.remedies import unshared
from inplace_lint.fix.remedies.layers import bindings_of
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.unshared import CERTAIN, Unless
from inplace_lint.ops import table
from inplace_lint.ops.schema import RESULT
from inplace_lint.rules import advice, editing, wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.remedy import Remedy
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import CUSTOM_FUNCTION, Op, Save, Write
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.operands import LITERALS, Choice, Items, Symbol

# These refuse a number and an array for any operand.
_OF_TENSORS_ONLY = ("einsum", "matmul", "mm", "bmm", "linear", "gather", "index_select", "cross_entropy", "nll_loss")
_OVERLAPPING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "as_strided", "unfold")


def broken_saves(index: TapeIndex, write: Write) -> list[Save]:
    """What any run of a write overwrites before a backward needs it."""
    tape = index.tape
    return [
        save
        for run in index.writes_at(write.op.site.node)
        if wording.write_site(run)[0].node is wording.write_site(write)[0].node
        for save in run.clobbers
        if any(
            time > run.time and tape.feasible(tape.guards.all_of(save.guard, run.guard, reach))
            for time, reach in reversed(_needs(index).get(save.op, ()))
        )
    ]


@remembered
def _needs(index: TapeIndex) -> dict[Op, list[tuple[int, Guard]]]:
    """When, and under which guard, a backward runs each op that saves."""
    reaches = ((each.time, graph.reached(index.tape.guards, each)) for each in index.tape.backwards)
    return grouped((op, (time, reach)) for time, ops in reaches for op, reach in ops.items() if op.saves)


def clone_saved(index: TapeIndex, saves: Iterable[Save]) -> Remedy | None:
    distinct = list({(save.op.site.node, save.slot, _place_in_list(save)): save for save in saves}.values())
    changes = []
    answers = []
    for save in distinct:
        node = _result(index, save) if save.slot == RESULT else _operand(index, save)
        if node is None:
            return None
        node = _before_expansion(index, node)
        changes.append(editing.with_method(save.op.site, node, "clone"))
        answers.append(_clone_changes_nothing(index, save, node))
    if not changes:
        return None
    unless = unshared.all_of(answers)
    return Remedy(
        title=f"clone what {_saver(distinct[0].op)} saves",
        changes=tuple(dict.fromkeys(changes)),
        help=help_for(distinct),
        safe=unless is not None,
        unless=unless or CERTAIN,
    )


def help_for(saves: list[Save]) -> str:
    first = saves[0]
    help = advice.clone_saved(_saver(first.op), is_result=first.slot.startswith(RESULT))
    if len({save.op.site.node for save in saves}) > 1:
        return f"{help}, and do the like for the other ops that save it"
    return help


def _saver(op: Op) -> str:
    """A layer goes by the name that its call has."""
    callee = wording.module_of(op.site) if op.layer_site else None
    return wording.op_name(op) if callee is None else wording.code(callee)


def _place_in_list(save: Save) -> int:
    return next((place for place, edge in enumerate(save.op.inputs) if edge.tensor is save.tensor), -1)


def _before_expansion(index: TapeIndex, node: ir.Node) -> ir.Node:
    """The `keep` of `keep.expand_as(h)`, whose clone is smaller and leaves the strides as they were."""
    ops = index.ops_at(node)
    is_expansion = ops and all(op.name.startswith("Tensor.") and op.form and op.form.result == "expanded" for op in ops)
    if is_expansion and isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute):
        return _before_expansion(index, node.func.value)
    return node


def _may_overlap(index: TapeIndex, save: Save, cloned: ir.Node) -> bool:
    """An axis with no stride has no say in the layout of a result. In a clone it has one."""
    source = index.source(save.op.site.path)
    parent = source.parent[cloned]
    is_expanded_later = isinstance(parent, ir.Attribute) and source.parent[parent] is not save.op.site.node
    users, param = (source.parent[parent], "self") if is_expanded_later else (save.op.site.node, save.slot)
    pending = [edge.tensor for op in index.ops_at(users) for edge in op.inputs if edge.param == param]
    for tensor in pending:
        if tensor.protection == "expanded" or (tensor.made_by and wording.op_name(tensor.made_by) in _OVERLAPPING):
            return True
        pending += filter(None, [tensor.base])
    # A branch that did not run may expand it too.
    values = [cloned, *map(source.value_of, bindings_of(index, save.op.site.path, cloned))]
    return any(isinstance(value, ir.Call) and last_name(value) in _OVERLAPPING for value in values)


def _clone_changes_nothing(index: TapeIndex, save: Save, cloned: ir.Node) -> Unless:
    op = save.op
    path = save.op.site.path
    takes_tensors = isinstance(op.site.node, ir.Call) and last_name(op.site.node) in _OF_TENSORS_ONLY
    if not takes_tensors and not unshared.is_always_tensor(index, path, cloned):
        return None
    if save.slot == RESULT:
        return unshared.is_unshared(index, path, cloned)
    if _may_overlap(index, save, cloned):
        return None
    # In `h * shift(h)` the product has to see what `shift` writes, which a clone made earlier would not.
    source = index.source(path)
    later = (node for node in walk(op.site.node) if source.start[node] >= source.end[cloned])
    answers = [unshared.only_reads(index, path, node) for node in later if isinstance(node, ir.Call)]
    if isinstance(op.site.node, ir.Call) and not op.name.endswith("_"):  # `x.mul_(y)` only reads `y`
        answers.append(unshared.makes_new(index, path, op.site.node, at_once=True))
    return unshared.all_of(answers)


def _is_spelled_out(index: TapeIndex, op: Op) -> bool:
    """Whether a node is this op, or a `Sequential` of torch's layers that holds it."""
    node = op.site.node
    if op.form is None or index.runs_user_code(node):
        return False
    return not isinstance(node, ir.Call) or op.layer_site is not None or last_name(node) == op.name.rpartition(".")[2]


def _in_one_call(first: Op, second: Op) -> bool:
    """As the layers of a `Sequential` are."""
    a = first.site
    b = second.site
    return a.node is b.node and a.caller is b.caller and a.loop_pass is b.loop_pass


def _result(index: TapeIndex, save: Save) -> ir.Node | None:
    op = save.op
    node = save.op.site.node
    if op.form is None or op.form.outputs != 1 or "out" in op.args or not _is_spelled_out(index, op):
        return None
    is_written_inside = any(_in_one_call(it.op, op) and it.op is not op for it in save.tensor.storage.writes)
    if op.site.is_statement() or is_written_inside or not isinstance(node, (ir.Call, ir.BinOp)):
        return None
    return node if op.form.result == "fresh" or unshared.is_unshared(index, op.site.path, node) is not None else None


def _operand(index: TapeIndex, save: Save) -> ir.Node | None:
    op = save.op
    if op.name == CUSTOM_FUNCTION:
        return _given_to_function(save)
    if op.form is None or not _is_spelled_out(index, op) or _may_write_to(op, save.slot):
        return None
    if op.chained and (maker := save.tensor.storage_maker) and _in_one_call(maker, op):
        return None  # an earlier layer of the `Sequential` made it
    nodes = _argument(op, save.slot)
    if len(nodes) == 1 and not isinstance(nodes[0], ir.Collection):
        runs = (other for other in index.ops_at(op.site.node) if other.name == op.name)
        return None if any(_may_be_number(run.args.get(save.slot)) for run in runs) else nodes[0]
    items = nodes[0].items if len(nodes) == 1 and isinstance(nodes[0], ir.Collection) else nodes
    given = op.args.get(save.slot)
    if isinstance(given, Items) and len(given.items) == 1 and isinstance(given.items[0], Items):
        given = given.items[0]  # `einsum(equation, [a, b])`
    if not isinstance(given, Items) or len(given.items) != len(items):
        return None
    pairs = zip(items, given.items, strict=True)
    found = [item for item, value in pairs if save.tensor in _tensors_in(value) and not _may_be_number(value)]
    return found[0] if len(found) == 1 and not isinstance(found[0], ir.Starred) else None


def _tensors_in(value: object) -> list[object]:
    if isinstance(value, Choice):
        return [tensor for _, option in value.options for tensor in _tensors_in(option)]
    return [value.tensor if isinstance(value, Symbol) else value]


def _may_write_to(op: Op, slot: str) -> bool:
    """As `F.embedding` does under `max_norm`, and `F.batch_norm` to its statistics. A clone would take that write."""
    row = table.row(op.name)
    forms = [form for form in row.forms if form is op.form or "inplace" not in form.when] if row else []
    return slot.startswith("running_") or any(slot in form.writes for form in forms)


def _given_to_function(save: Save) -> ir.Node | None:
    call = save.op.site.node
    places = list({int(edge.param) for edge in save.op.inputs if edge.tensor.storage is save.tensor.storage})
    if not isinstance(call, ir.Call) or last_name(call) != "apply" or len(places) != 1:
        return None
    is_plain = places[0] < len(call.args) and not any(isinstance(arg, ir.Starred) for arg in call.args)
    is_written = any(write.op.site.caller and write.op.site.caller.node is call for write in save.tensor.storage.writes)
    return call.args[places[0]] if is_plain and not is_written else None


def _may_be_number(value: object) -> bool:
    if isinstance(value, Choice):
        return any(_may_be_number(option) for _, option in value.options)
    return isinstance(value, LITERALS) or (isinstance(value, Symbol) and value.scalar)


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
