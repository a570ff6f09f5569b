"""The order in which a file's entry points run. Each is chosen from what those before it have judged."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.entries import configured
from inplace_lint.entries.candidates import Entry, entries_of
from inplace_lint.entries.ledger import Ledger
from inplace_lint.entries.reasons import SELF_CONTAINED, Reasons
from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Configuration, Project
from inplace_lint.syntax.walk import methods_of

_NEEDS_A_TURN = SELF_CONTAINED - {"flag", "inference"}  # those two are judged where their tensors are used


class Ran(Struct, frozen=True, array_like=True):
    """What the schedule needs to know of a finished run."""

    has_flags: bool = False
    was_hurried: bool = False
    is_quiet: bool = False


class Schedule:
    """First the script, the models and the functions that have a reason. Then each function with a suspect left."""

    def __init__(
        self, path: str, module: ir.Module, project: Project, graph: Graph, limits: Limits, *, with_opt_in: bool
    ) -> None:
        self._entries = entries_of(module)
        self._limits = limits
        self._reasons = Reasons(path, project, graph, limits, with_opt_in=with_opt_in)
        holders: list[ir.Node] = [module, *(entry.node for entry in self._entries if entry.kind != "script")]
        self.ledger = Ledger(path, holders, with_opt_in=with_opt_in)
        classes = tuple(node.name for node in module.body if isinstance(node, ir.ClassDef) and node.bases)
        self._configurations: list[Configuration] = project.configurations(classes) if classes else []

    def follow(self, run: Callable[[Entry], Ran]) -> None:
        """`run` must note each outcome in the ledger."""
        wanted: set[ir.Node] = set()
        for entry in self._entries:
            if isinstance(entry.node, ir.Module):
                run(self._reasons.for_script(entry))
                wanted.add(entry.node)
            elif isinstance(entry.node, ir.ClassDef):
                self._run_class(entry, run)
            elif self._is_still_wanted(entry) and (chosen := self._reasons.for_function(entry)):
                wanted.add(entry.node)
                if entry.node.at not in self.ledger.trained:
                    run(chosen)
        for entry in self._entries:
            if entry.node in wanted and self._has_unjudged(entry.node, _NEEDS_A_TURN):
                was_passed_over = self.ledger.was_run_in_full(entry.node)
                if was_passed_over and entry.kind == "script":
                    continue  # it has no other caller
                run(replace(entry, is_alone=True, builds_owner=False, was_passed_over=was_passed_over))

    def _run_class(self, entry: Entry, run: Callable[[Entry], Ran]) -> None:
        assert isinstance(entry.node, ir.ClassDef)
        if entry.kind == "training":
            if self._reasons.may_be_trained(entry.node) and not self._has_real_trainer(entry.node):
                run(entry)
        elif chosen := self._reasons.for_model(entry):
            ran = run(chosen)
            if ran.is_quiet and (chosen.varies_flags or not ran.has_flags):
                self._reasons.quiet.add(entry.node)
            if ran.has_flags and (ran.was_hurried if chosen.varies_flags else self._may_be_guarded(entry.node)):
                run(replace(chosen, varies_flags=not chosen.varies_flags))
        for configuration in (
            () if entry.within else configured.chosen(self._configurations, entry.node.name, self._limits)
        ):
            run(replace(entry, configuration=configuration))

    def _has_real_trainer(self, cls: ir.ClassDef) -> bool:
        """The script's `Trainer(callbacks=..., precision=...)` knows more than the default one that would stand in."""
        steps = [it for it in methods_of(cls) if it.name in ("training_step", "compute_loss")]
        return bool(steps) and all(it.at in self.ledger.trained and self.ledger.was_run_in_full(it) for it in steps)

    def _may_be_guarded(self, cls: ir.ClassDef) -> bool:
        """Whether a model has a suspect that its defaults did not reach."""
        suspects = (it for code in self._reasons.code_of_model(cls) for it in self._reasons.suspects(code.node))
        return any(suspect.statement.at not in self.ledger.last_reached for suspect in suspects)

    def _is_still_wanted(self, entry: Entry) -> bool:
        """A function that a caller has run needs no run of its own, unless that left one of its suspects unjudged."""
        has_run = entry.node.at in (self.ledger.trained if entry.kind == "loss" else self.ledger.entered)
        return not has_run or self._has_unjudged(entry.node, SELF_CONTAINED)

    def _has_unjudged(self, holder: ir.Node, kinds: frozenset[str]) -> bool:
        return any(suspect.kind in kinds for suspect in self.ledger.unjudged(holder))
