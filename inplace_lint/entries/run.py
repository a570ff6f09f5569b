"""Run the entry points of a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from inplace_lint import conventions
from inplace_lint.entries import configured
from inplace_lint.entries.candidates import Entry, entries_of
from inplace_lint.entries.enter import enter
from inplace_lint.entries.outcome import Outcome
from inplace_lint.interp import idling, imports, scopes, statements
from inplace_lint.interp.values import Scope
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Configuration, Project
from inplace_lint.tape.budget import Budget
from inplace_lint.tape.events import EntryKind, Gap, Site, Tape
from inplace_lint.tape.guards import Guards, OutOfBudget
from inplace_lint.torchmodel import host
from inplace_lint.torchmodel.effects import Effects, Signs
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.memo import MERGED, SHARED, Depended, Library, Memo, Reuse

MAX_HALVINGS = 3
MODEL_SHARE = 4  # a model or a function runs once, where a training loop runs it several times


def _is_whole_program(kind: EntryKind) -> bool:
    return kind in ("script", "training")


class Runner:
    def __init__(self, path: str, module: ir.Module, project: Project, library: Library, steps: int) -> None:
        self._path = path
        self._module = module
        self._project = project
        self._library = library
        self._steps = steps
        self._ran_out: Counter[bool] = Counter()
        self._too_long = 2 * steps  # a run that takes so many steps with summaries will not fit without them

    def outcomes(self, reuse: Reuse) -> Iterator[Outcome]:
        """Callers run before their helpers, and a helper that has been reached is not entered again."""
        reached: set[tuple[str, ir.Function]] = set()
        effects = Effects(self._machine(Entry(self._module, "function"), Memo(self._library, Reuse.PROCEDURES)))
        classes = tuple(node.name for node in self._module.body if isinstance(node, ir.ClassDef) and node.bases)
        configurations = self._project.configurations(classes) if classes else []
        for entry in entries_of(self._module):
            if isinstance(entry.node, ir.Function) and (
                (self._path, entry.node) in reached
                or not (entry.kind == "training" or self._may_hold_hazard(effects, entry))
            ):
                continue
            if (outcome := self.run(entry, reuse)) is None:
                continue
            reached.update(outcome.called)
            yield outcome
            self._ran_out[_is_whole_program(outcome.tape.kind)] += outcome.ran_out
            may_differ = entry.kind == "forward" and outcome.has_flags and not outcome.tape.gaps
            if (
                may_differ
                and self._may_hold_hazard(effects, entry)
                and (other := self.run(replace(entry, unknown_defaults=True), reuse))
            ):
                yield other
            if isinstance(entry.node, ir.ClassDef) and not entry.within:
                yield from self._configured(entry, *configured.chosen(configurations, entry.node.name), reuse)

    def _configured(self, entry: Entry, chosen: list[Configuration], has_more: bool, reuse: Reuse) -> Iterator[Outcome]:
        for configuration in chosen:
            if outcome := self.run(replace(entry, configuration=configuration), reuse):
                if has_more and configuration is chosen[-1]:
                    message = (
                        f"config files build this class in more than {len(chosen)} ways, and the rest were not run"
                    )
                    site = Site(entry.node, entry.node, self._path, None, None, None)
                    outcome.tape.gaps.append(Gap(0, site, "choices", message))
                self._ran_out[_is_whole_program(outcome.tape.kind)] += outcome.ran_out
                yield outcome

    def _may_hold_hazard(self, effects: Effects, entry: Entry) -> bool:
        assert not isinstance(entry.node, ir.Module)
        return effects.shows(Signs.HAZARD, self._path, entry.node, entry.owner)

    def run_exactly(self, summarised: Outcome) -> Outcome | None:
        """Run an entry point again with every call inlined, if that fits in its budget."""
        if summarised.ran_out or summarised.tape.budget.spent >= self._too_long:
            return None
        m = self._machine(summarised.entry, Memo(self._library, Reuse.NONE))
        m.grants_left = 0
        exact = self._interpret(m, summarised.entry)
        if exact is None or exact.ran_out:
            self._too_long = summarised.tape.budget.spent * 3 // 4
            return None
        exact.steps = summarised.steps + m.budget.spent
        return exact

    def run(self, entry: Entry, reuse: Reuse, refused: frozenset[object] = frozenset()) -> Outcome | None:
        """Run an entry point with as many summaries as it turns out to allow."""
        wasted = 0
        while True:
            m = self._machine(entry, Memo(self._library, reuse, refused=refused))
            try:
                outcome = self._interpret(m, entry)
            except Depended as needed:
                # The other entry points of this file would need them too.
                self._library.inlined.update(it for it in needed.summaries if it not in (MERGED, SHARED))
                refused |= set(needed.summaries)
            else:
                if outcome is None:
                    return None
                if outcome.keeps_graph and not outcome.ran_out:
                    entry, wasted = replace(entry, repeats=True), wasted + m.budget.spent
                    continue
                if entry.kind != "function" or not any(b.api == "backward" and not b.assumed for b in m.tape.backwards):
                    outcome.steps = wasted + m.budget.spent
                    return outcome
                entry = replace(entry, kind="training")  # by a helper in another file
                continue
            wasted += m.budget.spent
            if wasted > m.budget.size:
                reuse = min(reuse, Reuse.PROCEDURES if wasted < 2 * m.budget.size else Reuse.NONE)

    def _machine(self, entry: Entry, memo: Memo) -> TorchMachine:
        is_script, guards = entry.kind == "script", Guards()
        pending = None if is_script else scopes.statements_by_name(self._module)
        variables: dict[str, object] = {"__name__": "__main__" if is_script else imports.IMPORTED}
        scope = Scope(self._path, kind="module", pending=pending, variables=variables)
        is_whole = _is_whole_program(entry.kind)
        steps = self._steps if is_whole else self._steps // MODEL_SHARE
        # Entry points of one kind tend to run out in the same code, so each that does halves the next one's budget.
        tape = Tape(entry.kind, guards, Budget(guards, steps >> min(self._ran_out[is_whole], MAX_HALVINGS)))
        return TorchMachine(host, self._project, tape, scope, entry.node, memo)

    def _interpret(self, m: TorchMachine, entry: Entry) -> Outcome | None:
        outcome, top = Outcome(entry, m.tape), m.frame
        if m.memo.reuse:
            idling.Watch(m, self._library.idlers)
        try:
            if entry.kind == "script":
                statements.run_block(m, self._module.body)
            elif not enter(m, outcome):
                return None
        except (OutOfBudget, RecursionError):
            site = Site(top.statement, top.statement, self._path, None, None, None)
            m.tape.gaps.append(Gap(m.tick(), site, "fuel", "the budget ran out here, and what follows was skipped"))
        except Depended:
            raise
        except Exception as error:  # one entry point's failure must not hide the others' findings
            outcome.failure = error
        m.budget.on_review = None
        outcome.ran_out = m.is_short_of_steps or m.budget.spent > m.budget.size
        if not outcome.ran_out:  # it has its gap already, and a longer run would only see less
            forwards.check_values(m)
        outcome.called, outcome.is_summarised = m.called, m.memo.was_used or bool(m.memo.reuse and m.tape.gaps)
        outcome.approximated = dict((*m.memo.ops.items(), *((part, SHARED) for part in m.memo.shared)))
        outcome.refused = m.memo.refused
        if not m.tape.backwards:  # that a model or a loss is evaluated says nothing about how it is trained
            outcome.called = {key: on for key, on in m.called.items() if on or not _is_trained_on(key[1])}
        if outcome.method is not None:
            outcome.called.pop(outcome.method, None)
        return outcome


def _is_trained_on(function: ir.Function) -> bool:
    return function.name == "forward" or bool(conventions.LOSS.search(function.name))
