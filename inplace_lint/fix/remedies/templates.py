"""Turn a template into a change, with the parentheses and the imports that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from string import Formatter

from inplace_lint.fix.changes import Change, Insert, Parts, Rearrange, Remedy, Replace
from inplace_lint.fix.remedies.tape_index import TapeIndex, remembered
from inplace_lint.rules.rule import Proposal
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import needs_parentheses
from inplace_lint.syntax.walk import children, walk

_MODULES = {"torch": "torch", "F": "torch.nn.functional"}


def from_proposal(index: TapeIndex, proposal: Proposal) -> Remedy | None:
    changes: list[Change] = []
    for each in proposal.substitutions:
        template = each.template
        for name, module in _MODULES.items():
            if f"{{{name}}}" in template and name not in each.holes:
                if (imported := spelling(index, each.path, module)) is None:
                    return None
                template = template.replace(f"{{{name}}}", imported[0])
                changes += imported[1]
        changes.append(replacement(index, each.path, each.node, template, each.holes))
    for each_new in proposal.insertions:
        site, parts = each_new.site, filled(each_new.template, each_new.holes)
        changes.append(Insert(site.path, site.statement.at, parts, each_new.after))
    changes += (Rearrange(site.path, site.node.at, added=(text,)) for site, text in proposal.arguments)
    return Remedy(proposal.title, proposal.safe, tuple(dict.fromkeys(changes)))


def replacement(index: TapeIndex, path: str, node: ir.Node, template: str, holes: Mapping[str, ir.Node]) -> Replace:
    parent = index.source(path).parent.get(node)
    enclose = parent is not None and needs_parentheses(_parsed(template), parent, node)
    return Replace(path, node.at, filled(template, holes), enclose)


def with_method(index: TapeIndex, path: str, node: ir.Node, method: str) -> Replace:
    return replacement(index, path, node, f"{{x}}.{method}()", {"x": node})


def filled(template: str, holes: Mapping[str, ir.Node]) -> Parts:
    """The parts of an expression's template."""
    places = {
        child.id: (parent, child)
        for parent in walk(_parsed(template))
        for child in children(parent)
        if isinstance(child, ir.Name)
    }
    parts: list[str | int] = []
    for number, (text, name, _, _) in enumerate(Formatter().parse(template)):
        parts.append(text)
        if name is not None:
            hole, place = holes[name], places.get(_stand_in(number))
            parts += ["(", hole.at, ")"] if place and needs_parentheses(hole, *place) else [hole.at]
    return tuple(part for part in parts if part != "")


def _stand_in(number: int) -> str:
    return f"_hole{number}"


@cache
def _parsed(template: str) -> ir.Node:
    from inplace_lint.syntax.parse import parse  # a check that finds all its IR cached has not loaded libcst

    fields = enumerate(Formatter().parse(template))
    code = "".join(text + ("" if name is None else _stand_in(number)) for number, (text, name, _, _) in fields)
    call = next(node for node in walk(parse(f"f({code})\n").module) if isinstance(node, ir.Call))
    return (*call.args, *call.keywords)[0]


@remembered
def spelling(index: TapeIndex, path: str, module: str) -> tuple[str, list[Change]] | None:
    """How a file can name one of torch's modules, and the import that it lacks for that."""
    imports = [node for node in index.source(path).module.body if isinstance(node, (ir.Import, ir.ImportFrom))]
    names: dict[str, str] = {}
    for node in imports:
        if isinstance(node, ir.ImportFrom):
            names[f"{'.' * node.level}{node.module}.{node.name}"] = node.alias or node.name
        else:
            package = node.module.partition(".")[0]
            names[node.module if node.alias else package] = node.alias or package
    known = max((dotted for dotted in names if f"{module}.".startswith(f"{dotted}.")), key=len, default=None)
    if known is not None:
        return names[known] + module.removeprefix(known), []
    later = [node for node in imports if node.module != "__future__"]
    neighbour = min(later, key=lambda node: node.module.partition(".")[0] != "torch", default=None)
    return None if neighbour is None else (module, [Insert(path, neighbour.at, ("import torch",))])
