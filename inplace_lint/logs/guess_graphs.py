"""Guess what makes a backward reach a graph that is freed: an earlier backward, or a value that outlives its step."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from inplace_lint.logs.code import Code, Function
from inplace_lint.logs.expressions import (
    assignments,
    called_name,
    is_backward,
    is_constant,
    keyword,
    loop_around,
    names_in,
    own_nodes,
    quoted,
    without_gradients,
    without_items,
)
from inplace_lint.logs.guesses import guess
from inplace_lint.logs.scene import Candidate, Clue, Scene

_CUTS = ("detach", "item", "numpy", "tolist")
_MAKES_NO_GRAPH = {"len", "int", "float", "str", "list", "dict", "zeros", "ones", "time", "Parameter", *_CUTS}
_ONCE = "compute the shared part again for each backward, or detach it"


def graphs(scene: Scene) -> Iterator[Candidate]:
    for code in scene.reachable:
        for node in ast.walk(code.tree):
            if isinstance(node, ast.Call) and (clue := _frees_twice(node, code, scene)):
                message = f"{quoted(node, 'this call')} may free a graph that is needed again"
                yield guess("IPL204", code, node, message, _ONCE, [clue, *scene.whereabouts(code, node)], scene)
            elif isinstance(node, ast.Assign | ast.AugAssign) and (clue := _outlives_its_step(node, code)):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                message = f"{quoted(target, 'this value')} may carry the graph of one step into the next"
                clues = [clue, *scene.whereabouts(code, node)]
                yield guess("IPL203", code, node, message, "detach it, or compute it in each step", clues, scene)


def _frees_twice(call: ast.Call, code: Code, scene: Scene) -> Clue | None:
    if called_name(call) == "checkpoint" and not is_constant(keyword(call, "use_reentrant"), False):
        if loop_around(code, call):
            return Clue(3, "a reentrant checkpoint runs a backward of its own, through all that it reads")
    elif is_backward(call) and not any(keyword(call, name) for name in ("retain_graph", "create_graph")):
        scope, at = code.scope_of(call), code.location(call)
        if any(place.holds(at) for place in scene.backward):
            if isinstance(scope, Function) and isinstance(outer := code.scope_of(scope), Function):
                free = {name for each in own_nodes(scope) if isinstance(each, ast.Assign) for name in names_in(each)}
                made = (each.value for name in free for each in assignments(outer, name, scope.lineno))
                if any(_may_have_a_graph(value) and "optim" not in ast.unparse(value) for value in made if value):
                    return Clue(4, "it is the backward that failed, in a closure over a result that is made once")
        elif getattr(scope, "name", "") == "forward":
            return Clue(4, "it runs inside a forward, before the log's backward")
        elif any(place.shares_function_with(at) and call.lineno < place.line for place in scene.backward):
            return Clue(2.5, "it comes before the log's backward, and does not retain its graph")
    return None


def _outlives_its_step(statement: ast.Assign | ast.AugAssign, code: Code) -> Clue | None:
    scope = code.scope_of(statement)
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    if not isinstance(scope, Function) or scope.name == "__init__" or without_gradients(code, statement):
        return None
    holder = without_items(target)
    is_outer = holder is not target and not assignments(scope, ast.unparse(holder), statement.lineno)
    if not (isinstance(holder, ast.Attribute) or is_outer) or not _may_have_a_graph(statement.value):
        return None
    parameters = {each.arg for each in (*scope.args.args, *scope.args.kwonlyargs)}
    locals_ = {name for name in names_in(statement.value) if assignments(scope, name, statement.lineno)}
    if not names_in(statement.value) & (parameters | locals_):
        return None
    if isinstance(statement, ast.AugAssign) or ast.unparse(holder) in names_in(statement.value):
        return Clue(3.5, "it builds on its own last value, undetached")
    if isinstance(next(code.around(statement)), ast.If):
        return Clue(3, "it keeps a result undetached, and does not renew it on every call")
    return None


def _may_have_a_graph(value: ast.expr) -> bool:
    is_cut = any(called_name(part) in _CUTS or getattr(part, "attr", "") == "data" for part in ast.walk(value))
    return isinstance(value, ast.Call | ast.BinOp) and not is_cut and called_name(value) not in _MAKES_NO_GRAPH
