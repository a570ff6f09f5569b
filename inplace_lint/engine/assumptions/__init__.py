"""The guesses that a hazard rests on. A replay proves that some ops fail, and these say why they may never run so.

They are worked out after a rule has fired, from its events and guard, so code with no hazard pays nothing. `callers`
asks how the entry point is used, `routes` what the gradient passes through, `storage` whether the write reaches what
was saved, and `branches` which tests must go which way. A weak guess makes the finding a warning.
"""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.engine import callers
from inplace_lint.engine.assumptions import branches, caches, routes, storage
from inplace_lint.engine.drafts import DraftNote
from inplace_lint.entries.outcome import Outcome
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape.guards import OutOfBudget


def assumptions(hazard: Hazard, outcome: Outcome) -> tuple[DraftNote, ...]:
    notes: list[DraftNote] = []
    try:
        for note in _notes(hazard, outcome):
            notes.append(note)
    except OutOfBudget:
        message = "the branches that lead here, too many to list, can all be taken"
        notes.append(DraftNote.at(hazard.site, "gap", message, is_weak=True))
    return tuple(dict.fromkeys(notes))


def _notes(hazard: Hazard, outcome: Outcome) -> Iterator[DraftNote]:
    tape = outcome.tape
    yield from callers.notes(hazard, outcome)
    if hazard.before_torch is not None:
        yield DraftNote.at(hazard.site, "version", "torch is older than {}.{}".format(*hazard.before_torch))
    yield from caches.notes(hazard, tape)
    yield from routes.notes(hazard, tape)
    yield from storage.notes(hazard, tape)
    yield from branches.notes(hazard, tape)
