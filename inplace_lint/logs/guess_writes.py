"""Guess the write behind "modified by an inplace operation", from the tensor that the message describes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from inplace_lint.logs import nodes
from inplace_lint.logs.code import Code, Function
from inplace_lint.logs.expressions import (
    assignments,
    called_name,
    is_constant,
    keyword,
    loop_around,
    names_in,
    operator_name,
    own_nodes,
    quoted,
    without_gradients,
    without_items,
)
from inplace_lint.logs.guesses import guess
from inplace_lint.logs.scene import Candidate, Clue, Scene
from inplace_lint.ops import table

_PYTHON_VALUES = {"item", "len", "int", "float", "str", "list", "dict", "tuple", "set", "tolist", "numpy", "size"}
_PYTHON_VALUES |= {"format", "time", "defaultdict", "OrderedDict", "append"}
_LITERALS = ast.List | ast.Dict | ast.Tuple | ast.Set | ast.ListComp | ast.DictComp | ast.JoinedStr
_OWNERS = ("torch", "Tensor", "torch.nn", "torch.nn.functional")
_WEIGHTS = re.compile(r"weight|bias|param|^p\b")
_INTEGER_DATA = re.compile(r"label|target|mask|ids?\b|index|indices|token|action|\by\b")


class _Write(NamedTuple):
    node: ast.expr | ast.stmt
    op: str
    target: ast.expr | None
    rule: str = "IPL101"


def writes(scene: Scene) -> Iterator[Candidate]:
    for code in (each for each in scene.reachable if "torch" in each.source.text or each.path in scene.reach.imported):
        for node in ast.walk(code.tree):
            if (write := _as_write(node)) and _can_break_a_backward(write, code):
                clues = [*_of_tensor(write, code, scene), *_of_forward(write, code, scene)]
                if any(clue.text for clue in clues):
                    clues += [*_of_time(write, code, scene), *scene.whereabouts(code, node)]
                    message = f"{quoted(write.node, 'this write')} may overwrite what the log's backward needs"
                    help = "compute a new tensor instead, or make this change after the backward"
                    yield guess(write.rule, code, write.node, message, help, clues, scene)


def _as_write(node: ast.AST) -> _Write | None:
    name = called_name(node)
    match node:
        case ast.AugAssign(target=target, value=value) if not _is_python_value(value):
            return _Write(node, operator_name(node), target)
        case ast.Assign(targets=[ast.Subscript(slice=index) as target], value=value):
            is_key = isinstance(index, ast.JoinedStr) or isinstance(getattr(index, "value", None), str)
            return None if is_key or _is_python_value(value) else _Write(node, "setitem", target)
        case ast.Call(func=ast.Attribute(value=receiver)) if name.endswith("_") and table.row(f"Tensor.{name}"):
            return None if name in ("requires_grad_", "detach_") else _Write(node, name, receiver)
        case ast.Call(args=args) if (flag := keyword(node, "inplace")) and not is_constant(flag, False):
            return _Write(node, name, args[0] if args and name.islower() else None, "IPL102")
        case ast.Call(args=[flag]) if name == "ReLU" and is_constant(flag, True):
            return _Write(node, name, None, "IPL102")
        case ast.Call() if out := keyword(node, "out"):
            return _Write(node, name, out)
        case ast.Call(func=ast.Attribute(value=receiver)) if name == "step" and "opt" in ast.unparse(receiver).lower():
            return _Write(node, name, None, "IPL201")
        case ast.Call() if name == "load_state_dict":
            return _Write(node, name, None, "IPL202")
        case ast.Call() if name in ("DistributedDataParallel", "DDP") and not keyword(node, "broadcast_buffers"):
            return _Write(node, "broadcast", None, "IPL202")
    return None


def _is_python_value(value: ast.expr | None) -> bool:
    if isinstance(value, ast.BinOp):
        return any(called_name(side) == "item" for side in (value.left, value.right))
    is_text = isinstance(value, ast.Constant) and isinstance(value.value, str)
    return is_text or isinstance(value, _LITERALS) or called_name(value) in _PYTHON_VALUES


def _can_break_a_backward(write: _Write, code: Code) -> bool:
    if write.target is None:
        return True
    scope, target = code.scope_of(write.node), ast.unparse(write.target)
    if re.search(r"\.(?:data|grad)\b", target) or re.search(
        r"init|reset_param|__getitem__", getattr(scope, "name", "")
    ):
        return False
    latest = _definitions(write, code)[:1]
    if write.op == "setitem":
        return not any(_is_python_value(each) or ast.unparse(each).startswith(("np.", "numpy.")) for each in latest)
    is_counting = isinstance(write.node, ast.AugAssign) and isinstance(write.node.value, ast.Constant)
    return not (is_counting and all(isinstance(each, ast.Constant) for each in latest))


def _definitions(write: _Write, code: Code) -> list[ast.expr]:
    """The values that the written name was given above, latest first."""
    if write.target is None:
        return []
    name, scope = ast.unparse(without_items(write.target)), code.scope_of(write.node)
    found = assignments(scope, name, write.node.lineno)
    if not found and isinstance(scope, Function) and name not in {each.arg for each in scope.args.args}:
        found = assignments(code.tree, name, len(code.lines))
    return [each.value for each in found if each.value and not isinstance(each, ast.AugAssign)]


def _makers(write: _Write, code: Code) -> Iterator[str]:
    """The names of the ops that can have made the written tensor."""
    parent = next(code.around(write.node))
    siblings = [*getattr(parent, "args", ()), *getattr(parent, "elts", ())] if write.target is None else []
    if write.node in siblings[1:]:  # the layer before it in a `Sequential`
        yield called_name(siblings[siblings.index(write.node) - 1])
    for value in (write.target, *_definitions(write, code)[:1]):
        yield called_name(value)
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
            owners = [each for each in code.definitions_around(write.node) if isinstance(each, ast.ClassDef)]
            for method in (each for owner in owners[:1] for each in owner.body if isinstance(each, Function)):
                for made in assignments(method, ast.unparse(value.func), len(code.lines)):
                    layers = getattr(made.value, "args", ()) if called_name(made.value) == "Sequential" else ()
                    yield called_name(layers[-1] if layers else made.value)


def _of_tensor(write: _Write, code: Code, scene: Scene) -> Iterator[Clue]:
    failure, node = scene.failure, scene.failure.node
    target = ast.unparse(write.target) if write.target else ""
    is_state = write.rule in ("IPL201", "IPL202") or _WEIGHTS.search(target) is not None
    is_untracked = without_gradients(code, write.node) is not None
    makers = [name for name in _makers(write, code) if name]
    if node and not nodes.is_view(node):
        if is_state:
            return
        if any(nodes.is_node_of(node, maker) for maker in makers):
            yield Clue(6, f"the tensor that it writes to is an output of `{node}`")
        elif nodes.is_node_of(node, write.op) and not is_untracked:
            yield Clue(
                2.5 if write.rule == "IPL102" else 5, f"`{node}` is the node that this write leaves on its tensor"
            )
        elif nodes.saves_only_its_result(nodes.op_of(node)) and write.target and _comes_from_elsewhere(write, code):
            yield Clue(3, f"it writes to a tensor from elsewhere, which may be the output of `{node}`")
    elif write.op == "broadcast":
        if not node and len(failure.shape or ()) == 1 and failure.versions:
            yield Clue(4, f"it rewrites buffers at each forward, and a {failure.tensor} is like a batch norm's")
    elif failure.versions and is_state:
        if failure.versions[1]:
            yield Clue(3 + is_untracked, f"a {failure.tensor} at version {failure.versions[0]} is like updated weights")
    elif node:
        if write.rule == "IPL101" and not is_untracked and not _is_total(write, code):
            yield Clue(2 + 2 * isinstance(write.target, ast.Subscript), f"`{node}` is the node of a view")
    elif failure.versions and write.target and write.rule == "IPL101" and not _is_total(write, code):
        is_integer = failure.dtype.lower() in ("long", "int", "bool", "byte")
        is_alike = is_integer == bool(_INTEGER_DATA.search(ast.unparse(without_items(write.target))))
        yield Clue(1 + 2 * is_alike, f"the {failure.tensor} has no node, as data and buffers have none")
    if write.target and failure.versions and failure.versions[0] - failure.versions[1] > 1:
        yield Clue(loop_around(code, write.node) is not None)


def _is_total(write: _Write, code: Code) -> bool:
    return any(isinstance(each, ast.Constant) for each in _definitions(write, code)[:1])


def _comes_from_elsewhere(write: _Write, code: Code) -> bool:
    """An argument, or the result of a call that is no op or layer of torch's."""
    latest = _definitions(write, code)[:1]
    if not latest:
        return isinstance(without_items(write.target or ast.Constant(0)), ast.Name)
    is_known = any(table.row(f"{owner}.{maker}") for maker in _makers(write, code) for owner in _OWNERS)
    return isinstance(latest[0], ast.Name | ast.Call) and not is_known


def _of_forward(write: _Write, code: Code, scene: Scene) -> Iterator[Clue]:
    """The write is at the save or after it, on a name that the saving statement has."""
    at = code.location(write.node)
    for depth, places in enumerate(reversed(scene.forward)):
        for place in places:
            if write.target and place.statement and place.is_certain and place.shares_function_with(at):
                is_later = write.node.lineno >= place.statement.lineno or loop_around(code, write.node)
                if is_later and ast.unparse(without_items(write.target)) in names_in(place.statement):
                    yield Clue(max(6 - depth, 3), "it writes to a tensor of the statement that anomaly mode points at")
                    return


def _of_time(write: _Write, code: Code, scene: Scene) -> Iterator[Clue]:
    """A write breaks a backward only between it and its forward."""
    name = getattr(code.scope_of(write.node), "name", "")
    for place in scene.backward if write.op != "broadcast" else ():
        scope = place.code.scope_at(place.line)
        if place.shares_function_with(code.location(write.node)):
            lines = [write.node.lineno]
        else:
            lines = [
                node.lineno for node in own_nodes(scope) if isinstance(node, ast.Call) and called_name(node) == name
            ]
        if lines and place.statement:
            made = [each for root in names_in(place.statement) for each in assignments(scope, root, place.line)[:1]]
            # Weights may change freely until the loss is made. An activation is written on the way to it.
            first = max((each.lineno for each in made), default=0) if write.rule == "IPL201" else 0
            is_between = any(first < line <= place.line for line in lines)
            yield Clue(1, "it comes before the log's backward") if is_between else Clue(-5)
            return
    yield Clue(-2 if write.op in ("load_state_dict", "step") else name == "forward")  # most steps do no harm
