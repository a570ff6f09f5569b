"""Put a finding together from the stacks of its events."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from itertools import pairwise

import torch

from inplace_lint.findings import MAX_LOCATIONS, Finding, Location, Related, Role, Verdict
from inplace_lint.rules.catalog import all_rules
from inplace_lint.trace.stacks import Site, Stack, innermost_site, sites_of
from inplace_lint.trace.storages import Write

_CALLERS_OF_PRIMARY = 3


@dataclass
class Story:
    """`stack` is that of the line to change, and `depth` says which of its sites that is."""

    stack: Stack
    op: str = ""
    depth: int = 0
    _events: list[tuple[Role, str, list[Site]]] = field(default_factory=list)

    @property
    def site(self) -> Site:
        return sites_of(self.stack, self.op)[self.depth]

    def add(self, role: Role, message: str, stack: Stack, op: str = "") -> None:
        self._events.append((role, message, sites_of(stack, op)))

    def add_layer(self, write: Write) -> None:
        if write.layer and write.layer.made:
            self.add("defined", f"the `{write.layer.name}` layer is made here", write.layer.made, write.layer.name)

    def finding(self, code: str, message: str, label: str, help: str, seen: str, device: str | None) -> Finding:
        """`seen` is what torch did: its error, or the values."""
        own = sites_of(self.stack, self.op)
        related = list(dict.fromkeys(Related(role, text, sites[0].location) for role, text, sites in self._events))
        shown = {own[self.depth].location, *(each.location for each in related)}
        for location, text in self._ways_there(own):
            if location not in shown:
                shown.add(location)
                related.append(Related("via", text, location))
        rule = all_rules()[code]
        verdict = Verdict("confirmed", seen, str(torch.__version__), device)
        location = own[self.depth].location
        others = tuple(related[: MAX_LOCATIONS - 1])
        return Finding(
            code=code,
            name=rule.name,
            level=rule.level,
            message=message,
            location=location,
            label=label,
            related=others,
            help=help,
            verdict=verdict,
        )

    def _ways_there(self, own: list[Site]) -> list[tuple[Location, str]]:
        """The calls that lead to each event, from the function in which the events part ways."""
        stacks = [own, *(sites for role, _, sites in self._events if role != "defined")]
        shared = 0
        while all(
            len(sites) > shared + 1 and sites[-1 - shared].location == own[-1 - shared].location for sites in stacks
        ):
            shared += 1
        if all(sites[0].location == own[0].location for sites in stacks):
            shared = 0
        ways = []
        for sites in stacks:
            steps = list(pairwise(sites[: len(sites) - shared]))
            calls = [
                (site.location, f"calls `{callee.function}`") for callee, site in steps if callee.function != "main"
            ]
            ways += calls[: _CALLERS_OF_PRIMARY - 1] + calls[-1:] if sites is own else calls[-1:]
        inner = innermost_site(self.stack, self.op)
        if inner.is_library and not inner.is_torch:
            ways.append((inner.location, "which happens here, in a library"))
        return ways


def torch_said(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    for advice in (" Hint:", " (or directly access", " This view is", " This behavior", " Please clone", " To work"):
        first_line = first_line.partition(advice)[0]
    return f"{type(error).__name__}: {first_line}"


def written_expression(write: Write) -> tuple[Site, ast.expr | None]:
    """The line that wrote, and the expression for the tensor that it wrote to, if that line shows one."""
    site = innermost_site(write.stack, write.op)
    if site.is_library:
        return site, None
    match site.node:
        case ast.AugAssign(target=target):
            return site, target
        case ast.Subscript() | ast.Attribute() as target:
            return site, target
        case ast.Call(keywords=keywords) if out := [each.value for each in keywords if each.arg == "out"]:
            return site, out[0]
        case ast.Call(func=ast.Attribute(value=receiver), args=args):
            if not (write.by_flag or ast.unparse(receiver).partition(".")[0] in ("torch", "F", "nn", "init")):
                return site, _before_chained_writes(receiver)
            return site, next(iter(args), None)
    return site, None


def _before_chained_writes(receiver: ast.expr) -> ast.expr:
    match receiver:
        case ast.Call(func=ast.Attribute(value=inner, attr=method)) if method.endswith("_"):
            return _before_chained_writes(inner)
    return receiver


def change_by(write: Write, verb: str) -> str:
    """Such as "`+=` overwrites `h`"."""
    site, target = written_expression(write)
    while isinstance(target, ast.Subscript) and not isinstance(site.node, (ast.Call, ast.AugAssign)):
        target = target.value
    if write.by_flag:
        return f"in-place {write.layer.name if write.layer else write.op} {verb} its input"
    if isinstance(site.node, ast.AugAssign):
        writer = f"`{ast.unparse(ast.AugAssign(ast.Name('_'), site.node.op, ast.Name('_'))).split()[1]}`"
    else:
        writer = "this assignment" if write.op.startswith("__set") else f"`{write.op}`"
    return f"{writer} {verb} {site.quote('a tensor', target) if target else 'a tensor'}"
