"""Guess where a loss lost its graph, by following its value back from the backward that found none."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from collections.abc import Iterator

from inplace_lint.logs.code import Code, Function
from inplace_lint.logs.expressions import (
    assignments,
    called_name,
    is_constant,
    names_in,
    own_nodes,
    quoted,
    without_gradients,
)
from inplace_lint.logs.guesses import guess
from inplace_lint.logs.scene import Candidate, Clue, Scene

_CUTS = {"detach", "item", "numpy", "tolist", "argmax", "argmin", "tensor", "Tensor", "FloatTensor", "from_numpy"}
_MOST_STATEMENTS = 300
_HELP = "keep the loss a result of torch's differentiable ops, from weights that require grad"


def cuts(scene: Scene) -> Iterator[Candidate]:
    """The nearer a cut is to the loss, the likelier it is to sever every path."""
    for distance, code, statement in _behind_the_loss(scene):
        mode = without_gradients(code, statement)
        found = [mode] if mode else [part for part in ast.walk(statement) if isinstance(part, ast.expr) and _cuts(part)]
        for cut in found[:1]:
            message = f"{quoted(cut, 'this')} may leave the loss without a graph"
            clue = Clue(4 + (mode is not None) + 1 / (1 + distance), "the value of the log's loss comes through it")
            yield guess("IPL601", code, cut, message, _HELP, [clue], scene)
    for code in scene.reachable:
        for node in ast.walk(code.tree):
            if isinstance(node, ast.Expr | ast.Assign) and (switch := _turns_gradients_off(node)):
                message = f"{quoted(node, 'this')} may leave the loss without a graph"
                yield guess("IPL601", code, node, message, _HELP, [switch, *scene.whereabouts(code, node)], scene)


def _cuts(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return called_name(node) in _CUTS and not (node.args and isinstance(node.args[0], ast.Constant))
    return isinstance(node, ast.Attribute) and node.attr == "data"


def _turns_gradients_off(statement: ast.Expr | ast.Assign) -> Clue | None:
    match statement:
        case ast.Expr(value=ast.Call(args=[flag]) as call) if is_constant(flag, False):
            if called_name(call) == "set_grad_enabled":
                return Clue(4, "it turns gradients off for all that follows")
            if called_name(call) == "requires_grad_":
                return Clue(3, "it freezes weights")
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")], value=flag) if is_constant(flag, False):
            return Clue(3, "it freezes weights")
    return None


def _behind_the_loss(scene: Scene) -> Iterator[tuple[int, Code, ast.stmt]]:
    """Breadth first, through assignments and the results of the project's functions that have a name of their own."""
    functions: dict[str, list[tuple[Code, Function]]] = defaultdict(list)
    for code in scene.reachable:
        for node in ast.walk(code.tree):
            if isinstance(node, Function):
                functions[node.name].append((code, node))
    starts = scene.backward or scene.innermost
    pending = deque((0, place.code, place.statement) for place in starts if place.is_certain and place.statement)
    pending += [
        (0, code, each) for code, step in functions["training_step"] if not scene.backward for each in _returns(step)
    ]
    seen: set[ast.stmt] = set()
    while pending and len(seen) < _MOST_STATEMENTS:
        distance, code, statement = pending.popleft()
        if statement in seen or hasattr(statement, "body"):
            continue
        seen.add(statement)
        yield distance, code, statement
        value = getattr(statement, "value", None) or statement
        names = names_in(statement if isinstance(statement, ast.AugAssign) else value)
        for name in sorted(names):
            latest = assignments(code.scope_of(statement), name, statement.lineno)[:1]
            pending += [(distance + 1, code, each) for each in latest]
        for called in (functions.get(called_name(part), []) for part in ast.walk(value)):
            if len(called) == 1:
                pending += [(distance + 1, called[0][0], each) for each in _returns(called[0][1])]


def _returns(function: Function) -> list[ast.Return]:
    return [node for node in own_nodes(function) if isinstance(node, ast.Return)]
