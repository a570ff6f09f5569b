"""Check one entry point, and keep of its tapes only what the rest of the file's check needs."""

from __future__ import annotations

import traceback
from pathlib import Path

import msgspec
from msgspec import Struct, field

from inplace_lint.engine import callers, judging
from inplace_lint.engine.drafting import drafts_of
from inplace_lint.engine.drafts import Draft, DraftNote, Failure, FileResult, Work
from inplace_lint.engine.recording import RecordingProject
from inplace_lint.entries.candidates import Entry
from inplace_lint.entries.ledger import Evidence, Ledger
from inplace_lint.entries.outcome import Outcome
from inplace_lint.entries.run import Runner
from inplace_lint.entries.schedule import Ran
from inplace_lint.facts.graph import Graph
from inplace_lint.limits import Limits
from inplace_lint.rules.catalog import all_rules
from inplace_lint.syntax import ir, parts
from inplace_lint.syntax.reads import Reads, note
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape.events import UNKNOWN_CALL, UNKNOWN_MODULE, Tape
from inplace_lint.torchmodel.summaries.library import OPT_IN_KINDS, Library, Reuse, Shared
from inplace_lint.torchmodel.summaries.records import FunctionKey, Model


class Effort(Struct, frozen=True):
    """How files are checked. `Reuse.NONE` inlines every call."""

    graph: Graph
    limits: Limits = field(default_factory=Limits)
    reuse: Reuse = Reuse.ALL
    shared: Shared = field(default_factory=Shared)


class Again(Struct, frozen=True, array_like=True):
    """Gradients pass through a `call` of unknown code, which may be an installed package's."""

    call: Spot
    refused: tuple[str | FunctionKey, ...]  # summaries that the run is known to depend on


class Run(Struct, frozen=True, array_like=True, kw_only=True):
    """What an entry point gave. Models are encoded, and are known by the ordinals of their classes."""

    result: FileResult = FileResult()
    ran: Ran = Ran()
    evidence: Evidence | None = None
    again: Again | None = None
    consulted: dict[int, bytes] = {}
    model: bytes = b""  # that it learned


class EntryCheck:
    """Runs share nothing but the models of the file's classes, and what depends on no caller."""

    def __init__(
        self, path: str, module: ir.Module, project: RecordingProject, codes: frozenset[str], effort: Effort
    ) -> None:
        self.rules = [rule for code, rule in all_rules().items() if code in codes]
        self._path = path
        self._module = module
        self._project = project
        self._codes = codes
        self._effort = effort
        self._models: dict[ir.ClassDef | None, Model] = {}
        self._encoded: dict[int, bytes] = {}

    def fits(self, run: Run) -> bool:
        """Whether an earlier run would find the same models now."""
        return not run.result.failures and all(self._encoded.get(at, b"") == it for at, it in run.consulted.items())

    def learn(self, entry: Entry, run: Run) -> None:
        if run.model and entry.owner:
            self._encoded[entry.owner.at] = run.model
            self._models[entry.owner] = msgspec.msgpack.decode(run.model, type=Model)

    def run(self, entry: Entry, ledger: Ledger | None, refused: frozenset[object] = frozenset()) -> Run:
        effort = self._effort
        first_step = self._effort.shared.steps
        unchecked = frozenset(kind for kind, code in OPT_IN_KINDS.items() if code not in self._codes)
        library = Library(effort.shared, effort.graph, effort.limits, unchecked)
        library.models.update(self._models)
        runner = Runner(self._path, self._module, self._project, library)
        drafts: list[Draft] = []
        self._note_entered(entry)
        with Reads() as reads:
            outcome = first = runner.run(entry, effort.reuse, refused)
            if outcome is None or first is None:
                work = Work(steps=effort.shared.steps - first_step)
                return Run(result=FileResult(work=work), consulted=self._consulted(library))
            try:
                for outcome, found in judging.judge(runner, first, self.rules):
                    drafts += drafts_of(outcome, found, self._project, self._codes)
            except Exception as error:  # one entry point's failure must not hide the others' findings
                outcome.failure = error
        model = library.models.get(entry.owner)
        again = _again(first)
        run = Run(
            result=self._result(outcome, drafts, effort.shared.steps - first_step),
            ran=Ran(outcome.has_flags, outcome.was_hurried, _is_quiet(first)),
            evidence=ledger.evidence_of(outcome) if ledger else None,
            again=again if again and self._project.names_a_package(reads.questions()) else None,
            consulted=self._consulted(library),
            model=b"" if model is None or model is self._models.get(entry.owner) else _encoded(model),
        )
        first.tape.release()
        outcome.tape.release()
        return run

    def _note_entered(self, entry: Entry) -> None:
        """A run is handed this code without asking for it."""
        outermost = (*entry.within, entry.owner or entry.node)[0]
        if isinstance(outermost, ir.Module):
            self._project.module(self._path)
        else:
            note(("part", self._path, outermost.at, parts.OUTLINE))

    def _consulted(self, library: Library) -> dict[int, bytes]:
        """A class of another file may have the same ordinal, which can only cost a run."""
        return {cls.at: self._encoded.get(cls.at, b"") for cls in library.consulted if cls}

    def _result(self, outcome: Outcome, drafts: list[Draft], steps: int) -> FileResult:
        tape = outcome.tape
        failure = outcome.failure
        called = [*callers.settled_by(outcome)]
        return FileResult(
            drafts=tuple(drafts),
            called=tuple(spot for spot, has_grad in called if has_grad),
            called_without_grad=tuple(spot for spot, has_grad in called if not has_grad),
            autocast=tuple(set(callers.trained_under_autocast(tape))),
            inference_writes=tuple(callers.inference_writes(tape)),
            failures=(Failure(Spot(self._path, outcome.entry.node.at), _describe(failure)),) if failure else (),
            gaps=tuple(DraftNote.at(it.site, it.kind, it.message) for it in outcome.unjudged),
            work=Work(
                entry_points=1,
                exhausted=int(bool(tape.gaps)),
                left_calls=outcome.left_calls,
                steps=steps,
                saving_ops=tuple(_saving_ops_in_training(tape)),
            ),
        )


def _again(outcome: Outcome) -> Again | None:
    if outcome.was_hurried or outcome.entry.is_alone:  # one that had to hurry would get less far with more to follow
        return None
    unknown = (op.site for op in outcome.tape.ops if op.name in (UNKNOWN_CALL, UNKNOWN_MODULE) and op.tracked)
    refused = sorted((it for it in outcome.refused if isinstance(it, (str, tuple))), key=str)
    return next((Again(Spot(site.path, site.node.at), tuple(refused)) for site in unknown), None)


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


def _encoded(model: Model) -> bytes:
    """Empty for a literal that MessagePack cannot hold."""
    try:
        return msgspec.msgpack.encode(model)
    except (UnicodeError, OverflowError):
        return b""
