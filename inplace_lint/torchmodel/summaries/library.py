"""Where summaries are kept from one run to the next."""

from __future__ import annotations

from enum import IntEnum

from msgspec import field

from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.reads import Remembered
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel.summaries.records import FunctionKey, Inert, Model, Ran

OPT_IN_KINDS = {"softmax": "IPL454", "exp": "IPL452", "expm1": "IPL452", "plain div": "IPL451"}


class Reuse(IntEnum):
    """Which summaries a run may use."""

    NONE = 0
    PROCEDURES = 1
    ALL = 2


class Shared(Record):
    """The summaries that depend on no caller, so that the files of a project can share them in any order."""

    steps: int = 0  # of all runs and trials so far
    procedures: Remembered[FunctionKey, Inert | None] = field(default_factory=Remembered)
    switches: Remembered[FunctionKey, bool] = field(default_factory=Remembered)


class Library(Record):
    """The summaries of one entry point. The `models` come from the earlier ones of its file."""

    shared: Shared
    graph: Graph
    limits: Limits
    unchecked: frozenset[str] = frozenset(OPT_IN_KINDS)  # the ops whose domains no selected rule looks at
    unfinished: dict[FunctionKey, bool] = field(default_factory=dict)  # true once a recursion has met it
    inlined: set[object] = field(default_factory=set)  # the summaries that it depends on
    models: dict[ir.ClassDef | None, Model] = field(default_factory=dict)
    consulted: set[ir.ClassDef | None] = field(default_factory=set)  # the keys that were looked for in `models`
    forwards: dict[object, Ran | None] = field(default_factory=dict)

    def for_trial(self) -> Library:
        return Library(self.shared, self.graph, self.limits, self.unchecked, unfinished=self.unfinished)
