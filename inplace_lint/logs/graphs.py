"""How well a suspect fits an error about the graph itself: that it has been freed, or that there is none."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from inplace_lint.logs.code import Function
from inplace_lint.logs.expressions import assignments, called_name, loop_around, names_in, without_items
from inplace_lint.logs.scene import Clue, Scene, Suspect

_HAS_NO_GRAPH = re.compile(r"\.(?:detach|item|numpy|tolist|data)\b|\blen\(|no_grad|inference_mode")


def clues_of_freeing(suspect: Suspect, scene: Scene) -> Iterator[Clue]:
    code = suspect.code
    node = suspect.node
    scope = code.scope_of(node)
    text = ast.unparse(node)
    if called_name(node) == "checkpoint" and "use_reentrant=False" not in text and loop_around(code, node):
        yield Clue(3, "a reentrant checkpoint runs a backward of its own, through all that it reads")
    elif suspect.kind == "backward" and "_graph=" not in text:
        if any(place.holds(suspect.location) for place in scene.backward):
            if isinstance(code.scope_of(scope), Function):
                yield Clue(3.5, "it is the backward that failed, in a closure that may use a result that is made once")
        elif getattr(scope, "name", "") == "forward":
            yield Clue(4, "it runs inside a forward, before the log's backward")
        elif any(each.shares_function_with(suspect.location) and node.lineno < each.line for each in scene.backward):
            yield Clue(2.5, "it comes before the log's backward, and does not retain its graph")
    elif isinstance(node, ast.Assign | ast.AugAssign) and isinstance(scope, Function):
        target = without_items(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        is_local = isinstance(target, ast.Name) and (
            isinstance(node, ast.AugAssign) or assignments(scope, target.id, node.lineno)
        )
        modes = [item for each in code.around(node) for item in getattr(each, "items", ())] + scope.decorator_list
        if is_local or scope.name == "__init__" or not names_in(node.value) - names_in(target):
            return
        if any(_HAS_NO_GRAPH.search(ast.unparse(each)) for each in (node, *modes)):
            return
        if isinstance(node, ast.AugAssign) or ast.unparse(target) in names_in(node.value):
            yield Clue(3.5, "it builds on its own last value, undetached")
        elif isinstance(next(code.around(node)), ast.If):
            yield Clue(3, "it keeps a result undetached, and does not renew it on every call")


def clues_of_cutting(suspect: Suspect, scene: Scene) -> Iterator[Clue]:
    """The nearer a cut is to the loss, the likelier it is to sever every path."""
    node = suspect.node
    parent = next(suspect.code.around(node))
    is_block = isinstance(parent, ast.withitem | Function)  # `with torch.no_grad():`, or the decorator
    owner = next(each for each in suspect.code.around(node) if isinstance(each, ast.stmt | ast.Module))
    covered = ast.walk(owner) if is_block else [owner]
    distances = [scene.behind_the_loss[each] for each in covered if each in scene.behind_the_loss]
    if suspect.kind == "freeze":
        yield Clue(3, "it freezes weights")
    elif isinstance(parent, ast.Expr) and ast.unparse(node).endswith("set_grad_enabled(False)"):
        yield Clue(4, "it turns gradients off for all that follows")
    elif distances and (is_block or names_in(node)):  # `torch.tensor(0.5)` cuts nothing
        yield Clue(4 + is_block + 1 / (1 + min(distances)), "the value of the log's loss comes through it")
