"""A tape and its source, indexed for the questions that remedies ask. Each index is built at first use."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.walk import children, walk
from inplace_lint.tape.events import Input, Op, Site, Storage, Tape, Write


@dataclass(slots=True, eq=False)
class Invocation:
    """One run of one function: the ops at each of its nodes, and the runs of the functions that it called there."""

    function: ir.Function | None
    ops: dict[ir.Node, list[Op]] = field(default_factory=dict)
    callees: dict[ir.Node, list[Invocation]] = field(default_factory=dict)


class TapeIndex:
    def __init__(self, tape: Tape, project: Project) -> None:
        self.tape = tape
        self._project = project
        self._parents: dict[str, dict[ir.Node, ir.Node]] = {}

    def module(self, path: str) -> ir.Module:
        module = self._project.module(path)
        assert module is not None, "its code is on the tape"
        return module

    def parent(self, path: str, node: ir.Node) -> ir.Node | None:
        if path not in self._parents:
            self._parents[path] = {child: each for each in walk(self.module(path)) for child in children(each)}
        return self._parents[path].get(node)

    def ancestors(self, path: str, node: ir.Node) -> list[ir.Node]:
        """Innermost first."""
        found = []
        while (parent := self.parent(path, node)) is not None:
            found.append(node := parent)
        return found

    def body_of(self, site: Site) -> ir.Function | ir.Module:
        return site.function or self.module(site.path)

    def invocation(self, site: Site) -> Invocation:
        return self._invocations.get((site.caller, site.function)) or Invocation(site.function)

    def ops_at(self, node: ir.Node) -> list[Op]:
        """In every invocation."""
        return self._ops.get(node, [])

    def writes_at(self, node: ir.Node) -> list[Write]:
        return [write for write in self.tape.writes if write.op.site.node is node]

    def uses(self, storage: Storage) -> list[tuple[Op, Input]]:
        return self._uses.get(storage, [])

    def calls_user_code(self, node: ir.Node) -> bool:
        return any(node in invocation.callees for invocation in self._invocations.values())

    @cached_property
    def _ops(self) -> dict[ir.Node, list[Op]]:
        found = defaultdict(list)
        for op in self.tape.ops:
            found[op.site.node].append(op)
        return found

    @cached_property
    def _uses(self) -> dict[Storage, list[tuple[Op, Input]]]:
        found = defaultdict(list)
        for op in self.tape.ops:
            for edge in op.inputs:
                found[edge.tensor.storage].append((op, edge))
        return found

    @cached_property
    def _invocations(self) -> dict[tuple[Site | None, ir.Function | None], Invocation]:
        found: dict[tuple[Site | None, ir.Function | None], Invocation] = {}

        def of(site: Site) -> Invocation:
            key = (site.caller, site.function)
            if key not in found:
                found[key] = Invocation(site.function)
                if site.caller is not None:
                    of(site.caller).callees.setdefault(site.caller.node, []).append(found[key])
            return found[key]

        for op in self.tape.ops:
            of(op.site).ops.setdefault(op.site.node, []).append(op)
        return found
