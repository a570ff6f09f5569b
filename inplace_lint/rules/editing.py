"""Make changes from templates, with the parentheses that they need.

In a template, `{x}` stands for the source of the node that is passed as `x`, which is in the same file. `{torch}` and
`{F}` stand for the file's own names for those modules.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cache
from itertools import groupby
from string import Formatter

from inplace_lint.rules.remedy import Change, Enclose, Insert, Parts, Rearrange, Replace
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import SourceIndex
from inplace_lint.syntax.unparse import needs_parentheses
from inplace_lint.syntax.walk import children, last_name, walk
from inplace_lint.tape.events import Site

_NO_GRAD: Parts = ("with ", "{torch}", ".no_grad():")
# How many arguments can be passed by position without reaching a keyword that a fix adds.
_LEADING_ARGUMENTS = {"backward": 1, "manual_backward": 1, "grad": 3, "checkpoint": 99}


def replaced(site: Site, node: ir.Node, template: str, /, **holes: ir.Node) -> Replace:
    """Replace an expression of the statement at `site`."""
    parent = next((each for each in walk(site.statement) if node in children(each)), None)
    enclose = parent is not None and needs_parentheses(_parsed(template), parent, node)
    return Replace(site.path, node.at, _filled(template, holes), enclose)


def with_method(site: Site, node: ir.Node, method: str) -> Replace:
    return replaced(site, node, f"{{x}}.{method}()", x=node)


def inserted(site: Site, template: str, /, *, after: bool = False, **holes: ir.Node) -> Insert:
    """Add a call next to the simple statement at `site`."""
    return Insert(site.path, site.statement.at, _filled(template, holes), after)


def assigned(site: Site, target: ir.Node) -> Replace:
    """Assign the value of the expression statement at `site` to a target that stands in it."""
    return Replace(site.path, site.statement.at, (target.at, " = ", site.statement.at))


def under_no_grad(source: SourceIndex, path: str, statements: Collection[ir.Node]) -> dict[ir.Node, Enclose]:
    """The `with` block for each simple statement, which it shares with its neighbours among them."""
    blocks = {id(block): block for block in map(source.block, statements)}
    runs = (list(run) for block in blocks.values() for is_in, run in groupby(block, statements.__contains__) if is_in)
    return {statement: Enclose(path, run[0].at, run[-1].at, _NO_GRAD) for run in runs for statement in run}


def with_keyword(site: Site, name: str, value: str) -> tuple[Change, ...]:
    """Pass a keyword to a backward or a checkpoint. Nothing, if the call may already pass a value that is computed."""
    call = site.node
    if not isinstance(call, ir.Call) or len(call.args) > _LEADING_ARGUMENTS.get(last_name(call), -1):
        return ()
    names = (name, "retain_graph") if name == "create_graph" else (name,)
    old = [keyword.value for keyword in call.keywords if keyword.name in (*names, None)]
    if not all(isinstance(each, ir.Const) for each in old):
        return ()
    dropped = tuple((each.at, None) for each in old)
    return (Rearrange(site.path, call.at, moved=dropped, added=(f"{name}={value}",)),)


def _filled(template: str, holes: Mapping[str, ir.Node]) -> Parts:
    places = {
        child.id: (parent, child)
        for parent in walk(_parsed(template))
        for child in children(parent)
        if isinstance(child, ir.Name)
    }
    parts: list[str | int] = []
    for number, (text, name, _, _) in enumerate(Formatter().parse(template)):
        parts.append(text)
        if name is not None and name in holes:
            hole = holes[name]
            place = places.get(_stand_in(number))
            parts += ["(", hole.at, ")"] if place and needs_parentheses(hole, *place) else [hole.at]
        elif name is not None:
            parts.append(f"{{{name}}}")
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
