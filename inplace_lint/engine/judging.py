"""Ask the rules about a run. A hazard that may be the fault of a summary is looked for again without it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from inplace_lint.entries.outcome import Outcome
from inplace_lint.entries.run import Runner
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape import graph
from inplace_lint.tape.events import Gap, Tape
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.torchmodel.summaries.library import Reuse
from inplace_lint.torchmodel.summaries.omissions import WORN

Found: TypeAlias = list[tuple[Rule, Hazard]]

MAX_REFINEMENTS = 2
RULE_STEPS = 100_000  # for all the rules on one tape, and again for the telling of each hazard


def judge(runner: Runner, first: Outcome, rules: list[Rule]) -> Iterator[tuple[Outcome, Found]]:
    """A hazard is told from an exact run, or in place of a long one, from one without the summaries that it involves.

    The last run is the one that stands for the entry point.
    """
    first, found = _with_whole_helpers(runner, first, rules)
    if first.is_exact or not any(_may_rest_on_summaries(hazard) for _, hazard in found):
        yield _refined(runner, first, found, rules) if first.is_exact else (first, found)
        return
    of_absences = list(dict.fromkeys(rule for rule, hazard in found if hazard.needs_exact_run))
    is_worthwhile = any(_is_worth_an_exact_run(first, hazard) for _, hazard in found)
    exact = runner.run(first.entry, Reuse.NONE) if of_absences or (is_worthwhile and not first.was_hurried) else None
    if exact is not None and not exact.was_hurried:
        yield _refined(runner, exact, _hazards(exact, rules), rules)
        return
    if exact is not None and of_absences:
        yield exact, _hazards(exact, of_absences)
    yield _refined(runner, first, found, rules)


def _with_whole_helpers(runner: Runner, outcome: Outcome, rules: list[Rule]) -> tuple[Outcome, Found]:
    """A hazard that shows only after a helper's calls were left is looked for again with them."""
    found = _hazards(outcome, rules)
    if (worn := outcome.worn_since) is None:
        return outcome, found
    early = [(rule, hazard) for rule, hazard in found if (hazard.last_time or worn) < worn]
    told = {(rule.code, hazard.site.node) for rule, hazard in early}
    if all((rule.code, hazard.site.node) in told for rule, hazard in found):
        return outcome, early
    whole = runner.run(outcome.entry, outcome.reuse, outcome.refused | {WORN}) or outcome
    return whole, _hazards(whole, rules)


def _refined(runner: Runner, outcome: Outcome, found: Found, rules: list[Rule]) -> tuple[Outcome, Found]:
    certain, doubtful = _sorted_out(outcome, found)
    for _ in range(MAX_REFINEMENTS):
        involved = {summary for hazard in doubtful for summary in _summaries_in(outcome, hazard)}
        if not involved or (refined := runner.run(outcome.entry, outcome.reuse, outcome.refused | involved)) is None:
            break
        outcome = refined
        certain, doubtful = _sorted_out(outcome, _hazards(outcome, rules))
    message = "the budget ran out before a possible hazard here could be checked"
    outcome.unjudged += (Gap(0, hazard.site, "fuel", message) for hazard in doubtful)
    return outcome, certain


def _sorted_out(outcome: Outcome, found: Found) -> tuple[Found, list[Hazard]]:
    """The hazards that involve no summary, and the others, unless one of the first already tells the same."""
    found = [(rule, hazard) for rule, hazard in found if outcome.is_exact or not hazard.needs_exact_run]
    certain = [(rule, hazard) for rule, hazard in found if not _summaries_in(outcome, hazard)]
    told = {(rule.code, hazard.site.node) for rule, hazard in certain}
    return certain, [hazard for rule, hazard in found if (rule.code, hazard.site.node) not in told]


def _may_rest_on_summaries(hazard: Hazard) -> bool:
    """One that is about values does not: a summary gives way as soon as its values matter."""
    return bool(hazard.needs_exact_run or hazard.save or hazard.write or hazard.backward or hazard.read)


def _is_worth_an_exact_run(outcome: Outcome, hazard: Hazard) -> bool:
    """A run that skipped only what it had seen can have missed a reset between two steps, and little else.

    A step before a backward is a matter of the loop's own order, unless the weights are frozen.
    """
    may_have_missed_a_cause = not outcome.skipped_only_repeats or hazard.earlier_backward is not None
    if hazard.save and hazard.write and hazard.write.kind == "step" and not outcome.is_short:
        may_have_missed_a_cause = outcome.may_hide_freezing
    return (may_have_missed_a_cause and not outcome.is_long) or _rests_on_a_guessed_link(outcome, hazard)


def _rests_on_a_guessed_link(outcome: Outcome, hazard: Hazard) -> bool:
    """Whether a backward comes to the hazard's op only through a summary, which links each result to all it took."""
    target = hazard.save.op if hazard.save else hazard.op
    for backward in filter(None, (hazard.earlier_backward, hazard.backward)) if target else ():
        linked = {root.source for root in backward.roots}
        for op in graph.reached(outcome.tape.guards, backward):
            if op in linked and (op not in outcome.approximated or op in outcome.seen):
                linked.update(edge.source for edge in op.inputs if edge.flows)
        if target not in linked:
            return True
    return False


def _summaries_in(outcome: Outcome, hazard: Hazard) -> list[object]:
    events = [event for event in (hazard.save, hazard.write) if event]
    parts = (hazard.op, *(event.op for event in events), *(event.tensor.storage for event in events))
    seen = hazard.save.op if hazard.save and hazard.save.was_seen else None
    return [outcome.approximated[part] for part in parts if part in outcome.approximated and part is not seen]


def _hazards(outcome: Outcome, rules: list[Rule]) -> Found:
    tape = outcome.tape
    found = []
    if outcome.failure is not None or not (tape.ops or tape.backwards):
        return []
    tape.budget.allow(RULE_STEPS)
    known_gaps = len(tape.gaps)
    for rule in rules:
        try:
            for hazard in rule.check(tape):
                if hazard.needs is None or any(other.code == hazard.needs for other in rules):
                    found.append((rule, hazard))
        except OutOfBudget:
            site = tape.backwards[-1].site if tape.backwards else tape.ops[-1].site
            outcome.unfinished_rule = Gap(0, site, "fuel", f"the budget ran out while {rule.code} looked for hazards")
            tape.gaps.append(outcome.unfinished_rule)
            tape.budget.allow(RULE_STEPS // len(rules))
    outcome.unjudged += tape.gaps[known_gaps:]
    return [pair for pair in found if not (outcome.entry.is_alone and _needs_calls(pair[1], tape))]


def _needs_calls(hazard: Hazard, tape: Tape) -> bool:
    """In `loss, memory = model(x, memory)`, only the model's code shows whether `memory` is detached."""
    is_carried = hazard.op is not None and hazard.op.form is None and hazard.site.statement is hazard.site.node
    is_carried &= hazard.earlier_backward is not None
    return hazard.needs_exact_run or is_carried or hazard.takes_other_results(tape)
