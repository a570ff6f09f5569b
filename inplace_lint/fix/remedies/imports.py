"""Spell `{torch}` and `{F}` as each file does, and add the import that a file lacks."""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules.queries import remembered
from inplace_lint.rules.remedy import MODULES, Change, Enclose, Insert, Remedy, Replace
from inplace_lint.syntax import ir


def with_imports(index: TapeIndex, remedy: Remedy) -> Remedy:
    changes: list[Change] = []
    for change in remedy.changes:
        if isinstance(change, (Replace, Insert, Enclose)):
            names: dict[str | int, str] = {}
            for part in MODULES.keys() & change.parts:
                if (found := _spelling(index, change.path, MODULES[part])) is None:
                    return Remedy(help=remedy.help)
                names[part], imports = found
                changes += imports
            change = replace(change, parts=tuple(names.get(part, part) for part in change.parts))
        changes.append(change)
    return replace(remedy, changes=tuple(dict.fromkeys(changes)))


@remembered
def _spelling(index: TapeIndex, path: str, module: str) -> tuple[str, list[Change]] | None:
    """None if the file has no import to put another beside."""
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
