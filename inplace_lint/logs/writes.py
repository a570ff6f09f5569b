"""How well a write fits "modified by an inplace operation": by its tensor, anomaly mode's frames, and its time."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from inplace_lint.logs import nodes
from inplace_lint.logs.expressions import assignments, called_name, loop_around, names_in, own_nodes, without_items
from inplace_lint.logs.scene import Clue, Scene, Suspect

_WEIGHTS = re.compile(r"weight|bias|param|^p\b")
_INTEGER_DATA = re.compile(r"label|target|mask|ids?\b|index|indices|token|action|\by\b")
_KEEPS_THE_VERSION = re.compile(r"\.(?:data|grad)\b")
_BEFORE_ANY_FORWARD = re.compile(r"init|reset_param|__getitem__")


def clues(suspect: Suspect, scene: Scene) -> Iterator[Clue]:
    op, target = _op_and_target(suspect)
    function = getattr(suspect.code.scope_of(suspect.node), "name", "")
    if op == "zero_grad" or _KEEPS_THE_VERSION.search(target) or (target and _BEFORE_ANY_FORWARD.search(function)):
        return
    yield from _of_tensor(suspect, op, target, scene)
    yield from _of_forward(suspect, target, scene)
    if suspect.kind != "broadcast":
        yield _of_time(suspect, op, function, scene)
    if suspect.kind == "write" and suspect.was_reached and not suspect.written:
        yield Clue(-2)  # no run saw a tensor there


def _op_and_target(suspect: Suspect) -> tuple[str, str]:
    """`("add", "h")` for `h[0] += x`. A layer, a step and a load have no target."""
    name = called_name(suspect.node)
    match suspect.node:
        case ast.AugAssign(target=target, op=operator):
            return type(operator).__name__.lower().replace("mult", "mul"), ast.unparse(without_items(target))
        case ast.Assign(targets=[target, *_]) if suspect.kind != "flag":
            return "setitem", ast.unparse(without_items(target))
        case ast.Call(args=[first, *_]) if suspect.kind == "flag" and name.islower():
            return name, ast.unparse(first)
        case ast.Call(func=ast.Attribute(value=receiver)) if name.endswith("_"):
            return name, ast.unparse(without_items(receiver))
        case ast.Call(keywords=keywords):
            return name, next((ast.unparse(each.value) for each in keywords if each.arg == "out"), "")
    return "", ""


def _of_tensor(suspect: Suspect, op: str, target: str, scene: Scene) -> Iterator[Clue]:
    failure = scene.failure
    node = scene.failure.node
    is_recorded = suspect.kind != "unrecorded write"
    is_update = op in ("step", "load_state_dict") or suspect.kind == "broadcast"
    is_state = is_update or "parameter" in suspect.written or _WEIGHTS.search(target) is not None
    is_from_elsewhere = "foreign" in suspect.written or not suspect.written
    if node and not nodes.is_view(node):
        if is_state:
            return
        if any(nodes.is_node_of(node, maker) for maker in suspect.written):
            yield Clue(6, f"the tensor that it writes to is an output of `{node}`")
        elif nodes.is_node_of(node, op) and is_recorded:
            yield Clue(2.5 if suspect.kind == "flag" else 5, f"`{node}` is the node that it leaves on its tensor")
        elif nodes.saves_only_its_result(nodes.op_of(node)) and target and is_from_elsewhere:
            yield Clue(3, f"it writes to a tensor from elsewhere, which may be the output of `{node}`")
    elif suspect.kind == "broadcast":
        if not node and len(failure.shape or ()) == 1 and failure.versions:
            yield Clue(4, f"it rewrites buffers at each forward, and a {failure.tensor} is like a batch norm's")
    elif failure.versions and failure.versions[1] and is_state:
        weight = 3 if is_recorded or is_update else 4
        yield Clue(weight, f"a {failure.tensor} at version {failure.versions[0]} is like updated weights")
    elif node and suspect.kind == "write":
        yield Clue(4 if op == "setitem" else 2, f"`{node}` is the node of a view")
    elif not node and failure.versions and suspect.kind != "flag" and not is_update:
        is_alike = failure.is_of_integers == bool(_INTEGER_DATA.search(target))
        yield Clue(3 if is_alike else 1, f"the {failure.tensor} has no node, as data and buffers have none")
    if target and failure.versions and failure.versions[0] - failure.versions[1] > 1:
        yield Clue(loop_around(suspect.code, suspect.node) is not None)


def _of_forward(suspect: Suspect, target: str, scene: Scene) -> Iterator[Clue]:
    """The write is at the save or after it, on a name that the saving statement has."""
    for depth, places in enumerate(reversed(scene.forward)):
        for place in places:
            if place.statement and place.is_certain and place.shares_function_with(suspect.location):
                is_later = suspect.node.lineno >= place.statement.lineno or loop_around(suspect.code, suspect.node)
                if is_later and target in names_in(place.statement):
                    yield Clue(max(6 - depth, 3), "it writes to a tensor of the statement that anomaly mode points at")
                    return


def _of_time(suspect: Suspect, op: str, function: str, scene: Scene) -> Clue:
    """A write breaks a backward only between it and its forward."""
    for place in scene.backward:
        scope = place.code.scope_at(place.line)
        lines = [
            each.lineno for each in own_nodes(scope) if isinstance(each, ast.Call) and called_name(each) == function
        ]
        if place.shares_function_with(suspect.location):
            lines = [suspect.node.lineno]
        if lines and place.statement:
            made = [each for root in names_in(place.statement) for each in assignments(scope, root, place.line)[:1]]
            # Weights may change freely until the loss is made. An activation is written on the way to it.
            first = max((each.lineno for each in made), default=0) if op == "step" else 0
            is_between = any(first < line <= place.line for line in lines)
            return Clue(1, "it comes before the log's backward") if is_between else Clue(-5)
    return Clue(-2 if op in ("load_state_dict", "step") else function == "forward")  # most steps do no harm
