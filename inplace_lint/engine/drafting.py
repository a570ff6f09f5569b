"""Check one file: run its entry points, ask the rules about each tape, and draft the findings."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from inplace_lint.engine import callers
from inplace_lint.engine.drafts import Draft, DraftLabel, DraftNote, Failure, FileResult
from inplace_lint.entries.outcome import Outcome
from inplace_lint.entries.run import Runner
from inplace_lint.rules.catalog import all_rules
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.wording import chain
from inplace_lint.slicing import slice_witness
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape.budget import STEPS
from inplace_lint.tape.events import Gap, Site
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.torchmodel.summaries.memo import Library, Reuse, Shared

MAX_REFINEMENTS = 2
MAX_WEAK_GUESSES = 2
REMOTE = "IPL151"  # with this rule on, hazards that rest on more are reported too


@dataclass(frozen=True)
class Effort:
    """How files are checked. `Reuse.NONE` inlines every call."""

    steps: int = STEPS
    reuse: Reuse = Reuse.ALL
    shared: Shared = field(default_factory=Shared)


def check_file(
    path: str,
    project: Project,
    codes: frozenset[str],
    effort: Effort,
    outcomes: Callable[[Runner, Reuse], Iterable[Outcome]] = Runner.outcomes,
) -> FileResult:
    module = project.module(path)
    if module is None:
        return FileResult()
    rules = [rule for code, rule in all_rules().items() if code in codes]
    library = Library(effort.shared, follows_softmax="IPL454" in codes)
    runner = Runner(path, module, project, library, effort.steps)
    drafts: dict[object, Draft] = {}
    failures: list[Failure] = []
    called: dict[Spot, bool] = {}
    gaps: dict[DraftNote, None] = {}
    autocast: dict[Spot, None] = {}
    inference_writes: set[Spot] = set()
    entry_points = cut_short = steps = 0
    for first in outcomes(runner, effort.reuse):
        outcome = first
        try:
            for outcome, hazards in _judge(runner, first, rules):
                _draft_all(outcome, hazards, project, drafts, keeps_remote=REMOTE in codes)
        except Exception as error:  # one entry point's failure must not hide the others' findings
            outcome.failure = error
        if outcome.failure is not None:
            failures.append(Failure(Spot(path, outcome.entry.node.at), _describe(outcome.failure)))
        for (file, function), with_grad in outcome.called.items():
            # A script that never trains, such as a smoke test, says nothing about a trainer out of sight.
            if any(backward.roots for backward in outcome.tape.backwards) or not with_grad:
                spot = Spot(file, function.at)
                called[spot] = with_grad or called.get(spot, False)
        autocast.update(dict.fromkeys(callers.trained_under_autocast(outcome.tape)))
        inference_writes |= callers.inference_writes(outcome.tape)
        gaps.update(dict.fromkeys(DraftNote(gap.kind, gap.message, _spot(gap.site)) for gap in outcome.tape.gaps))
        entry_points, cut_short, steps = (
            entry_points + 1,
            cut_short + bool(outcome.tape.gaps),
            steps + outcome.steps,
        )
    return FileResult(
        tuple(drafts.values()),
        tuple(spot for spot, with_grad in called.items() if with_grad),
        tuple(spot for spot, with_grad in called.items() if not with_grad),
        tuple(failures),
        tuple(gaps),
        entry_points,
        cut_short,
        steps,
        tuple(autocast),
        tuple(sorted(inference_writes)),
    )


def _judge(runner: Runner, first: Outcome, rules: list[Rule]) -> Iterator[tuple[Outcome, list[tuple[Rule, Hazard]]]]:
    """A hazard is told from a run without summaries, or if that is too long, without those that it involves.

    The last run is the one that stands for the entry point.
    """
    hazards = _hazards(first, rules)
    if not hazards or not first.is_summarised:
        yield first, hazards
    elif exact := runner.run_exactly(first):
        yield exact, _hazards(exact, rules)
    else:
        of_absences = list(dict.fromkeys(rule for rule, hazard in hazards if hazard.needs_exact_run))
        if of_absences and (shortened := runner.run(first.entry, Reuse.NONE)):
            yield shortened, _hazards(shortened, of_absences)
        yield _refined(runner, first, hazards, rules)


def _refined(
    runner: Runner, first: Outcome, hazards: list[tuple[Rule, Hazard]], rules: list[Rule]
) -> tuple[Outcome, list[tuple[Rule, Hazard]]]:
    outcome = first
    hazards = _despite_summaries(hazards)
    for _ in range(MAX_REFINEMENTS):
        involved = {summary for _, hazard in hazards for summary in _summaries_in(outcome, hazard)}
        if not involved or (refined := runner.run(first.entry, Reuse.ALL, outcome.refused | involved)) is None:
            break
        outcome, hazards = refined, _hazards(refined, rules)
        hazards = _despite_summaries(hazards) if refined.is_summarised else hazards
    certain = [(rule, hazard) for rule, hazard in hazards if not _summaries_in(outcome, hazard)]
    if len(certain) < len(hazards):
        _leave_gap(outcome, "the budget ran out before a possible hazard could be checked")
    return outcome, certain


def _despite_summaries(hazards: list[tuple[Rule, Hazard]]) -> list[tuple[Rule, Hazard]]:
    return [(rule, hazard) for rule, hazard in hazards if not hazard.needs_exact_run]


def _summaries_in(outcome: Outcome, hazard: Hazard) -> list[object]:
    events = [event for event in (hazard.save, hazard.write) if event]
    parts = (hazard.op, *(event.op for event in events), *(event.tensor.storage for event in events))
    return [outcome.approximated[part] for part in parts if part in outcome.approximated]


def _hazards(outcome: Outcome, rules: list[Rule]) -> list[tuple[Rule, Hazard]]:
    tape, found = outcome.tape, []
    if outcome.failure is not None or not (tape.ops or tape.backwards):
        return []
    tape.budget.grant(tape.budget.size // 2)
    for rule in rules:
        try:
            for hazard in rule.check(tape):
                if hazard.needs is None or any(other.code == hazard.needs for other in rules):
                    found.append((rule, hazard))
        except OutOfBudget:
            _leave_gap(outcome, f"the budget ran out while {rule.code} looked for hazards")
            tape.budget.grant(tape.budget.size // len(rules))
    return found


def _leave_gap(outcome: Outcome, message: str) -> None:
    tape = outcome.tape
    site = tape.backwards[-1].site if tape.backwards else tape.ops[-1].site
    tape.gaps.append(Gap(0, site, "fuel", message))


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


def _draft_all(
    outcome: Outcome,
    hazards: list[tuple[Rule, Hazard]],
    project: Project,
    drafts: dict[object, Draft],
    *,
    keeps_remote: bool,
) -> None:
    if not hazards:
        return
    from inplace_lint.engine.assumptions import assumptions  # most runs find nothing
    from inplace_lint.fix.remedies import TapeIndex, remedy_for

    tape, index = outcome.tape, TapeIndex(outcome.tape, project)
    seen: set[object] = set()
    for rule, hazard in hazards:
        tape.budget.grant(tape.budget.size)
        entry, speculative = callers.overruled_by(rule, hazard, outcome)
        site, notes = hazard.site, assumptions(hazard, outcome)
        if not keeps_remote and sum(note.is_weak and note.kind != "gap" for note in notes) > MAX_WEAK_GUESSES:
            continue
        cause, is_doubtful = Spot(site.path, _cause(site).at), any(note.is_weak for note in notes)
        key = (rule.code, cause, entry, speculative, is_doubtful)
        labels = tuple(DraftLabel(label.role, label.message, _spot(label.site)) for label in hazard.related)
        known = drafts.get(key)
        if known is not None:
            drafts[key] = (known if key in seen else known.with_other_runs()).with_calls_of(labels)
            if key not in seen and known.remedy is not None and known.remedy.safe:
                drafts[key] = drafts[key].with_remedy_of(remedy_for(rule.code, hazard, index))
        else:
            message = hazard.message + callers.condition(tape, hazard)
            witness = hazard.witness or slice_witness(rule.code, hazard, tape)
            remedy = remedy_for(rule.code, hazard, index)
            drafts[key] = Draft(
                rule.code,
                message,
                hazard.label,
                hazard.help,
                _spot(site),
                cause,
                (),
                entry,
                speculative,
                witness,
                remedy,
                notes,
                Spot(site.path, site.function.at) if site.function else None,
                callers.rank(tape, hazard),
                hazard.before_torch,
                hazard.level,
                callers.uncast_function(hazard),
                tuple(map(_spot, chain(op.site if (op := hazard.write.op if hazard.write else hazard.op) else site))),
            ).with_labels(labels)
        seen.add(key)


def _spot(site: Site) -> Spot:
    return Spot(site.path, site.node.at)


def _cause(site: Site) -> ir.Node:
    """The writes of `x.mul_(a).add_(b)` are one cause. The layers in a `Sequential(...)` are not."""
    node = site.node
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) and isinstance(node.func.value, ir.Call):
        if not node.func.attr.endswith("_"):
            break
        node = node.func.value
    return node
