"""What a hazard assumes about the callers and the settings of its entry point."""

from __future__ import annotations

from inplace_lint.engine.drafts import DraftNote
from inplace_lint.entries.outcome import Outcome
from inplace_lint.ops.schema import RESULT
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.syntax.spot import Spot
from inplace_lint.tape import graph
from inplace_lint.tape.events import SAVE_RESULT_UNDER_CUDNN, Site, Storage, Tape

_NEEDS_ASSUMED_CALLER = ("IPL106", "IPL151", "IPL502")


def caller_assumptions(rule: Rule, hazard: Hazard, outcome: Outcome) -> tuple[Spot | None, bool]:
    """The entered function whose real callers can overrule a hazard, and whether any caller does."""
    if outcome.method is None:
        return None, False
    events = (hazard.write, hazard.backward, hazard.read, hazard.save, hazard.op)
    last = max((event.time for event in events if event is not None), default=outcome.entered_at + 1)
    is_repeat = outcome.repeated_at is not None and last > outcome.repeated_at
    speculative = is_repeat or hazard.rests_on_arguments or rule.code in _NEEDS_ASSUMED_CALLER
    # Whether a change to an argument matters depends on what the caller passes, and does with the result.
    speculative |= rule.code == "IPL302" and hazard.write is not None and bool(hazard.write.tensor.history.doubt)
    # A model that is only seen under `no_grad` may still be trained by code that the analysis cannot follow.
    if last <= outcome.entered_at or rule.code == "IPL501" or (outcome.tape.kind == "forward" and not speculative):
        return None, False
    return Spot(outcome.method[0], outcome.method[1].at), speculative


def condition(tape: Tape, hazard: Hazard) -> str:
    """Words for the defaults that must change for a hazard to happen."""
    changed = _changed_defaults(tape, hazard)
    return f", when {' and '.join(changed[:3])}" if changed else ""


def rank(tape: Tape, hazard: Hazard) -> tuple[bool, bool]:
    """Lower for a telling that assumes less: no change to the defaults, and a real backward."""
    return bool(_changed_defaults(tape, hazard)), hazard.backward is not None and hazard.backward.assumed


def assumptions(hazard: Hazard, outcome: Outcome) -> tuple[DraftNote, ...]:
    """The guesses that a hazard rests on."""
    tape = outcome.tape
    events = [event for event in (hazard.write, hazard.backward, hazard.read, hazard.save, hazard.op) if event]
    last = max((event.time for event in events), default=0)
    gaps = [gap for gap in tape.gaps if gap.touched and gap.time <= last]
    involved = _storages_on_path(tape, hazard) if gaps else set()
    notes = [
        _note("gap", "the code that was skipped leaves these tensors as they were", gap.site)
        for gap in gaps
        if not involved.isdisjoint(gap.touched)
    ]
    if outcome.method is not None:
        entered = Spot(outcome.method[0], outcome.method[1].at)
        if outcome.repeated_at is not None and last > outcome.repeated_at:
            notes.append(DraftNote("caller", f"`{outcome.method[1].name}` is called more than once", entered))
        flags = (text for guard, text in tape.defaults.items() if not tape.guards.both(hazard.guard, guard))
        notes += (DraftNote("flag", text, entered) for text in flags)
    return tuple(dict.fromkeys(notes))


def _note(kind: str, message: str, site: Site) -> DraftNote:
    return DraftNote(kind, message, Spot(site.path, site.node.at))


def _storages_on_path(tape: Tape, hazard: Hazard) -> set[Storage]:
    ops = [event.op for event in (hazard.write, hazard.save) if event] + ([hazard.op] if hazard.op else [])
    ops += graph.reached(tape.guards, hazard.backward) if hazard.backward else ()
    own = {event.tensor.storage for event in (hazard.write, hazard.save, hazard.read) if event}
    return own.union(edge.tensor.storage for op in ops for edge in op.inputs)


def _changed_defaults(tape: Tape, hazard: Hazard) -> list[str]:
    changed = [text for guard, text in tape.defaults.items() if not tape.guards.both(hazard.guard, guard)]
    if hazard.save and hazard.save.slot == RESULT and hazard.save.op.name in SAVE_RESULT_UNDER_CUDNN:
        changed.insert(0, "it runs on a GPU")
    return list(dict.fromkeys(changed))
