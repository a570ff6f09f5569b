"""What a call does with tensors on any run, and not only on the tape's: a constructor's flag may swap a layer."""

from __future__ import annotations

import re
from typing import NamedTuple

from inplace_lint.fix.premises import CERTAIN, NO_FORWARD_HOOKS, NO_INPLACE_SWEEP, UNPROVEN, Premises, absent
from inplace_lint.fix.remedies.members import ASSIGNED, uses_of
from inplace_lint.fix.remedies.source_index import dotted, last_name, root_name, source_of
from inplace_lint.fix.remedies.tape_index import TapeIndex, remembered
from inplace_lint.ops import table
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op

MAX_DEFINITIONS = 8
MOVES = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval")  # a module's methods that return it
# The table does not show that these may share memory with an argument, or give elements that overlap.
_ALIASING = re.compile(r".*\.(numpy|data_ptr|set_|unfold|as_strided_?)")
# These copy at the table's dtype and shape, and return their argument at others.
_MAY_DO_NOTHING = re.compile(
    r".*\.(c?double|cfloat|c?half|bfloat16|long|int|short|char|byte|bool|sum_to_size|broadcast_tensors|cartesian_prod"
    r"|to_\w+|coalesce|dequantize)"
)


class TorchCall(NamedTuple):
    """Ops of the table. The result `is_new`, or else may share an argument's memory. A `reader` writes to none."""

    is_new: bool
    is_reader: bool
    premises: Premises


class UserCall(NamedTuple):
    path: str
    function: ir.Function
    premises: Premises


@remembered
def callee(index: TapeIndex, path: str, call: ir.Call) -> TorchCall | UserCall | None:
    """None for anything else, such as unknown code, or a call that the tape's runs skipped."""
    ops, functions = index.ops_at(call), index.callees_at(call)
    if len(functions) == 1 and not ops:
        return _user_call(index, path, call, *next(iter(functions.items())))
    if functions or not ops or any(not op.form or op.form.result == "expanded" or op.args.get("out") for op in ops):
        return None
    if any(_ALIASING.fullmatch(op.name) and "functional" not in op.name for op in ops):
        return None
    if all(op.layer_site for op in ops):
        layers = {op.layer_site.node: op for op in ops if op.layer_site}
        values, premises = _definitions(index, path, call.func)
        found = _any_of([_built_by(index, path, value, layers) for value in values], premises | NO_FORWARD_HOOKS)
        return found or TorchCall(any(map(gives_no_alias, ops)), False, UNPROVEN)
    is_method = all(op.name.startswith("Tensor.") for op in ops)
    names = {last_name(call), "to" if last_name(call) == "cuda" else None}
    if any(op.name.rpartition(".")[2] not in names for op in ops):
        return None
    bindings = index.source(path).mentions(call, root_name(call.func) or "") if not is_method else []
    is_imported = is_method or isinstance(bindings[0] if bindings else None, (ir.Import, ir.ImportFrom))
    is_new = all(map(gives_no_alias, ops))
    is_reader = is_new or not any(form.writes for op in ops if (row := table.row(op.name)) for form in row.forms)
    return TorchCall(is_new, is_reader, CERTAIN if is_imported else UNPROVEN)


def gives_no_alias(op: Op) -> bool:
    """Whether an op gives no alias in any form that its call, or its layer's constructor, leaves open."""
    row, call = table.row(op.name), (op.layer_site or op.site).node
    if row is None or not isinstance(call, ir.Call) or _MAY_DO_NOTHING.fullmatch(op.name):
        return False
    if op.name == "torch.einsum" and len(op.inputs) < 2:
        return False  # it may be a transpose or a diagonal
    positional = row.layer.options if row.layer else row.params
    flags = [keyword.value for keyword in call.keywords if keyword.name in ("inplace", None)]
    flags += [arg for name, arg in zip(positional, call.args, strict=False) if name == "inplace" or _is_star(arg)]
    is_off = not op.args.get("inplace") and all(isinstance(flag, ir.Const) for flag in flags)
    return all(form.result in ("fresh", "python") or (is_off and form.when.get("inplace")) for form in row.forms)


def _is_star(node: ir.Node) -> bool:
    return isinstance(node, ir.Starred)


def _definitions(index: TapeIndex, path: str, func: ir.Node, depth: int = 0) -> tuple[list[ir.Node], Premises]:
    """Each value, `def` or import that a callee may stand for. Those of a list's element are the list's members."""
    source = index.source(path)
    if isinstance(func, ir.Subscript) and not isinstance(func.index, ir.Slice):
        return _members(index, path, func.value, depth + 1)
    while isinstance(func, ir.Call) and isinstance(func.func, ir.Attribute) and func.func.attr in MOVES:
        func = func.func.value
    if not isinstance(func, (ir.Name, ir.Attribute)):
        return [func], CERTAIN
    uses = uses_of(index, path, func, ASSIGNED)
    values, premises = list[ir.Node](), uses.premises
    if not 0 < len(uses.bindings) <= MAX_DEFINITIONS or depth > MAX_DEFINITIONS:
        return [], UNPROVEN
    for target in uses.bindings:
        binder, value = source.binder(target), source.value_of(target)
        if isinstance(binder, (ir.For, ir.Clause)) and (items := source_of(func, binder.target, binder.iterable)):
            found, more = _members(index, path, items, depth + 1)
        else:
            found, more = _definitions(index, path, value, depth + 1) if value else ([target], CERTAIN)
        values, premises = values + found, premises | more
    if depth == 0 and uses.mentions and _additions(index, path, uses.mentions[0]) != []:
        return values, UNPROVEN
    return values, premises


def _members(index: TapeIndex, path: str, container: ir.Node, depth: int) -> tuple[list[ir.Node], Premises]:
    built, premises = _definitions(index, path, container, depth)
    mentions = uses_of(index, path, container, ASSIGNED).mentions
    added = _additions(index, path, mentions[0]) if mentions else []
    values, items = list[ir.Node](), list(added or ())
    for value in built:
        if isinstance(value, ir.Call) and last_name(value) == "ModuleList" and not value.keywords:
            value = value.args[0] if value.args else ir.Collection(value.at, "list", ())
        if added is None or not isinstance(value, (ir.Collection, ir.Comprehension)):
            return [], UNPROVEN
        items += value.items if isinstance(value, ir.Collection) else [value.element]
    for found, more in (_definitions(index, path, item, depth + 1) for item in items):
        values, premises = values + found, premises | more
    return values, premises


@remembered
def _additions(index: TapeIndex, path: str, first: ir.Node) -> list[ir.Node] | None:
    """What is appended to a container of layers. None if it changes in any other way."""
    source, added = index.source(path), list[ir.Node]()
    for mention in uses_of(index, path, first, ASSIGNED).mentions:
        parent = source.parent[mention]
        call = source.parent.get(parent)
        if isinstance(parent, ir.Attribute) and parent.attr == "append" and isinstance(call, ir.Call):
            added += call.args
        elif isinstance(parent, (ir.Subscript, ir.Attribute)):
            if source.binder(parent) or re.match(ASSIGNED, f".{last_name(parent)}"):
                return None
        elif isinstance(parent, ir.AugAssign):
            return None
    return added


def _any_of(options: list[TorchCall | None], premises: Premises) -> TorchCall | None:
    known = [each for each in options if each is not None]
    if not known or len(known) < len(options):
        return None
    premises = premises.union(*(each.premises for each in known))
    return TorchCall(all(each.is_new for each in known), all(each.is_reader for each in known), premises)


def _built_by(
    index: TapeIndex, path: str, node: ir.Node, layers: dict[ir.Node, Op], depth: int = 0
) -> TorchCall | None:
    """What a module does, if an expression makes it of the tape's layers with no choice on the way."""
    if not isinstance(node, ir.Call) or depth > MAX_DEFINITIONS:
        return None
    if node in layers and last_name(node) == layers[node].name.rpartition(".")[2]:
        is_new = gives_no_alias(layers[node])
        return TorchCall(is_new, is_new, NO_INPLACE_SWEEP if is_new and "inplace" in layers[node].args else CERTAIN)
    if last_name(node) == "Sequential":
        members = [_built_by(index, path, member, layers, depth + 1) for member in node.args]
        whole = _any_of(members, CERTAIN)
        is_new = any(member and member.is_new for member in members)
        return whole and TorchCall(is_new, bool(members[0] and members[0].is_new), whole.premises)
    factories, premises = _definitions(index, path, node.func)  # such as `conv3x3`
    match factories:
        case [ir.Function(body=(ir.Return(value=ir.Call() as made),), decorators=())]:
            return _any_of([_built_by(index, path, made, layers, depth + 1)], premises)
    return None


def _user_call(index: TapeIndex, path: str, call: ir.Call, function: ir.Function, home: str) -> UserCall | None:
    if function.is_generator or any(dotted(each) != "staticmethod" for each in function.decorators):
        return None  # a cache, for one, keeps the result
    source, func = index.source(home), call.func
    owner = source.parent[function]
    if isinstance(owner, ir.Module) and isinstance(func, ir.Attribute) and func.attr == function.name:
        func = func.value  # `helpers.shift(x)`
    values, premises = _definitions(index, path, func)
    if isinstance(owner, ir.ClassDef) and function.name == "forward" and function not in values:
        is_fixed = all(isinstance(value, ir.Call) and last_name(value) == owner.name for value in values)
        premises |= NO_FORWARD_HOOKS
    else:
        is_named = isinstance(owner, ir.Module) and last_name(call) == function.name
        is_imported = is_named and all(isinstance(value, (ir.Import, ir.ImportFrom)) for value in values)
        is_fixed = len(values) == 1 and (values[0] is function or is_imported)
    is_fixed &= len(uses_of(index, home, function, ASSIGNED).bindings) == 1
    return UserCall(home, function, premises if is_fixed else UNPROVEN)


def argument_for(index: TapeIndex, call: ir.Node, home: str, param: ir.Param) -> ir.Node | None:
    """What a call passes for a parameter of a function in the file `home`."""
    source = index.source(home)
    function = source.parent[param]
    assert isinstance(function, ir.Function)
    if not isinstance(call, ir.Call) or param.kind in ("star", "double_star") or any(map(_is_star, call.args)):
        return None
    is_bound = isinstance(source.parent[function], ir.ClassDef) and not function.decorators
    positional = [each.name for each in function.params[is_bound:] if each.kind == "positional"]
    given: dict[str | None, ir.Node] = dict(zip(positional, call.args, strict=False))
    return (given | {keyword.name: keyword.value for keyword in call.keywords}).get(param.name)


@remembered
def has_no_other_callers(index: TapeIndex, home: str, function: ir.Function) -> Premises:
    """That the calls on the tape are all the uses of a function in the project."""
    callers = index.callers_of(function)
    paths = {home, *callers.values()}
    is_called_implicitly = function.name == "forward" or function.name.startswith("__") or function.decorators
    if not callers or is_called_implicitly or any(last_name(call) != function.name for call in callers):
        return UNPROVEN
    for path in paths:
        source = index.source(path)
        for node in source.named.get(function.name, ()):
            is_called = source.parent[node] in callers and getattr(source.parent[node], "func", None) is node
            if not (is_called or node is function or isinstance(node, ir.ImportFrom)):
                return UNPROVEN
    name = re.escape(function.name)
    return absent(rf"\b{name}\b", besides=paths) | absent(rf"{name}(\s+as\b|[\"'])")
