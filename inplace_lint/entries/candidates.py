"""The entry points that a file offers, in the order in which they should run. Syntax alone decides."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from inplace_lint import conventions
from inplace_lint.facts.scan import facts_of
from inplace_lint.facts.vocabulary import trains
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.project import Configuration
from inplace_lint.syntax.walk import children, walk
from inplace_lint.tape.events import EntryKind


class Entry(Struct, frozen=True):
    """A script (`node` is the module), a function, or a class or method of `owner`.

    A nested definition lies in the functions and classes `within`, outermost first.
    """

    node: ir.Module | ir.ClassDef | ir.Function
    kind: EntryKind
    owner: ir.ClassDef | None = None
    within: tuple[ir.ClassDef | ir.Function, ...] = ()
    varies_flags: bool = False  # they are unknown, and not their defaults
    configuration: Configuration | None = None
    may_train: bool = False  # code nearby does, so it starts as a training function
    builds_owner: bool = True  # otherwise every attribute of `self` is unknown
    is_alone: bool = False  # every argument is unknown, and no call is followed
    was_passed_over: bool = False  # a fuller run took no path to the suspects that this one is for

    @property
    def key(self) -> str:
        """It tells the entry points of a file apart, and outlasts edits to their code."""
        nodes = [node.at for node in (*self.within, self.owner, self.node) if node]
        return repr((nodes, [value for name, value in asdict(self).items() if name not in ("within", "owner", "node")]))

    @property
    def title(self) -> str:
        if isinstance(self.node, ir.Module):
            return "the script"
        is_method = self.owner is not None and self.owner is not self.node
        name = f"`{self.owner.name}.{self.node.name}`" if is_method and self.owner else f"`{self.node.name}`"
        if self.configuration is not None:
            return f"{name}, as a config file builds it"
        return f"{name} alone" if self.is_alone else name


def entries_of(module: ir.Module) -> list[Entry]:
    """The script, the classes, the training functions and then the other functions, each after its callers."""
    is_script = facts_of(module).live or any(map(_does_work, module.body))
    found = [Entry(module, "script")] if is_script else []
    functions: list[Entry] = []
    for node, within in _definitions(module, ()):
        owner = within[-1] if within and isinstance(within[-1], ir.ClassDef) else None
        if isinstance(node, ir.ClassDef):
            found += [Entry(node, "forward", node, within), Entry(node, "training", node, within)]
        elif node.calls or node.writes or node.operators:
            functions.append(Entry(node, _kind_of(node, owner is not None), owner, within[:-1] if owner else within))
    return found + _callers_first(functions)


def _definitions(
    node: ir.Node, within: tuple[ir.ClassDef | ir.Function, ...]
) -> Iterator[tuple[ir.ClassDef | ir.Function, tuple[ir.ClassDef | ir.Function, ...]]]:
    for child in children(node):
        if isinstance(child, ir.ClassDef) or (isinstance(child, ir.Function) and child.name != "<lambda>"):
            yield child, within
            yield from _definitions(child, (*within, child))
        elif isinstance(child, (ir.If, ir.For, ir.While, ir.With, ir.Try)):
            yield from _definitions(child, within)


def _does_work(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.If):
        return bindings.is_main_guard(statement) or any(map(_does_work, statement.body + statement.orelse))
    if isinstance(statement, ir.Try):
        return any(map(_does_work, statement.body))
    if isinstance(statement, ir.Assign) and isinstance(target := statement.targets[0], ir.Subscript):
        return not (isinstance(target.index, ir.Const) and isinstance(target.index.value, str))
    return isinstance(statement, (ir.For, ir.While, ir.With, ir.Evaluate, ir.AugAssign))


def _kind_of(function: ir.Function, is_method: bool) -> EntryKind:
    if trains(function):
        return "training"
    if is_method and function.name == "forward":
        return "forward"
    is_named_so = conventions.LOSS.search(function.name) or (
        not is_method and conventions.FORWARD.search(function.name)
    )
    is_loss = is_named_so or (function.name == "__call__" and facts_of(function).reduces)
    return "loss" if is_loss and _gives_something(function) else "function"


def _gives_something(function: ir.Function) -> bool:
    """Nothing can be backpropagated from `def test_forward(): assert ...`."""
    returns = (node.value for node in walk(function) if isinstance(node, ir.Return))
    return function.is_generator or bool(function.assigned_attributes) or any(it is not None for it in returns)


def is_made_for_training(function: ir.Function) -> bool:
    """A `forward` or a loss. That a script only evaluates one says nothing about how it is trained."""
    return _kind_of(function, is_method=True) in ("forward", "loss")


def _callers_first(entries: list[Entry]) -> list[Entry]:
    """By the names of their calls. Those that may lead to training come before the rest, and nested ones last."""
    bodies = [(entry, entry.node) for entry in entries if isinstance(entry.node, ir.Function)]
    callers: dict[str, list[tuple[Entry, ir.Function]]] = {}
    for pair in bodies:
        for name in pair[1].calls - {"__init__"}:
            callers.setdefault(name, []).append(pair)
    training = [function.name for _, function in bodies if trains(function)]
    training_names = set(training)
    for name in training:
        fresh = {function.name for _, function in callers.get(name, ())} - training_names
        training += sorted(fresh)
        training_names |= fresh
    ordered: dict[ir.Function, Entry] = {}
    visited: set[ir.Function] = set()

    def visit(entry: Entry, function: ir.Function) -> None:
        if function not in visited:
            visited.add(function)
            for pair in callers.pop(function.name, ()):
                visit(*pair)
            ordered[function] = entry

    for pair in bodies:
        visit(*pair)
    functions = sorted(ordered, key=lambda it: (it.name not in training_names, bool(ordered[it].within)))
    return [ordered[function] for function in functions]


def is_flag(param: ir.Param) -> bool:
    """A default that selects behaviour, as opposed to a size."""
    default = param.default
    return isinstance(default, ir.Const) and (isinstance(default.value, (bool, str)) or not default.value)


@per_node
def switches_of(function: ir.Function) -> frozenset[str]:
    """The parameters that select behaviour: its flags, and numbers such as a stride that it tests for one value."""
    tested = set()
    for test in (node.test for node in walk(function) if isinstance(node, (ir.If, ir.IfExp))):
        for node in walk(test):
            match node:
                case ir.Compare(left=ir.Name(id=name), ops=("==" | "!=",), comparators=(ir.Const(),)):
                    tested.add(name)
    return frozenset(
        it.name for it in function.params if is_flag(it) or (it.name in tested and isinstance(it.default, ir.Const))
    )
