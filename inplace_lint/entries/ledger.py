"""The account of a file's suspects: which runs reached each, and whether any could judge it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct, field

from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.outcome import Outcome
from inplace_lint.facts.records import Suspect
from inplace_lint.facts.scan import facts_of
from inplace_lint.fates import Fate
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import methods_of
from inplace_lint.tape.events import Backward, Input, Op, Storage, Tape

MAX_RUNS_NAMED = 4
_NOT_BY_ITSELF = {
    "flag": "no run in this file builds this layer; it is judged where a model calls it",
    "unrecorded write": "autograd does not record it, so it matters only where training calls it before a backward",
    "store": "it matters only where a model or a training loop calls it",
    "step": "it matters only where training calls it",
    "cut": "it matters only where a model or a loss calls it",
}


_Gap: TypeAlias = tuple[str, str]  # its kind and message


class Visit(Struct, array_like=True):
    """What one run saw of the suspect of some `kind` with the ordinal `at`."""

    at: int
    kind: str
    is_reached: bool = False
    verdict: str = ""
    gap: _Gap | None = None
    written: set[str] = set()


class Evidence(Struct, frozen=True, array_like=True, kw_only=True):
    """All that the ledger takes from one run. It goes into the cache, so functions are ordinals."""

    entered: frozenset[int]
    reached: frozenset[int]  # the statements of methods that hold a suspect
    trains: bool
    first_gap: _Gap | None
    visits: tuple[Visit, ...]


class _Account(Struct):
    suspect: Suspect
    holder: ir.Node
    runs: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    verdict: str = ""  # why it is safe, once a run has judged it
    gap: _Gap | None = None  # what kept the last run from judging it


class Ledger:
    def __init__(self, path: str, holders: list[ir.Node], *, with_opt_in: bool) -> None:
        self._path = path
        self._with_opt_in = with_opt_in
        self._accounts = {it.at: [_Account(suspect, it) for suspect in facts_of(it).suspects] for it in holders}
        self._live: dict[ir.Node, list[_Account]] = {}
        self._by_place: dict[tuple[int, str], list[_Account]] = {}
        for accounts in self._accounts.values():
            for account in filter(self._is_live, accounts):
                self._live.setdefault(account.suspect.statement, []).append(account)
                self._by_place.setdefault(_place(account), []).append(account)
        methods = (it for holder in holders if isinstance(holder, ir.ClassDef) for it in methods_of(holder))
        self._in_methods = {suspect.statement for method in methods for suspect in facts_of(method).live}
        self.last_reached: frozenset[int] = frozenset()
        self.entered: set[int] = set()  # the functions that any run entered
        self.trained: set[int] = set()  # by a run that backpropagates, or stands for a model or a loss
        self._run_in_full: set[int] = set()

    def _is_live(self, account: _Account) -> bool:
        return not account.suspect.cleared and (self._with_opt_in or not account.suspect.is_opt_in)

    def unjudged(self, holder: ir.Node) -> list[Suspect]:
        return [it.suspect for it in self._accounts.get(holder.at, ()) if self._is_live(it) and not it.verdict]

    def was_run_in_full(self, holder: ir.Node) -> bool:
        return holder.at in self._run_in_full

    def outside_functions(self) -> list[tuple[int, str]]:
        """The live suspects of which a run can give evidence without having read all that makes them live."""
        accounts = (it for each in self._live.values() for it in each)
        return [_place(it) for it in accounts if not isinstance(it.holder, ir.Function)]

    def evidence_of(self, outcome: Outcome) -> Evidence:
        """It depends on no earlier run."""
        tape = outcome.tape
        operands = _operands(tape, self._live) if self._live else {}
        visits: dict[tuple[int, str], Visit] = {}
        for statement in self._live.keys() & outcome.reached:
            for account in self._live[statement]:
                visits[_place(account)] = _visit(account, outcome, operands.get(statement))
        for write in tape.writes:
            for place in map(_place, self._live.get((write.op.layer_site or write.op.site).statement, ())):
                maker = write.tensor.storage_maker
                visit = visits.setdefault(place, Visit(*place))
                visit.written |= {write.tensor.storage.role, maker.name if maker else ""}
        entered = (*outcome.called, *filter(None, [outcome.method]))
        return Evidence(
            entered=frozenset(function.at for path, function in entered if path == self._path),
            reached=frozenset(statement.at for statement in self._in_methods & outcome.reached),
            trains=tape.kind in ("forward", "loss") or any(not backward.assumed for backward in tape.backwards),
            first_gap=(tape.gaps[0].kind, tape.gaps[0].message) if tape.gaps else None,
            visits=tuple(visits.values()),
        )

    def note(self, entry: Entry, evidence: Evidence) -> None:
        self.last_reached = evidence.reached
        self.entered |= evidence.entered
        if evidence.trains:
            self.trained |= evidence.entered
        for visit in evidence.visits:
            for account in self._by_place[visit.at, visit.kind]:
                account.written |= visit.written
                if visit.is_reached:
                    account.runs.append(entry.title)
                if not account.verdict:
                    account.verdict = visit.verdict
                    account.gap = visit.gap or account.gap
        ran = evidence.entered | {entry.node.at}
        if evidence.first_gap is None:
            self._run_in_full |= ran
        for holder in self._accounts.keys() & ran:
            for account in self._accounts[holder]:
                account.gap = account.gap or evidence.first_gap

    def fates(self) -> Iterator[Fate]:
        for accounts in self._accounts.values():
            for account in accounts:
                suspect = account.suspect
                gap, hindrance = account.gap or ("", "")
                reason = suspect.cleared or account.verdict or self._why_not_judged(account)
                yield Fate(
                    at=suspect.node.at,
                    holder=account.holder.at,
                    kind=suspect.kind,
                    reason=reason or hindrance,
                    gap="" if reason else gap,
                    runs=tuple(dict.fromkeys(account.runs))[:MAX_RUNS_NAMED],
                    is_cleared=bool(suspect.cleared),
                    written=tuple(sorted(account.written)),
                )

    def _why_not_judged(self, account: _Account) -> str:
        """Why a suspect is safe although no run judged it. It is open if there is no such reason."""
        if not self._is_live(account):
            return "only rules that are not selected report it"
        if account.suspect.kind in _NOT_BY_ITSELF and not account.runs:
            return _NOT_BY_ITSELF[account.suspect.kind]
        if account.gap is not None and (account.runs or account.holder.at not in self._run_in_full):
            return ""
        if account.runs:
            return "nothing shows that its operand is a tensor"
        if account.holder.at in self._run_in_full:
            return "no path reaches it in training"
        return "neither its function nor any near it shows a tensor; it is judged where a caller passes one"


def _place(account: _Account) -> tuple[int, str]:
    return account.suspect.node.at, account.suspect.kind


class _Operands(Struct):
    """What the ops and backwards of one statement took."""

    edges: list[Input] = field(default_factory=list)
    has_grad_mode: bool = False
    last_time: int = 0


def _operands(tape: Tape, statements: dict[ir.Node, list[_Account]]) -> dict[ir.Node, _Operands]:
    found: dict[ir.Node, _Operands] = {}
    events: list[tuple[Op | Backward, list[Input], bool]] = []
    events += ((op, op.inputs, bool(op.grad_mode)) for op in tape.ops if op.site.statement in statements)
    events += ((backward, backward.roots, True) for backward in tape.backwards if not backward.assumed)
    for event, edges, has_grad_mode in events:
        operands = found.setdefault(event.site.statement, _Operands())
        operands.edges += edges
        operands.has_grad_mode |= has_grad_mode
        operands.last_time = event.time
    return found


def _visit(account: _Account, outcome: Outcome, operands: _Operands | None) -> Visit:
    """A run that only passes through, with values of which it knows nothing, leaves the suspect its own turn."""
    kind = account.suspect.kind
    entry = outcome.entry
    is_own_run = account.holder is entry.node or (outcome.method is not None and account.holder is outcome.method[1])
    storages = {edge.tensor.storage for edge in operands.edges} if operands else set[Storage]()
    last_time = operands.last_time if operands else 0
    gap = next((it for it in outcome.tape.gaps if it.time <= last_time and not storages.isdisjoint(it.touched)), None)
    has_had_its_turn = entry.is_alone or (is_own_run and _was_as_if_alone(outcome))
    visit = Visit(*_place(account), is_reached=True)
    has_graph = operands is not None and operands.has_grad_mode and any(edge.needs_grad for edge in operands.edges)
    if (unfinished := outcome.unfinished_rule) and (has_graph or kind == "step"):
        visit.gap = unfinished.kind, unfinished.message
    elif kind in _NOT_BY_ITSELF or kind in ("inference", "overload"):
        visit.verdict = "no run that reached it has a hazard there"
    elif gap is not None and not entry.is_alone:
        visit.gap = gap.kind, gap.message
    elif operands is None:
        visit.verdict = "its operands are not tensors" if is_own_run or outcome.tape.kind != "function" else ""
    elif not operands.has_grad_mode:
        visit.verdict = "gradients are off"
    elif has_graph:
        visit.verdict = "gradients reach it, and no run has a hazard there"
    elif has_had_its_turn or any(storage.role != "foreign" for storage in storages):
        visit.verdict = "nothing that it takes needs a gradient"
    return visit


def _was_as_if_alone(outcome: Outcome) -> bool:
    """A method with no built owner, no flag and no call to follow, such as an optimizer's `step`."""
    return not (outcome.entry.builds_owner or outcome.has_flags or outcome.called) and outcome.entry.owner is not None
