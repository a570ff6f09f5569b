"""Keep only the fixes that, when the edited files are analysed again, remove their finding and add none."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TypeAlias

from msgspec import Struct, field

from inplace_lint.findings import Edit, FileError, Finding, Location
from inplace_lint.fix.edits import collide, edit_order
from inplace_lint.fix.files import EditedFile, sources
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.sources.texts import Texts

Line: TypeAlias = tuple[str, int | None, int]
# Given the files to report on and the edited text, every finding, silenced or not, and every error.
Analyze: TypeAlias = Callable[[frozenset[str], Mapping[str, Source]], tuple[Sequence[Finding], Sequence[FileError]]]

_SUPPOSES_AUTOCAST = "IPL455"  # it objects to any small epsilon, so it would undo every cure for float32


class Proof(Struct):
    """`files` hold the edits of the `fixed` findings, which also removed the `mended` ones.

    Each `dropped` finding comes with the reason.
    """

    files: dict[str, EditedFile]
    fixed: list[Finding] = field(default_factory=list)
    mended: list[Finding] = field(default_factory=list)
    dropped: list[tuple[Finding, str]] = field(default_factory=list)


def edits_of(findings: Iterable[Finding]) -> set[Edit]:
    return {edit for finding in findings if finding.fix for edit in finding.fix.edits}


def prove(findings: Sequence[Finding], files: Mapping[str, EditedFile], analyze: Analyze) -> Proof:
    """`files` has every file that the fixes edit. Some fixes wait for the next call, if they are still needed then."""
    batch = _independent(findings, Texts(sources(files)))
    chosen = set(map(id, batch))
    waiting = [finding for finding in findings if id(finding) not in chosen]
    before, old_errors = analyze(_paths(batch), sources(files))
    proof = Proof(dict(files))

    def attempt(group: list[Finding]) -> None:
        """All at once, which nearly always works, or else by halves."""
        trial = [*proof.fixed, *group]
        edits = edits_of(trial)
        try:
            edited = {
                path: file.edited(own) if (own := [edit for edit in edits if edit.location.path == path]) else file
                for path, file in files.items()
            }
        except SourceError as error:
            objection: str | None = error.message
        else:
            watched = _paths(group)
            after, errors = analyze(watched, sources(edited))
            objection = _objection(_touching(trial, watched), edits, _touching(before, watched), after)
            known = {(old.path, old.cell) for old in old_errors}
            if failed := [error for error in errors if (error.path, error.cell) not in known]:
                objection = f"the edited file cannot be checked: {failed[0].message}"
        if objection is None:
            proof.files, proof.fixed = edited, trial
            left = {(finding.code, _line(finding.location)) for finding in after}
            moves = _Moves(edits)
            gone = [each for each in _touching(waiting, watched) if (each.code, moves.of(each.location)) not in left]
            proof.mended = list({id(each): each for each in (*proof.mended, *gone)}.values())
        elif len(group) == 1:
            proof.dropped.append((group[0], objection))
        else:
            attempt(group[: len(group) // 2])
            attempt(group[len(group) // 2 :])

    attempt(batch)
    return proof


def _independent(findings: Sequence[Finding], texts: Texts) -> list[Finding]:
    """Fixes must not collide. Of a function's writes to one saved tensor, fixing the first may well mend the rest."""
    batch: list[Finding] = []
    taken: list[Edit] = []
    saves: set[tuple[str, str, Location]] = set()
    for finding in findings:
        at = finding.location
        edits = edits_of([finding])
        saved = {(at.path, texts.scope(at), each.location) for each in finding.related if each.role == "saved"}
        places = {edit: bisect_left(taken, edit_order(edit), key=edit_order) for edit in edits}
        neighbours = ((edit, other) for edit, at in places.items() for other in taken[max(at - 1, 0) : at + 1])
        if saves.isdisjoint(saved) and not any(collide(*pair) for pair in neighbours):
            batch.append(finding)
            for edit in edits:
                insort(taken, edit, key=edit_order)
            saves |= saved
    return batch


def _paths(findings: Sequence[Finding]) -> frozenset[str]:
    return frozenset(each.location.path for each in findings) | {edit.location.path for edit in edits_of(findings)}


def _touching(findings: Sequence[Finding], paths: frozenset[str]) -> list[Finding]:
    return [f for f in findings if f.location.path in paths or any(r.location.path in paths for r in f.related)]


def _objection(
    fixed: Sequence[Finding], edits: set[Edit], before: Sequence[Finding], after: Sequence[Finding]
) -> str | None:
    """Findings are matched by rule and line, since an edit can change their columns and their wording."""
    moves = _Moves(edits)
    old = Counter((finding.code, moves.of(finding.location)) for finding in before)
    new = Counter((finding.code, _line(finding.location)) for finding in after)
    if added := {code for code, _ in new - old} - {_SUPPOSES_AUTOCAST}:
        return f"it would add {min(added)}"
    gone: Counter[Line] = Counter()
    for (_, line), count in (old - new).items():
        gone[line] += count
    return "the finding would remain" if Counter(moves.of(each.location) for each in fixed) - gone else None


def _line(at: Location) -> Line:
    return at.path, at.cell, at.line


class _Moves:
    """The line on which a place is after some edits, which do not overlap."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self._edits = sorted(edits, key=edit_order)
        self._starts = [edit_order(edit)[:4] for edit in self._edits]
        growths = (edit.text.count("\n") - (edit.location.end_line - edit.location.line) for edit in self._edits)
        self._grown = [0, *accumulate(growths)]

    def of(self, at: Location) -> Line:
        first = bisect_left(self._starts, (at.path, at.cell or 0, 0, 0))
        count = bisect_right(self._starts, (at.path, at.cell or 0, at.line, at.column))
        growth = self._grown[count] - self._grown[first]
        span = self._edits[count - 1].location if count > first else None
        if span is not None and (span.end_line, span.end_column) > (at.line, at.column):  # the place is inside it
            growth = max(growth, self._grown[count - 1] - self._grown[first] + span.line - at.line)
        return at.path, at.cell, at.line + growth
