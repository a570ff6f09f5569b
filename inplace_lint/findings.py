"""The records that a run produces, shared by the static path, the tracer and every reporter."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from inplace_lint.witness import Witness

Level = Literal["error", "warning"]
Role = Literal["saved", "write", "backward", "read", "defined", "via"]
Status = Literal["confirmed", "refuted", "unverified"]
Evidence = Literal["program", "pattern"]

MAX_LOCATIONS = 10
REACHED_THROUGH = "reached through this call"  # labels a call that leads to the line to change
BUILT_ONCE = "this part of the graph is built once"
KEPT_TOO = "kept here too"  # labels another assignment that carries a graph into the same backward
CHANGED_TOO = "changed here too"  # labels an earlier step that breaks the same backward
NOT_THE_CAUSE = "this only looks like the cause"  # labels a line that a plainer reading of the same finding blames


class Location(Struct, frozen=True):
    """A span of source. Lines and columns count characters from 1, and `end_column` is one past the end.

    `path` is absolute; reporters make it relative. In a notebook, lines count within `cell`, which counts from 1.
    """

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None


class Related(Struct, frozen=True):
    """Another place in a finding's story."""

    role: Role
    message: str
    location: Location


class Verdict(Struct, frozen=True):
    """What torch made of a finding. `detail` is what it did, or why it was not asked.

    Torch was `shown` the program, or only its pattern. `numbers` are those that a replay gave on made-up values.
    """

    status: Status = "unverified"
    detail: str = ""
    torch_version: str | None = None
    device: str | None = None
    notes: tuple[str, ...] = ()
    shown: Evidence = "program"
    numbers: str = ""


class Edit(Struct, frozen=True):
    """Replace the text at `location` with `text`."""

    location: Location
    text: str


class Fix(Struct, frozen=True):
    """Edits that remove a finding. An unsafe fix changes what is computed, or rests on intent."""

    title: str
    safe: bool
    edits: tuple[Edit, ...]


class Note(Struct, frozen=True):
    """A place where the analysis was cut short, or a guess that a finding rests on."""

    kind: str
    message: str
    location: Location


class Finding(Struct, frozen=True):
    """One cause of a hazard. `location` is the line to change, and `label` is the note under it."""

    code: str
    name: str
    level: Level
    message: str
    location: Location
    label: str = ""
    related: tuple[Related, ...] = ()
    help: str = ""
    verdict: Verdict = Verdict()
    fix: Fix | None = None
    witness: Witness | None = None
    assumptions: tuple[Note, ...] = ()
    before_torch: tuple[int, int] | None = None  # from this version on, torch does not have the hazard

    @property
    def places(self) -> list[Location]:
        """Where a comment or a baseline may have accepted it. A better diagnosis moves a finding, and voids neither."""
        others = (each.location for each in self.related if each.message in (NOT_THE_CAUSE, KEPT_TOO))
        return [self.location, *others]

    @property
    def evidence(self) -> Evidence | None:
        """What torch failed on. A replay of ops that the analysis had to guess at shows only a pattern."""
        if self.verdict.status != "confirmed":
            return None
        return "pattern" if self.assumptions else self.verdict.shown

    @property
    def verdict_heading(self) -> str:
        verdict = self.verdict
        if verdict.status == "unverified":
            return verdict.status
        torch = f"torch {verdict.torch_version}" if verdict.torch_version else "torch"
        if verdict.device:
            torch += f" on {verdict.device}"
        return f"this pattern, in {torch}" if self.evidence == "pattern" else f"{verdict.status} by {torch}"


class FileError(Struct, frozen=True):
    """A file that could not be checked. An `internal` error is our fault, not the file's."""

    path: str
    line: int
    message: str
    internal: bool = False
    cell: int | None = None
