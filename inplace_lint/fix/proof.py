"""Keep only the fixes that, when the edited files are analysed again, remove their finding and add none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from inplace_lint.findings import Edit, FileError, Finding, Location
from inplace_lint.fix.edits import collide
from inplace_lint.fix.files import EditedFile, sources
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.sources.texts import Texts

Line: TypeAlias = tuple[str, int | None, int]
# Given the files to report on and the edited text, every finding, silenced or not, and every error.
Analyze: TypeAlias = Callable[[frozenset[str], Mapping[str, Source]], tuple[Sequence[Finding], Sequence[FileError]]]


@dataclass(slots=True)
class Proof:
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
    waiting = [finding for finding in findings if finding not in batch]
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
            left = {(finding.code, _moved(finding.location, ())) for finding in after}
            gone = [
                each for each in _touching(waiting, watched) if (each.code, _moved(each.location, edits)) not in left
            ]
            proof.mended += [each for each in gone if each not in proof.mended]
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
    taken: set[Edit] = set()
    saves: set[tuple[str, str, Location]] = set()
    for finding in findings:
        at, edits = finding.location, edits_of([finding])
        saved = {(at.path, texts.scope(at), each.location) for each in finding.related if each.role == "saved"}
        if saves.isdisjoint(saved) and not any(collide(edit, other) for edit in edits for other in taken):
            batch.append(finding)
            taken |= edits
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
    old = Counter((finding.code, _moved(finding.location, edits)) for finding in before)
    new = Counter((finding.code, _moved(finding.location, ())) for finding in after)
    if added := new - old:
        return f"it would add {min(code for code, _ in added)}"
    gone: Counter[Line] = Counter()
    for (_, line), count in (old - new).items():
        gone[line] += count
    return "the finding would remain" if Counter(_moved(each.location, edits) for each in fixed) - gone else None


def _moved(at: Location, edits: Iterable[Edit]) -> Line:
    """The line on which a place is after some edits."""
    line = at.line
    for edit in edits:
        span = edit.location
        if (span.path, span.cell) != (at.path, at.cell) or (span.line, span.column) > (at.line, at.column):
            continue
        growth = edit.text.count("\n") - (span.end_line - span.line)
        is_before = (span.end_line, span.end_column) <= (at.line, at.column)
        line += growth if is_before else max(growth, span.line - at.line)
    return at.path, at.cell, line
