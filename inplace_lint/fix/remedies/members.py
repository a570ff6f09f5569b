"""Where a variable, or an attribute of `self`, is used: in its own file exactly, and in the others as a premise."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from inplace_lint.fix.premises import CERTAIN, UNPROVEN, Premises, absent
from inplace_lint.fix.remedies.source_index import SourceIndex, dotted, last_name, variable_name
from inplace_lint.fix.remedies.tape_index import TapeIndex, grouped, remembered
from inplace_lint.syntax import ir

ASSIGNED = r"\s*(\[[^\n]*\]\s*)?(=(?!=)|\+=|\.(append|insert|extend|add_module|pop)\b)"
_LIBRARY_BASES = ("object", "Module", "LightningModule")  # they know nothing of a subclass's attributes


class Uses(NamedTuple):
    """The `mentions` are all that there are, if the `premises` hold. Some of them are `bindings`."""

    mentions: list[ir.Node]
    bindings: list[ir.Node]
    premises: Premises


def uses_of(index: TapeIndex, path: str, node: ir.Node, followed_by: str = "") -> Uses:
    """A use in other code counts only if it is `followed_by` this pattern."""
    source = index.source(path)
    if isinstance(node, ir.Attribute) and dotted(node.value) == "self" and (owner := _class_of(source, node)):
        return _attribute_uses(index, path, _families(source)[owner], node.attr, followed_by)
    if isinstance(node, (ir.Attribute, ir.Subscript, ir.Call)) or not (mentions := source.mentions(node)):
        return Uses([], [], UNPROVEN)
    return _variable_uses(index, path, mentions[0], followed_by)


@remembered
def _variable_uses(index: TapeIndex, path: str, first: ir.Node, followed_by: str) -> Uses:
    source = index.source(path)
    mentions = source.mentions(first)
    bindings = [each for each in mentions if source.binder(each)]
    premises = CERTAIN
    if any(source.scope[each] is source.module for each in bindings):
        word, file = re.escape(variable_name(first) or ""), PurePath(path)
        module = re.escape(file.parent.name if file.stem == "__init__" else file.stem)
        use = rf"\.{word}\b(?<!\bself\.{word}){ASSIGNED}" if followed_by == ASSIGNED else rf"\b{word}\b"
        premises = absent(rf"\b{module}\b", use, besides=[path])
    return Uses(mentions, bindings, premises)


@remembered
def _attribute_uses(index: TapeIndex, path: str, family: frozenset[ir.ClassDef], name: str, followed_by: str) -> Uses:
    source, word = index.source(path), re.escape(name)
    mentions = _self_attributes(source).get((family, name), [])
    bindings = [each for each in mentions if source.binder(each)]
    bindings += [each for owner in family for each in owner.body if getattr(each, "name", None) == name]
    from_outside = rf"\.{word}\b(?<!\bself\.{word})(?<!\bF\.{word})(?<!\btorch\.{word})(?<!functional\.{word})"
    by_string = rf"(attr\(|_module\(|_modules\[)[^\n]*([\"']{word}[\"']|Identity|inplace)"
    premises = absent(from_outside + followed_by) | absent(by_string)
    names = sorted(owner.name for owner in family)
    classes = "|".join(map(re.escape, names))
    inherited = [rf"class\s+\w+\s*[(\[][^:]*\b({classes})\b|\b({classes})\s+as\b"]
    if any(last_name(base) not in (*names, *_LIBRARY_BASES) for owner in family for base in owner.bases):
        inherited = []  # any class may be that base
    in_relative = rf"self\.{word}\b{followed_by}|def\s+{word}\b"
    return Uses(mentions, bindings, premises | absent(*inherited, in_relative, besides=[path]))


def _class_of(source: SourceIndex, node: ir.Node) -> ir.ClassDef | None:
    while node is not source.module and not isinstance(node, ir.ClassDef):
        node = source.scope[node]
    return node if isinstance(node, ir.ClassDef) else None


@lru_cache(maxsize=32)
def _families(source: SourceIndex) -> dict[ir.ClassDef, frozenset[ir.ClassDef]]:
    """For each class of a file, those that inheritance connects it with."""
    classes = [node for node in source.start if isinstance(node, ir.ClassDef)]
    named = grouped((owner.name, owner) for owner in classes)
    families: dict[ir.ClassDef, frozenset[ir.ClassDef]] = {}
    for owner in classes:
        bases = (base for each in owner.bases for base in named.get(last_name(each) or "", ()))
        family = frozenset([owner]).union(*(families.get(base, ()) for base in bases))
        families.update(dict.fromkeys(family, family))
    return families


@lru_cache(maxsize=32)
def _self_attributes(source: SourceIndex) -> dict[tuple[frozenset[ir.ClassDef], str], list[ir.Node]]:
    own = (node for node in source.start if isinstance(node, ir.Attribute) and dotted(node.value) == "self")
    return grouped(((_families(source)[owner], node.attr), node) for node in own if (owner := _class_of(source, node)))
