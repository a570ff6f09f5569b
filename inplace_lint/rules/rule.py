"""What a rule is, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Struct, field

from inplace_lint.tape.graph import results_taken

if TYPE_CHECKING:
    from inplace_lint.findings import Level, Role
    from inplace_lint.rules.remedy import Remedy
    from inplace_lint.tape.events import Backward, FunctionCall, Op, Read, Save, Site, Tape, Write
    from inplace_lint.tape.guards import Guard
    from inplace_lint.witness import Witness


class Label(Struct, frozen=True):
    role: Role
    message: str
    site: Site


class Hazard(Struct):
    """A rule's answer: its wording, and the events on the tape that prove it, all possible under `guard`."""

    site: Site
    message: str
    label: str
    help: str
    guard: Guard
    related: list[Label] = field(default_factory=list)
    save: Save | None = None
    write: Write | None = None
    backward: Backward | None = None
    earlier_backward: Backward | None = None  # the one that freed the graph, or ended the step before
    op: Op | None = None  # the freed op, or the op that the rule is about
    read: Read | None = None
    function_call: FunctionCall | None = None
    witness: Witness | None = None  # set by a rule that builds its own
    remedy: Remedy | None = None  # likewise
    rests_on_arguments: bool = False  # it assumes something of the entry point's arguments, so real callers overrule it
    made_at: Site | None = None  # it is about weights made here, so a run that gives those to an optimizer refutes it
    needs: str | None = None  # an opt-in rule that must be selected too, for a hazard that is true but remote
    before_torch: tuple[int, int] | None = None  # from this version on, torch behaves otherwise
    level: Level | None = None  # in place of the rule's
    needs_exact_run: bool = False  # it rests on what did not happen, which a summary may hide

    def takes_other_results(self, tape: Tape) -> bool:
        """Whether its two backwards meet only in unknown code, as after `for_critic, for_actor = losses(batch)`."""
        first = self.earlier_backward
        second = self.backward
        op = self.op
        if first is None or second is None or op is None or first.site.node is second.site.node or op.form is not None:
            return False
        return results_taken(tape.guards, first, op).isdisjoint(results_taken(tape.guards, second, op))

    @property
    def last_time(self) -> int | None:
        events = (self.write, self.backward, self.read, self.save, self.op)
        return max((event.time for event in events if event is not None), default=None)

    @property
    def is_silent(self) -> bool:
        """Whether it is a write to a saved tensor that gets past the version check."""
        save = self.save
        write = self.write
        if save is None or write is None:
            return False
        return bool(save.unchecked or write.unchecked or save.tensor.counter is not write.tensor.counter)


class Rule(Struct, frozen=True):
    """`doc` is Markdown under fixed headings. A rule that is not `default` is opt-in."""

    code: str
    name: str
    level: Level
    summary: str
    doc: str
    check: Callable[[Tape], Iterable[Hazard]]
    default: bool = True
