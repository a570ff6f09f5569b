"""Turn the hazards of a file's runs into drafts, one for each cause and set of assumptions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from inplace_lint.engine import callers
from inplace_lint.engine.drafts import Draft, DraftLabel, DraftNote
from inplace_lint.engine.judging import RULE_STEPS, Found
from inplace_lint.entries.outcome import Outcome
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.wording import chain
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape.events import Site, Tape

if TYPE_CHECKING:
    from inplace_lint.fix.remedies import TapeIndex

MAX_WEAK_GUESSES = 2
REMOTE = "IPL151"  # with this rule on, hazards that rest on more are reported too


def drafts_of(outcome: Outcome, found: Found, project: Project, codes: frozenset[str]) -> list[Draft]:
    if not found:
        return []
    from inplace_lint.engine.assumptions import assumptions, caches  # most runs find nothing
    from inplace_lint.fix.remedies import TapeIndex

    drafts: dict[object, Draft] = {}
    index = TapeIndex(outcome.tape, project)
    for rule, hazard in found:
        outcome.tape.budget.allow(RULE_STEPS)
        notes = (*assumptions(hazard, outcome), *callers.unseen_resets(hazard, outcome, project))
        entry, speculative = callers.overruled_by(rule, hazard, outcome, notes)
        guesses = len({note.kind if note.kind == "gap" else note for note in notes if note.is_weak})
        is_remote = guesses > MAX_WEAK_GUESSES or (speculative and outcome.entry.was_passed_over)
        is_remote |= callers.is_undone_by_a_reset(hazard, outcome, project)
        is_remote |= caches.is_of_decoding(hazard, outcome.tape)
        if is_remote and REMOTE not in codes:
            continue
        key = (rule.code, _cause(hazard.site), entry, speculative, any(note.is_weak for note in notes))
        related = (*hazard.related, *callers.vain_resets(hazard, outcome))
        labels = tuple(DraftLabel(label.role, label.message, _spot(label.site)) for label in related)
        if key in drafts:
            drafts[key] = drafts[key].with_calls_of(labels)
        else:
            draft = _draft(rule, hazard, outcome.tape, notes, index, entry=entry, speculative=speculative)
            drafts[key] = draft.with_labels(labels)
    return [*drafts.values()]


def combined(drafts: Iterable[Draft]) -> tuple[Draft, ...]:
    """Of the drafts of several runs, the first for each cause and set of assumptions speaks for the others."""
    found: dict[object, Draft] = {}
    for draft in drafts:
        key = (draft.code, draft.cause, draft.entry, draft.speculative, draft.is_doubtful)
        if key in found:
            found[key] = found[key].with_other_runs().with_calls_of(draft.related).with_remedy_of(draft.remedy)
        else:
            found[key] = draft
    return tuple(found.values())


def _draft(
    rule: Rule,
    hazard: Hazard,
    tape: Tape,
    notes: tuple[DraftNote, ...],
    index: TapeIndex,
    *,
    entry: Spot | None,
    speculative: bool,
) -> Draft:
    from inplace_lint.fix.remedies import remedy_for
    from inplace_lint.slicing import slice_witness

    site = hazard.site
    op = hazard.write.op if hazard.write else hazard.op
    return Draft(
        code=rule.code,
        message=hazard.message + callers.condition(tape, hazard),
        label=hazard.label,
        help=hazard.help,
        spot=_spot(site),
        cause=_cause(site),
        entry=entry,
        speculative=speculative,
        witness=hazard.witness or slice_witness(rule.code, hazard, tape),
        remedy=remedy_for(rule.code, hazard, index),
        assumptions=notes,
        function=Spot(site.path, site.function.at) if site.function else None,
        rank=callers.rank(tape, hazard),
        before_torch=hazard.before_torch,
        level=hazard.level,
        uncast=callers.uncast_function(hazard),
        calls=tuple(map(_spot, chain(op.site if op else site))),
    )


def _spot(site: Site) -> Spot:
    return Spot(site.path, site.node.at)


def _cause(site: Site) -> Spot:
    """The writes of `x.mul_(a).add_(b)` are one cause. The layers in a `Sequential(...)` are not."""
    node = site.node
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) and isinstance(node.func.value, ir.Call):
        if not node.func.attr.endswith("_"):
            break
        node = node.func.value
    return Spot(site.path, node.at)
