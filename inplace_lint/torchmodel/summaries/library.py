"""Where summaries are kept from one run to the next."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.torchmodel.summaries.records import FunctionKey, Inert, Model, Question, Ran


class Reuse(IntEnum):
    """Which summaries a run may use."""

    NONE = 0
    PROCEDURES = 1
    ALL = 2


@dataclass(slots=True)
class Shared:
    """The summaries that depend on no caller, so that the files of a project can share them in any order."""

    steps: int = 0  # of all runs and trials so far
    procedures: dict[FunctionKey, Inert | None] = field(default_factory=dict)
    switches: dict[FunctionKey, tuple[bool, frozenset[Question]]] = field(default_factory=dict)


@dataclass(slots=True)
class Library:
    """The summaries of one file."""

    shared: Shared
    graph: Graph
    limits: Limits
    follows_softmax: bool = False
    unfinished: dict[FunctionKey, bool] = field(default_factory=dict)  # true once a recursion has met it
    inlined: set[object] = field(default_factory=set)  # the summaries that this file depends on
    asked: set[object] = field(default_factory=set)  # those whose questions it has repeated
    models: dict[ir.ClassDef | None, Model] = field(default_factory=dict)
    forwards: dict[object, Ran | None] = field(default_factory=dict)

    def for_trial(self, project: Project) -> Library:
        return Library(self.shared, Graph(project), self.limits, unfinished=self.unfinished)
