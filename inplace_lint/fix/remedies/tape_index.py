"""A tape and its source, indexed for the questions that remedies ask. Each index is built at first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import TypeVar, cast

from inplace_lint.fix.remedies.source_index import SourceIndex, source_index
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import Op, Site, Tape, Write

K = TypeVar("K")
V = TypeVar("V")
Question = TypeVar("Question", bound=Callable[..., object])


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return dict(found)


def remembered(question: Question) -> Question:
    """Answer once for each `TapeIndex`, which is the first argument, however many findings ask."""

    @wraps(question)
    def answer(index: TapeIndex, *arguments: object) -> object:
        key = (question, arguments)
        if key not in index.answers:
            index.answers[key] = question(index, *arguments)
        return index.answers[key]

    return cast(Question, answer)


class TapeIndex:
    def __init__(self, tape: Tape, project: Project) -> None:
        self.tape = tape
        self.answers: dict[object, object] = {}
        self._project = project

    @remembered
    def source(self, path: str) -> SourceIndex:
        module = self._project.module(path)
        assert module is not None, "its code is on the tape"
        return source_index(module)

    def ops_at(self, node: ir.Node) -> list[Op]:
        """On every run of the node."""
        return self._ops.get(node, [])

    def writes_at(self, node: ir.Node) -> list[Write]:
        return self._writes.get(node, [])

    def callees_at(self, node: ir.Node) -> dict[ir.Function, str]:
        """The functions that ran ops during a call, each with its file."""
        return self._calls[0].get(node, {})

    def callers_of(self, function: ir.Function) -> dict[ir.Node, str]:
        return self._calls[1].get(function, {})

    @cached_property
    def _ops(self) -> dict[ir.Node, list[Op]]:
        return grouped((op.site.node, op) for op in self.tape.ops)

    @cached_property
    def _writes(self) -> dict[ir.Node, list[Write]]:
        return grouped((write.op.site.node, write) for write in self.tape.writes)

    @cached_property
    def _calls(self) -> tuple[dict[ir.Node, dict[ir.Function, str]], dict[ir.Function, dict[ir.Node, str]]]:
        callees: dict[ir.Node, dict[ir.Function, str]] = defaultdict(dict)
        callers: dict[ir.Function, dict[ir.Node, str]] = defaultdict(dict)
        seen: set[tuple[Site, ir.Function]] = set()
        for op in self.tape.ops:
            site = op.site
            while (caller := site.caller) and (function := site.function) and (caller, function) not in seen:
                seen.add((caller, function))
                callees[caller.node][function], callers[function][caller.node] = site.path, caller.path
                site = caller
        return callees, callers
