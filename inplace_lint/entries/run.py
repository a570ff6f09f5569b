"""Run one entry point, in a world that no other run has touched."""

from __future__ import annotations

from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.enter import enter
from inplace_lint.entries.outcome import Outcome
from inplace_lint.interp import imports, leaving, statements
from inplace_lint.interp.values import Scope
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Bindings, Project
from inplace_lint.tape.budget import Budget
from inplace_lint.tape.events import Gap, Site, Tape
from inplace_lint.tape.guards import Guards, OutOfBudget
from inplace_lint.torchmodel import host
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.library import Library, Reuse
from inplace_lint.torchmodel.summaries.memo import Memo
from inplace_lint.torchmodel.summaries.omissions import SHARED, Depended


class Runner:
    def __init__(self, path: str, module: ir.Module, project: Project, library: Library) -> None:
        self._path = path
        self._module = module
        self._project = project
        self._library = library

    def run(self, entry: Entry, reuse: Reuse, refused: frozenset[object] = frozenset()) -> Outcome | None:
        """Gives None if there is nothing to run, as for a class that is no model.

        If the program turns out to depend on what a summary left out, the run starts again without that summary. Once
        such runs have wasted a whole budget, it does without all summaries of that sort.
        """
        wasted = 0
        while True:
            m = self._machine(entry, Memo(self._library, reuse, refused=refused))
            try:
                return self._interpret(m, entry)
            except Depended as needed:
                refused |= set(needed.summaries)
                self._library.inlined.update(it for it in needed.summaries if not isinstance(it, str))
                wasted += m.budget.spent
                if wasted > m.budget.size:
                    reuse = min(reuse, Reuse.PROCEDURES)
            finally:
                self._library.shared.steps += m.budget.spent
                m.release()
            m.tape.release()

    def _machine(self, entry: Entry, memo: Memo) -> TorchMachine:
        if entry.kind == "script":
            scope = Scope(self._path, kind="module", variables={"__name__": "__main__"})
        else:
            pending = Bindings(self._project, self._path)
            scope = Scope(self._path, kind="module", variables={"__name__": imports.IMPORTED}, pending=pending)
        steps = self._steps_for(entry) * (self._library.limits.exact_factor if memo.reuse == Reuse.NONE else 1)
        guards = Guards()
        kind = "training" if entry.kind == "function" and entry.may_train else entry.kind
        tape = Tape(kind, guards, Budget(guards, steps))
        m = TorchMachine(host, self._project, tape, scope, entry.node, memo)
        m.follows_calls = not entry.is_alone
        return m

    def _steps_for(self, entry: Entry) -> int:
        limits = self._library.limits
        if entry.is_alone:
            return limits.model_steps
        if entry.kind == "training" or entry.may_train:
            return limits.program_steps
        if entry.kind == "function" and entry.owner and entry.builds_owner:
            return 2 * limits.function_steps  # as much again for the constructor
        return limits.function_steps if entry.kind in ("script", "function") else limits.model_steps

    def _interpret(self, m: TorchMachine, entry: Entry) -> Outcome | None:
        outcome = Outcome(entry, m.tape, m.memo.reuse)
        top = m.frame
        m.budget.on_review = _Review(m).review
        try:
            if entry.kind == "script":
                statements.run_block(m, self._module.body)
            elif not enter(m, outcome):
                return None
        except (OutOfBudget, RecursionError):
            site = Site(top.statement, top.statement, self._path, None, None, None)
            m.tape.gaps.append(Gap(m.tick(), site, "fuel", "the budget ran out before the end of this code"))
        except Depended:
            raise
        except Exception as error:  # one entry point's failure must not hide the others' findings
            outcome.failure = error
        m.budget.on_review = None
        if not m.is_hurried:  # a hurried run has its gaps already, and a longer one would only see less
            forwards.check_values(m)
        _describe(m, outcome)
        return outcome


class _Review:
    def __init__(self, m: TorchMachine) -> None:
        self._m = m
        self._watch = leaving.Watch(m, is_exact=m.memo.reuse == Reuse.NONE)
        self._next_check = m.limits.function_steps

    def review(self) -> None:
        m = self._m
        self._watch.review()
        if m.budget.spent > self._next_check and not m.is_hurried:  # a run that must start again should do so soon
            self._next_check *= 2
            forwards.check_values(m)


def _describe(m: TorchMachine, outcome: Outcome) -> None:
    memo = m.memo
    outcome.called = {function: has_grad for function, has_grad in m.called.items() if function != outcome.method}
    outcome.reached = m.reached.union(function for _, function in m.called)
    outcome.was_hurried = m.is_hurried
    spared = sum(summary.steps for summary in memo.applied.values())
    outcome.worn_since = memo.omissions.worn_since
    outcome.is_long = m.budget.spent + spared > m.limits.exact_thorough_steps or bool(outcome.worn_since)
    outcome.is_short = not m.skips_repeats
    outcome.may_hide_freezing = memo.omissions.may_thaw is not None
    outcome.left_calls = len(m.left)
    outcome.is_exact = memo.reuse == Reuse.NONE or not (memo.was_used or m.left or m.has_skipped_repeats)
    outcome.skipped_only_repeats = not (memo.was_used or any(m.left.values()))
    outcome.approximated = dict.fromkeys(memo.omissions.shared, SHARED)
    outcome.approximated.update(memo.omissions.ops.items())
    outcome.approximated.update(memo.omissions.repeats.items())
    outcome.seen = memo.omissions.seen
    outcome.refused = memo.refused
