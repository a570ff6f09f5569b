"""Check one file: run its entry points, draft their findings, and account for its suspects."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from inplace_lint.engine import callers, garbage, judging
from inplace_lint.engine.drafting import Drafts
from inplace_lint.engine.drafts import DraftNote, Failure, FileResult, Work
from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.outcome import Outcome
from inplace_lint.entries.run import Runner
from inplace_lint.entries.schedule import Ran, Schedule
from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.rules.catalog import all_rules
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape.events import Tape
from inplace_lint.torchmodel.summaries.library import Library, Reuse, Shared


@dataclass(frozen=True)
class Effort:
    """How files are checked. `Reuse.NONE` inlines every call."""

    limits: Limits = field(default_factory=Limits)
    reuse: Reuse = Reuse.ALL
    shared: Shared = field(default_factory=Shared)


class FileCheck:
    def __init__(self, path: str, module: ir.Module, project: Project, codes: frozenset[str], effort: Effort) -> None:
        self.on_outcome: Callable[[Outcome], None] | None = None
        self._path = path
        self._effort = effort
        self._first_step = effort.shared.steps
        self._rules = [rule for code, rule in all_rules().items() if code in codes]
        graph = Graph(project)
        with_opt_in = any(not rule.default for rule in self._rules)
        self._schedule = Schedule(path, module, project, graph, effort.limits, with_opt_in=with_opt_in)
        library = Library(effort.shared, graph, effort.limits, follows_softmax="IPL454" in codes)
        self._runner = Runner(path, module, project, library)
        self._drafts = Drafts(project, codes)
        self._failures: list[Failure] = []
        self._unjudged: dict[DraftNote, None] = {}
        self._called: dict[Spot, bool] = {}
        self._autocast: set[Spot] = set()
        self._inference_writes: set[Spot] = set()
        self._saving_ops: set[Spot] = set()
        self._work = Work()

    def run_all(self) -> FileResult:
        self._schedule.follow(self.run)
        return self.result()

    def run(self, entry: Entry, refused: Iterable[object] = ()) -> Ran:
        ran = self._run(entry, frozenset(refused))
        garbage.collect_if_worth_it()
        return ran

    def _run(self, entry: Entry, refused: frozenset[object]) -> Ran:
        outcome = first = self._runner.run(entry, self._effort.reuse, refused)
        if outcome is None or first is None:
            return Ran()
        try:
            for outcome, found in judging.judge(self._runner, first, self._rules):
                self._drafts.add(outcome, found)
        except Exception as error:  # one entry point's failure must not hide the others' findings
            outcome.failure = error
        self._note(outcome)
        if self.on_outcome is not None:
            self.on_outcome(first)
        ran = Ran(outcome.has_flags, outcome.was_hurried, _is_quiet(first), outcome.reached)
        first.tape.release()
        outcome.tape.release()
        return ran

    def _note(self, outcome: Outcome) -> None:
        tape = outcome.tape
        if outcome.failure is not None:
            self._failures.append(Failure(Spot(self._path, outcome.entry.node.at), _describe(outcome.failure)))
        self._schedule.ledger.note(outcome)
        self._unjudged.update(dict.fromkeys(DraftNote.at(it.site, it.kind, it.message) for it in outcome.unjudged))
        for spot, has_grad in callers.settled_by(outcome):
            self._called[spot] = has_grad or self._called.get(spot, False)
        self._autocast.update(callers.trained_under_autocast(tape))
        self._inference_writes |= callers.inference_writes(tape)
        self._saving_ops |= _saving_ops_in_training(tape)
        self._work.entry_points += 1
        self._work.exhausted += bool(tape.gaps)
        self._work.left_calls += outcome.left_calls

    def result(self) -> FileResult:
        fates = tuple(self._schedule.ledger.fates())
        still_open = (DraftNote(fate.gap, fate.reason, Spot(self._path, fate.at)) for fate in fates if fate.gap)
        self._work.steps = self._effort.shared.steps - self._first_step
        self._work.saving_ops = tuple(sorted(self._saving_ops))
        return FileResult(
            drafts=self._drafts.all(),
            called=tuple(spot for spot, has_grad in self._called.items() if has_grad),
            called_without_grad=tuple(spot for spot, has_grad in self._called.items() if not has_grad),
            autocast=tuple(sorted(self._autocast)),
            inference_writes=tuple(sorted(self._inference_writes)),
            failures=tuple(self._failures),
            fates=fates,
            gaps=(*still_open, *self._unjudged),
            work=self._work,
        )


def _is_quiet(outcome: Outcome) -> bool:
    """Whether a model ran to its end, and no write in it would break a save if its inputs needed gradients."""
    writes = (write for write in outcome.tape.writes if write.time > outcome.entered_at)
    is_loud = any(it.clobbers or it.tensor.storage.role == "foreign" or it.tensor.protection for it in writes)
    return not (is_loud or outcome.tape.gaps or outcome.failure)


def _saving_ops_in_training(tape: Tape) -> set[Spot]:
    """How much of the models a run that trains has seen. It shows what leaving calls early costs."""
    if all(backward.assumed for backward in tape.backwards):
        return set()
    sites = {(op.site.path, op.site.node.at) for op in tape.ops if op.saves and op.form is not None}
    return {Spot(path, at) for path, at in sites}


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
