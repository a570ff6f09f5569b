"""Check one file: run its entry points or recall their runs, and account for its suspects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from inplace_lint.engine import garbage
from inplace_lint.engine.drafting import combined
from inplace_lint.engine.drafts import DraftNote, FileResult, Work
from inplace_lint.engine.earlier_runs import EarlierRuns
from inplace_lint.engine.entry_check import Again, Effort, EntryCheck, Run
from inplace_lint.engine.recording import RecordingProject
from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.schedule import Ran, Schedule
from inplace_lint.syntax import ir
from inplace_lint.syntax.spot import Spot


class FileCheck:
    def __init__(
        self,
        path: str,
        module: ir.Module,
        project: RecordingProject,
        codes: frozenset[str],
        effort: Effort,
        earlier: EarlierRuns,
    ) -> None:
        self.unknown_calls: list[tuple[Entry, Again]] = []
        self._path = path
        self._earlier = earlier
        self._check = check = EntryCheck(path, module, project, codes, effort)
        with_opt_in = any(not rule.default for rule in check.rules)
        self._schedule = Schedule(path, module, project, effort.graph, effort.limits, with_opt_in=with_opt_in)
        self._outside_functions = self._schedule.ledger.outside_functions()
        self._results: list[FileResult] = []

    def run_all(self) -> FileResult:
        self._schedule.follow(self._recall)
        result = summed(self._results)
        fates = tuple(self._schedule.ledger.fates())
        still_open = (DraftNote(fate.gap, fate.reason, Spot(self._path, fate.at)) for fate in fates if fate.gap)
        return replace(result, fates=fates, gaps=(*still_open, *result.gaps))

    def _recall(self, entry: Entry) -> Ran:
        ledger = self._schedule.ledger
        key = f"{entry.key} {self._outside_functions}"
        run = self._earlier.recall(key, Run, self._check.fits, partial(self._check.run, entry, ledger))
        self._check.learn(entry, run)
        self._results.append(run.result)
        if run.evidence is not None:
            ledger.note(entry, run.evidence)
        if run.again is not None:
            self.unknown_calls.append((entry, run.again))
        garbage.collect_if_worth_it()
        return run.ran


def summed(results: Sequence[FileResult]) -> FileResult:
    """Of the runs of one file, in their order."""
    called = dict.fromkeys(spot for it in results for spot in it.called)
    without_grad = dict.fromkeys(spot for it in results for spot in it.called_without_grad if spot not in called)
    return FileResult(
        drafts=combined(draft for it in results for draft in it.drafts),
        called=tuple(called),
        called_without_grad=tuple(without_grad),
        autocast=tuple(sorted({spot for it in results for spot in it.autocast})),
        inference_writes=tuple(sorted({spot for it in results for spot in it.inference_writes})),
        failures=tuple(failure for it in results for failure in it.failures),
        gaps=tuple(dict.fromkeys(gap for it in results for gap in it.gaps)),
        work=Work(
            entry_points=sum(it.work.entry_points for it in results),
            exhausted=sum(it.work.exhausted for it in results),
            left_calls=sum(it.work.left_calls for it in results),
            steps=sum(it.work.steps for it in results),
            saving_ops=tuple(sorted({spot for it in results for spot in it.work.saving_ops})),
        ),
    )
