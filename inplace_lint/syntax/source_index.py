"""One file's IR, indexed by parent, by order of evaluation and by variable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.walk import children

_SCOPES = (ir.Function, ir.ClassDef, ir.Module)


def root_name(node: ir.Node) -> str | None:
    """The `a` of `a.b[0]`."""
    while isinstance(node, (ir.Attribute, ir.Subscript)):
        node = node.value
    return node.id if isinstance(node, ir.Name) else None


def dotted(node: ir.Node) -> str | None:
    if isinstance(node, ir.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ir.Name) else None


def source_of(name: ir.Node, target: ir.Node, iterable: ir.Node) -> ir.Node | None:
    """What a loop's variable ranges over, seen through `zip` and `enumerate`."""
    match target, iterable:
        case ir.Name(), _:
            return iterable if dotted(target) == dotted(name) else None
        case ir.Collection(items=(_, item)), ir.Call(func=ir.Name(id="enumerate"), args=(inner, *_)):
            return source_of(name, item, inner)
        case ir.Collection(items=items), ir.Call(func=ir.Name(id="zip"), args=args) if len(items) == len(args):
            return next(filter(None, (source_of(name, *pair) for pair in zip(items, args, strict=True))), None)
    return None


def _in_order(node: ir.Node) -> Sequence[ir.Node | None]:
    match node:
        case ir.Assign():
            return (node.value, *node.targets)
        case ir.Declare():
            return (node.value, node.target)
        case ir.For():
            return (node.iterable, node.target, *node.body, *node.orelse)
    return list(children(node))


def _variable_name(node: ir.Node) -> str | None:
    match node:
        case ir.Name():
            return node.id
        case ir.Walrus():
            return node.target
        case ir.Param() | ir.Function() | ir.ClassDef():
            return node.name
        case ir.ImportFrom():
            return node.alias or node.name
    return (node.alias or node.module.partition(".")[0]) if isinstance(node, ir.Import) else None


class SourceIndex:
    """A node's `start` is its place in the order of evaluation, and `end` the place after all that it holds."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.parent: dict[ir.Node, ir.Node] = {}
        self.start: dict[ir.Node, int] = {}
        self.end: dict[ir.Node, int] = {}
        self.scope: dict[ir.Node, ir.Node] = {module: module}
        self._bound: set[tuple[ir.Node, str]] = set()
        self._outer: set[tuple[ir.Node, str]] = set()
        self._mentions: dict[tuple[ir.Node, str], list[ir.Node]] = defaultdict(list)
        self._bindings: dict[tuple[ir.Node, str], list[ir.Node]] = defaultdict(list)
        self._captured: set[tuple[ir.Node, str]] = set()
        pending: list[ir.Node] = [module]
        while pending:
            node = pending.pop()
            if node in self.start:
                self.end[node] = len(self.start)
            else:
                parts = [part for part in _in_order(node) if part is not None]
                self._enter(node, parts)
                pending += [node, *reversed(parts)]
        for node in self.start:
            if (name := _variable_name(node)) is not None:
                key = self._key(node, name)
                self._mentions[key].append(node)
                if self.binder(node):
                    self._bindings[key].append(node)
                if key[0] is not self.scope[node]:
                    self._captured.add(key)

    def _enter(self, node: ir.Node, parts: list[ir.Node]) -> None:
        self.start[node] = len(self.start)
        scope = self.scope[node]
        inner = self.scope[scope] if isinstance(node, ir.Param) else scope  # a default is evaluated outside
        for part in parts:
            self.parent[part] = node
            self.scope[part] = node if isinstance(node, _SCOPES) else inner
        if isinstance(node, ir.Outer):
            self._outer.update((scope, name) for name in node.names)
        elif isinstance(node, ir.AugAssign) and isinstance(node.target, ir.Name):
            self._bound.add((scope, node.target.id))
        elif (name := _variable_name(node)) and self.binder(node):
            self._bound.add((scope, name))

    def _key(self, node: ir.Node, name: str) -> tuple[ir.Node, str]:
        scope = first = self.scope[node]
        while scope is not self.module:
            is_visible = scope is first or not isinstance(scope, ir.ClassDef)
            if is_visible and (scope, name) in self._bound and (scope, name) not in self._outer:
                break
            scope = self.scope[scope]
        return scope, name

    def ancestors(self, node: ir.Node) -> Iterator[ir.Node]:
        """Innermost first, as far as the function or class that holds the node."""
        while node in self.parent and not isinstance(node := self.parent[node], _SCOPES):
            yield node

    def encloses(self, outer: ir.Node, inner: ir.Node) -> bool:
        return self.start[outer] <= self.start[inner] < self.end[outer]

    def mentions(self, node: ir.Node) -> list[ir.Node]:
        """Every use and binding of the variable that a node names."""
        return self._mentions.get(self._key(node, _variable_name(node) or ""), [])

    def bindings(self, node: ir.Node, name: str | None = None) -> list[ir.Node]:
        """Those of the variable that a node names, or that `name` would name in its place."""
        return self._bindings.get(self._key(node, name or _variable_name(node) or ""), [])

    def block(self, statement: ir.Node) -> Sequence[ir.Node]:
        """The statements among which one stands. Empty for anything else, such as the body of a lambda."""
        owner = self.parent.get(statement)
        if isinstance(owner, ir.Function) and owner.name == "<lambda>":
            return ()
        blocks = (getattr(owner, part, ()) for part in ("body", "orelse", "final"))
        return next((block for block in blocks if isinstance(block, tuple) and statement in block), ())

    def statement(self, node: ir.Node) -> ir.Node:
        return next((each for each in (node, *self.ancestors(node)) if isinstance(each, ir.Stmt)), node)

    def is_own(self, node: ir.Node, name: str | None = None) -> bool:
        """Whether a variable belongs to the function, or the top level, in which a node stands."""
        key = self._key(node, name or _variable_name(node) or "")
        return key[0] is self.scope[node] and key in self._bound

    def is_captured(self, name: ir.Name) -> bool:
        return self._key(name, name.id) in self._captured

    def binder(self, node: ir.Node) -> ir.Node | None:
        """The statement, clause, parameter or definition that gives a mention a new value. None for a use."""
        if not isinstance(node, (ir.Name, ir.Attribute, ir.Subscript)):
            return node
        while isinstance(parent := self.parent[node], (ir.Collection, ir.Starred)):
            node = parent
        if isinstance(parent, (ir.Declare, ir.For, ir.Clause, ir.With)):
            return parent if parent.target is node else None
        return parent if isinstance(parent, ir.Assign) and node in parent.targets else None

    def value_of(self, target: ir.Node) -> ir.Node | None:
        """The expression whose value goes to this target and to no other."""
        parent = self.parent[target]
        if isinstance(parent, ir.Collection) and isinstance(whole := self.value_of(parent), ir.Collection):
            is_plain = not any(isinstance(item, ir.Starred) for item in (*whole.items, *parent.items))
            pairs = zip(parent.items, whole.items, strict=False) if is_plain else ()
            return next((value for item, value in pairs if item is target), None)
        if isinstance(parent, ir.Declare) and parent.target is target:
            return parent.value
        return parent.value if isinstance(parent, ir.Assign) and parent.targets == (target,) else None


def source_index(project: Project, path: str) -> SourceIndex:
    module = project.module(path)
    assert module is not None, "its code has run"
    return _indexed(module)


@per_node
def _indexed(module: ir.Module) -> SourceIndex:
    """The entry points of a file share it."""
    return SourceIndex(module)
