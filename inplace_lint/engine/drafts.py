"""Findings before they have positions. These records cross processes and go into the cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from inplace_lint.fates import Fate
from inplace_lint.findings import MAX_LOCATIONS, REACHED_THROUGH, Level, Role
from inplace_lint.rules.remedy import Remedy
from inplace_lint.syntax.spot import Spot
from inplace_lint.witness import OTHER_RUNS, Witness

if TYPE_CHECKING:
    from inplace_lint.tape.events import Site


class DraftLabel(Struct, frozen=True):
    role: Role
    message: str
    spot: Spot


class DraftNote(Struct, frozen=True):
    """A gap or an assumption. No error may rest on a weak one."""

    kind: str
    message: str
    spot: Spot
    is_weak: bool = False

    @classmethod
    def at(cls, site: Site, kind: str, message: str, *, is_weak: bool = False) -> DraftNote:
        return cls(kind, message, Spot(site.path, site.node.at), is_weak)


class Draft(Struct, frozen=True):
    """A finding at `spot`. Drafts with one code and `cause` are one finding.

    `entry` is the function that the analysis entered on its own to find it. A `speculative` draft rests on a
    guess about that function's callers, so it yields to a real caller.
    """

    code: str
    message: str
    label: str
    help: str
    spot: Spot
    cause: Spot
    related: tuple[DraftLabel, ...] = ()
    entry: Spot | None = None
    speculative: bool = False
    witness: Witness | None = None
    remedy: Remedy | None = None
    assumptions: tuple[DraftNote, ...] = ()
    function: Spot | None = None  # the one that holds `spot`
    rank: tuple[bool, ...] = ()  # lower for a telling that assumes less
    before_torch: tuple[int, int] | None = None
    level: Level | None = None  # in place of the rule's
    uncast: Spot | None = None  # the function that holds the save, if autocast would have it save a copy
    calls: tuple[Spot, ...] = ()  # those that lead to the write or the op, outermost first

    @property
    def is_doubtful(self) -> bool:
        return any(note.is_weak for note in self.assumptions)

    def with_labels(self, labels: Iterable[DraftLabel]) -> Draft:
        """Add labels, as far as they fit. A place may be named twice only for the main events of a story."""
        related = list(self.related)
        for label in labels:
            is_named = label.spot == self.spot or any(label.spot == other.spot for other in related)
            if len(related) < MAX_LOCATIONS - 1 and not (is_named and label.role in ("via", "defined")):
                related.append(label)
        return replace(self, related=tuple(related))

    def with_remedy_of(self, other: Remedy | None) -> Draft:
        return replace(self, remedy=self.remedy and self.remedy.joined(other))

    def with_other_runs(self) -> Draft:
        """Another entry point has the hazard too, so the run that this one's witness shows is not the only one."""
        if self.witness is None or not self.witness.run:
            return self
        return replace(self, witness=replace(self.witness, doubt=OTHER_RUNS))

    def with_calls_of(self, labels: Iterable[DraftLabel]) -> Draft:
        """Add the other calls that lead to this cause."""
        return self.with_labels(label for label in labels if label.message == REACHED_THROUGH)


class Failure(Struct, frozen=True):
    """An internal failure in the entry point at `spot`."""

    spot: Spot
    message: str


class Work(Struct):
    """What the check of a file did. `saving_ops` are those that its runs with a real backward came to."""

    entry_points: int = 0
    exhausted: int = 0  # entry points that were cut short
    left_calls: int = 0
    steps: int = 0  # with the trials that this file was the first to need
    saving_ops: tuple[Spot, ...] = ()


class FileResult(Struct, frozen=True, kw_only=True):
    """All that the entry points of one file gave. It depends only on what they asked of the `Project`.

    `called` and `called_without_grad` list the functions that they reached with gradients on and off, and
    `autocast` those that were trained under it. `inference_writes` are those that a trainer ran only with them off.
    """

    drafts: tuple[Draft, ...] = ()
    called: tuple[Spot, ...] = ()
    called_without_grad: tuple[Spot, ...] = ()
    failures: tuple[Failure, ...] = ()
    gaps: tuple[DraftNote, ...] = ()
    fates: tuple[Fate, ...] = ()
    work: Work = field(default_factory=Work)
    autocast: tuple[Spot, ...] = ()
    inference_writes: tuple[Spot, ...] = ()
