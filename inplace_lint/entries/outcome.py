"""What running an entry point gives."""

from __future__ import annotations

from msgspec import Struct, field

from inplace_lint.entries.candidates import Entry
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Gap, Op, Tape
from inplace_lint.torchmodel.summaries.library import Reuse


class Outcome(Struct):
    entry: Entry
    tape: Tape
    reuse: Reuse
    method: tuple[str, ir.Function] | None = None  # the function that was entered, with its file
    entered_at: int = 0
    repeated_at: int | None = None  # when its second call began
    has_flags: bool = False
    called: dict[tuple[str, ir.Function], bool] = field(default_factory=dict)  # with whether gradients were ever on
    reached: set[ir.Node] = field(default_factory=set)  # statements, and the functions that were entered
    was_hurried: bool = False
    skipped_only_repeats: bool = False  # and calls that handle plain data
    is_short: bool = False  # it followed every call again, so a second run costs little
    may_hide_freezing: bool = False  # a summary stood for a procedure that sets `requires_grad`
    is_long: bool = False  # even a run without summaries would skip its repeats
    worn_since: int | None = None  # when it first left a call of a costly helper
    left_calls: int = 0
    is_exact: bool = False  # it left out only what it had run before
    approximated: dict[object, object] = field(default_factory=dict)  # the summary behind each op or storage
    seen: set[Op] = field(default_factory=set)  # such ops whose links are no guess
    refused: frozenset[object] = frozenset()
    unjudged: list[Gap] = field(default_factory=list)  # where the rules could not finish
    unfinished_rule: Gap | None = None  # one that looked at only a part of the tape
    failure: Exception | None = None
