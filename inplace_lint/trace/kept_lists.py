"""Find the list that keeps every step's graph alive, as `history.append(loss)` does."""

from __future__ import annotations

import ast
import inspect
import sys
import weakref
from collections.abc import Iterator, Mapping
from types import FrameType

from inplace_lint.findings import Finding
from inplace_lint.rules import messages
from inplace_lint.trace import causes, graph
from inplace_lint.trace.causes import Place
from inplace_lint.trace.graph import Backward, Node
from inplace_lint.trace.stacks import Site, is_torch, sites_of
from inplace_lint.trace.tensors import tensors_in
from inplace_lint.trace.transparency import is_tracer
from inplace_lint.trace.updates import FEWEST_STEPS

_GRAPHS_THAT_SHOW_A_LEAK = 8
_NODES_AFTER_A_LOSS = 4  # a trainer may scale the loss that the program gives it
_LAST_ITEMS = 64


class KeptLists:
    """It looks at the program's variables once for each line with a backward, and only if graphs stay alive."""

    def __init__(self) -> None:
        self._live: weakref.WeakSet[Backward] = weakref.WeakSet()  # only the notes on nodes hold these
        self._places: dict[object, list[Place]] = {}

    def note_backward(self, backward: Backward, nodes: list[Node]) -> None:
        self._live.add(backward)
        if len(self._live) >= _GRAPHS_THAT_SHOW_A_LEAK and backward.stack.key not in self._places:
            stacks = [graph.built_of(node).stack for node in nodes[:_NODES_AFTER_A_LOSS]]
            near = [site for stack in (backward.stack, *stacks) for site in sites_of(stack)]
            self._places[backward.stack.key] = [Place(backward.stack, "backward", site) for site in _appendings(near)]

    def findings(self) -> Iterator[Finding]:
        words = messages.graphs_kept("this list", in_eval_mode=False)
        seen = f"the graphs of {len(self._live)} backward passes were alive"
        for places in self._places.values() if len(self._live) >= _GRAPHS_THAT_SHOW_A_LEAK else ():
            yield from (causes.warning("IPL605", place, words, seen) for place in places)


def _appendings(near: list[Site]) -> Iterator[Site]:
    """For each list that holds graphs, the `append` that is nearest to the loss."""
    scopes = list(_scopes(sys._getframe()))
    found: dict[int, tuple[int, Site]] = {}
    for site in {site.location: site for site in near}.values():
        for statement in site.statements:
            match statement:
                case ast.Expr(ast.Call(func=ast.Attribute(value=owner, attr="append" | "extend"))):
                    entry = abs(statement.lineno - site.location.line), site.at(statement)
                    for kept in filter(_holds_graphs, (_value_of(owner, scope) for scope in scopes)):
                        found[id(kept)] = min(found.get(id(kept), entry), entry, key=lambda each: each[0])
    return (site for _, site in found.values())


def _scopes(frame: FrameType | None) -> Iterator[Mapping[str, object]]:
    while frame:
        if not (is_tracer(frame.f_code) or is_torch(frame.f_code)):
            yield from (frame.f_locals, frame.f_globals)
        frame = frame.f_back


def _value_of(node: ast.expr, scope: Mapping[str, object]) -> object:
    """Without running a property or a `__getitem__` of the program's."""
    match node:
        case ast.Name(id=name):
            return scope.get(name, scope.get("self"))  # a method that has returned may have called it otherwise
        case ast.Attribute(value=owner, attr=name):
            return inspect.getattr_static(_value_of(owner, scope), name, None)
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            table = _value_of(owner, scope)
            return dict.get(table, key) if isinstance(table, dict) else None
    return None


def _holds_graphs(value: object) -> bool:
    if type(value) is not list:
        return False
    items = (tuple(item.values()) if type(item) is dict else item for item in value[-_LAST_ITEMS:])
    parts = (part for item in items for part in (item if type(item) is tuple else (item,)))
    backwards = {graph.first_backward_of(tensor.grad_fn) for tensor in tensors_in(parts) if tensor.grad_fn}
    return len(backwards - {None}) >= FEWEST_STEPS
