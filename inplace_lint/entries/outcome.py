"""What running an entry point gives."""

from __future__ import annotations

from dataclasses import dataclass, field

from inplace_lint.entries.candidates import Entry
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tape


@dataclass
class Outcome:
    """`method` is the function that was entered, with its file. `repeated_at` is when its second run began."""

    entry: Entry
    tape: Tape
    steps: int = 0
    called: dict[tuple[str, ir.Function], bool] = field(default_factory=dict)
    method: tuple[str, ir.Function] | None = None
    entered_at: int = 0
    repeated_at: int | None = None
    has_flags: bool = False
    keeps_graph: bool = False  # a model that ran once still holds a part of a graph
    is_summarised: bool = False
    approximated: dict[object, object] = field(default_factory=dict)  # the summary behind each op or storage
    refused: frozenset[object] = frozenset()
    ran_out: bool = False
    failure: Exception | None = None
