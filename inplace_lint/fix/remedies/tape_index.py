"""A tape and its source, indexed for the questions that remedies ask. Each index is built at first use."""

from __future__ import annotations

from functools import cached_property

from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.ways_out.places import ops_by_node
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.source_index import SourceIndex, source_index
from inplace_lint.tape.events import Op, Site, Tape, Write


class TapeIndex:
    def __init__(self, tape: Tape, project: Project) -> None:
        self.tape = tape
        self.answers: dict[object, object] = {}
        self.project = project

    @remembered
    def source(self, path: str) -> SourceIndex:
        return source_index(self.project, path)

    def ops_at(self, node: ir.Node) -> list[Op]:
        """On every run of the node."""
        return ops_by_node(self.tape).get(node, [])

    def writes_at(self, node: ir.Node) -> list[Write]:
        return self._writes.get(node, [])

    def runs_user_code(self, node: ir.Node) -> bool:
        """Whether a function of the project ran ops during a call."""
        return node in self._calls

    @cached_property
    def _writes(self) -> dict[ir.Node, list[Write]]:
        return grouped((write.op.site.node, write) for write in self.tape.writes)

    @cached_property
    def _calls(self) -> set[ir.Node]:
        seen: set[Site] = set()
        for op in self.tape.ops:
            caller = op.site.caller
            while caller is not None and caller not in seen:
                seen.add(caller)
                caller = caller.caller
        return {site.node for site in seen}
