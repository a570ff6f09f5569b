"""Which of torch's layers a call runs, as far as the one assignment that makes them shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import SourceIndex, source_of
from inplace_lint.syntax.walk import dotted_name, last_name

_MOVES = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval")  # a module's methods that return it
_INERT = "|".join((*_MOVES, "parameters", "named_parameters", "state_dict", "load_state_dict", "zero_grad"))
# Each pattern starts with plain text, which `re` finds many times faster than `\b` or a choice.
_HOOKS_OR_REPLACES_ANY = (
    r"forward_\w*hook",
    r"register_module",
    r"setattr",
    r"_modules\b(?<!\w_modules)",
    r"add_module",
    r"set_submodule",
    r"fuse_modules",
    r"\.(inplace|forward|__class__)\s*=(?!=)",
)


class Layers(NamedTuple):
    """A call runs one of the `options`, each a row of constructor calls, `unless` the project has such code."""

    name: str
    options: list[Sequence[ir.Node]]
    unless: frozenset[str]

    @property
    def taken_apart(self) -> set[str]:
        """Code that may run only some layers of a `Sequential`, such as `net.features[:4]`."""
        return {rf"{_word(self.name)}(?!\s*(\(|=(?!=)|\.({_INERT})\b))", r"children\(", r"modules\("}


def layers_of(index: TapeIndex, path: str, callee: ir.Node) -> Layers | None:
    """For `self.act`, `self.blocks[i]`, or the variable of `for block in self.blocks`."""
    source = index.source(path)
    holder = callee.value if isinstance(callee, ir.Subscript) else callee
    bindings = bindings_of(index, path, holder)
    if len(bindings) == 1 and isinstance(loop := source.binder(bindings[0]), (ir.For, ir.Clause)):
        holder = source_of(holder, loop.target, loop.iterable) or holder
        bindings = bindings_of(index, path, holder)
    if len(bindings) != 1 or (value := source.value_of(bindings[0])) is None:
        return None
    name = last_name(holder)
    unless = {
        *_HOOKS_OR_REPLACES_ANY,
        rf"\.{name}\b(?<!\bself\.{name})\s*([,:][^=(\n]*)?=(?!=)",
        rf"{_word(name)}\s*(\[.*\]\s*=(?!=)|\+=|\.(append|insert|extend|pop)\b)",
        rf"del .*\b{name}\[",
    }
    if isinstance(holder, ir.Attribute) and (owner := _class_of(source, holder)):
        unless |= {rf"class\s+\w+\s*\([^:]*\b{owner.name}\b", rf"{_word(owner.name)}\s+as\b"}
    options = [value] if holder is callee else _members(unmoved(value))
    return Layers(name, [_row(option) for option in options], frozenset(unless)) if options else None


def _word(name: str) -> str:
    return rf"{name}(?<!\w{name})\b"


def bindings_of(index: TapeIndex, path: str, node: ir.Node) -> list[ir.Node]:
    """Where a variable is assigned to; or an attribute of `self`, in its class and in the bases that its file has."""
    source = index.source(path)
    if not isinstance(node, ir.Attribute):
        return source.bindings(node)
    owners = list(filter(None, [_class_of(source, node)]))
    for owner in owners:
        bases = (each for base in owner.bases if isinstance(base, ir.Name) for each in source.bindings(base))
        owners += [base for base in bases if isinstance(base, ir.ClassDef) and base not in owners]
    return [each for owner in owners for each in _attributes(index, path).get((owner, dotted_name(node)), ())]


@remembered
def _attributes(index: TapeIndex, path: str) -> dict[tuple[ir.ClassDef | None, str], list[ir.Node]]:
    """Where each class assigns to each attribute of `self`."""
    source = index.source(path)
    own = (node for node in source.start if isinstance(node, ir.Attribute) and dotted_name(node.value) == "self")
    return grouped(((_class_of(source, node), dotted_name(node)), node) for node in own if source.binder(node))


def _class_of(source: SourceIndex, node: ir.Node) -> ir.ClassDef | None:
    while node is not source.module and not isinstance(node, ir.ClassDef):
        node = source.scope[node]
    return node if isinstance(node, ir.ClassDef) else None


def unmoved(node: ir.Node) -> ir.Node:
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) and node.func.attr in _MOVES:
        node = node.func.value
    return node


def _members(container: ir.Node) -> Sequence[ir.Node]:
    if isinstance(container, ir.Call) and last_name(container) == "ModuleList" and container.args:
        container = container.args[0]
    if isinstance(container, ir.Comprehension):
        return [container.element]
    return container.items if isinstance(container, ir.Collection) else ()


def _row(node: ir.Node) -> Sequence[ir.Node]:
    node = unmoved(node)
    return node.args if isinstance(node, ir.Call) and last_name(node) == "Sequential" else [node]
