"""Check one file: run its entry points, ask the rules about each tape, and draft the findings."""

from __future__ import annotations

import traceback
from pathlib import Path

from msgspec.structs import replace

from inplace_lint.engine.caller_assumptions import caller_assumptions, condition
from inplace_lint.engine.drafts import Draft, DraftLabel, Failure, FileResult
from inplace_lint.entries.run import Outcome, outcomes
from inplace_lint.rules.catalog import all_rules
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.slicing import slice_witness
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape.events import Site
from inplace_lint.tape.guards import MAX_DIAGRAM_NODES, OutOfBudget


def check_file(path: str, project: Project, codes: frozenset[str]) -> FileResult:
    rules = [rule for code, rule in all_rules().items() if code in codes]
    drafts: dict[object, Draft] = {}
    failures: list[Failure] = []
    called: dict[Spot, bool] = {}
    entry_points = exhausted = steps = 0
    for outcome in outcomes(path, project):
        failure = outcome.failure
        try:
            if failure is None:
                _draft_all(outcome, project, rules, drafts)
        except OutOfBudget:
            outcome.tape.complete = False
        except Exception as error:  # one entry point's failure must not hide the others' findings
            failure = error
        if failure is not None:
            failures.append(Failure(Spot(path, outcome.entry.node.at), _describe(failure)))
        for (file, function), with_grad in outcome.called.items():
            spot = Spot(file, function.at)
            called[spot] = with_grad or called.get(spot, False)
        entry_points, exhausted, steps = (
            entry_points + 1,
            exhausted + (not outcome.tape.complete),
            steps + outcome.steps,
        )
    return FileResult(
        tuple(drafts.values()),
        tuple(spot for spot, with_grad in called.items() if with_grad),
        tuple(spot for spot, with_grad in called.items() if not with_grad),
        tuple(failures),
        entry_points,
        exhausted,
        steps,
    )


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


def _draft_all(outcome: Outcome, project: Project, rules: list[Rule], drafts: dict[object, Draft]) -> None:
    tape = outcome.tape
    tape.guards.limit = 2 * MAX_DIAGRAM_NODES  # the interpreter may have used up its own share
    first_hazards: dict[object, tuple[str, Hazard]] = {}
    drafted_before = set(drafts)
    for rule in rules:
        for hazard in rule.check(tape):
            entry, speculative = caller_assumptions(rule, hazard, outcome)
            site = hazard.site
            cause = Spot(site.path, _cause(site).at)
            key: object = (rule.code, cause, entry, speculative)
            labels = tuple(DraftLabel(label.role, label.message, _spot(label.site)) for label in hazard.related)
            first_hazards.setdefault(key, (rule.code, hazard))
            if key in drafts:
                drafts[key] = drafts[key].with_calls_of(labels)
            else:
                message = hazard.message + condition(tape, hazard)
                witness = hazard.witness or slice_witness(rule.code, hazard, tape)
                draft = Draft(
                    rule.code, message, hazard.label, hazard.help, _spot(site), cause, (), entry, speculative, witness
                )
                drafts[key] = draft.with_labels(labels)
    if first_hazards:
        from inplace_lint.fix.remedies import (
            TapeIndex,  # most runs find nothing
            remedy_for,  # most runs find nothing
        )

        scene = TapeIndex(tape, project)
        for key, (code, hazard) in first_hazards.items():
            known = drafts[key].remedy
            if key not in drafted_before:
                drafts[key] = replace(drafts[key], remedy=remedy_for(code, hazard, scene))
            elif known is not None and known.safe:
                drafts[key] = drafts[key].with_remedy_of(remedy_for(code, hazard, scene))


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
