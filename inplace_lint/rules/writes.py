"""Every write that autograd rejects, sorted by the rule that it belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from inplace_lint.findings import CHANGED_TOO
from inplace_lint.rules import messages, wording
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.rules.ways_out.clash import clash_of
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import Stale, judged, shared, stale_saves
from inplace_lint.tape.events import HOOKED, Backward, Read, Save, Site, Tape, Write
from inplace_lint.tape.guards import NEVER, Guard

Kind = messages.Stale | Literal["leaf", "view", "inference", "out"]
# `certain` needs nothing assumed. `if_input` needs an argument's gradient, in code whose result is trained on.
# `if_used` is in any other code, which nothing shows to be differentiated at all.
Evidence = Literal["certain", "if_input", "if_used"]


class Fault(Struct, frozen=True):
    kind: Kind
    evidence: Evidence
    guard: Guard
    write: Write | None = None
    save: Save | None = None
    backward: Backward | None = None
    read: Read | None = None
    stale: Stale | None = None


def faults_of(tape: Tape, kind: Kind) -> Iterator[Fault]:
    return (fault for fault in faults(tape) if fault.kind == kind and fault.evidence == "certain")


def _evidence(tape: Tape, certain: bool, backward: Backward | None = None) -> Evidence:
    is_trained_on = tape.kind in ("forward", "loss") or (backward is not None and not backward.assumed)
    if certain and (backward is None or is_trained_on):
        return "certain"
    is_part_of_a_model = tape.kind in ("forward", "loss") or HOOKED in tape.doubts.values()
    return "if_input" if is_part_of_a_model else "if_used"


@shared
def faults(tape: Tape) -> Iterator[Fault]:
    rejected = set()
    explained: set[object] = set()
    for write in tape.writes:
        tensor = write.tensor
        site = write.op.site
        if not tensor.proven or not (write.leaf or tensor.protection or tensor.storage.inference):
            continue
        place = (site.node, site.caller and site.caller.node, tensor.protection, bool(write.op.grad_mode))
        if place in explained:
            rejected.add(write)
        elif fault := _rejected_at_once(tape, write):
            if fault.evidence == "certain":
                rejected.add(write)
                explained.add(place)
            yield fault
    for stale in stale_saves(tape):
        if stale.write not in rejected:
            evidence = _evidence(tape, stale.certain, stale.backward)
            yield Fault(_kind_of(stale), evidence, stale.guard, stale.write, stale.save, stale.backward, stale=stale)
    yield from _refused_out_arguments(tape)
    for read in tape.reads:
        if fault := _view_of_changed_base(tape, read):
            yield fault
    for save in tape.inference_saves:
        guard, certain = judged(tape, tape.guards.both(save.guard, save.tensor.storage.inference))
        if guard:
            yield Fault("inference", _evidence(tape, certain), guard, save=save)


def _kind_of(stale: Stale) -> Kind:
    write = stale.write
    return messages.stale_kind(
        write.kind,
        is_unchecked=bool(stale.unchecked),
        is_carried=bool(stale.carry),
        is_of_state=write.tensor.storage.role in ("parameter", "buffer"),
    )


def _rejected_at_once(tape: Tape, write: Write) -> Fault | None:
    if write.kind in ("step", "state"):
        return None
    guards = tape.guards
    op = write.op
    tensor = write.tensor
    reasons: list[tuple[Kind, Guard]] = [
        ("leaf", guards.both(write.leaf, op.grad_mode)),
        ("inference", guards.without(tensor.storage.inference, write.inference_mode)),
    ]
    backward = None
    if tensor.protection == "expanded" and write.changes_values:
        if op.form is not None and op.form.allows_overlap:
            # Torch lets it pass, and then cannot run its backward.
            backward = next((b for b in tape.backwards if op in graph.reached(guards, b)), None)
            is_whole = write.kind != "item" or any(edge.param == "index" for edge in op.inputs)
            reasons.append(("view", graph.reached(guards, backward)[op] if backward and is_whole else NEVER))
        else:
            reasons.append(("view", write.guard))
    elif tensor.protection is not None and tensor.protection != "expanded":
        needs_grad = op.grad_mode if tensor.protection == "no_grad" else op.tracked
        reasons.insert(0, ("view", needs_grad))
    for kind, reason in reasons:
        if reason:
            guard, certain = judged(tape, guards.both(reason, write.guard))
            if guard:
                needed = backward if kind == "view" else None
                return Fault(kind, _evidence(tape, certain, needed), guard, write, backward=needed)
    return None


def _refused_out_arguments(tape: Tape) -> Iterator[Fault]:
    """These reject no write, so one that also breaks a save keeps the code that baselines hold for it."""
    explained: set[object] = set()
    for write in tape.writes:
        op = write.op
        if write.kind == "out" and op.form is not None and op.form.refuses_out and op.site.node not in explained:
            guard, certain = judged(tape, tape.guards.both(write.guard, op.tracked))
            if certain:
                explained.add(op.site.node)
            if guard:
                yield Fault("out", _evidence(tape, certain), guard, write)


def _view_of_changed_base(tape: Tape, read: Read) -> Fault | None:
    tensor = read.tensor
    maker = read.tensor.protected_by
    if maker is None or read.op is None or tensor.protection in ("expanded", "no_grad"):
        return None
    used = next((edge.flows for edge in read.op.inputs if edge.tensor is tensor), NEVER)
    for write in tensor.storage.writes if used else ():
        is_through_view = write.tensor.protected_by is not None and write.op.tracked
        if maker.time < write.time < read.time and write.tensor.counter is tensor.counter and not is_through_view:
            guard, certain = judged(tape, tape.guards.all_of(write.guard, read.guard, used))
            if guard:
                return Fault("view", _evidence(tape, certain), guard, write, read=read)
    return None


def stale_hazard(fault: Fault, message: str, label: str, help: str) -> Hazard:
    """The three-label story of a save, a write and a backward."""
    assert fault.save is not None and fault.write is not None and fault.backward is not None
    save = fault.save
    write = fault.write
    backward = fault.backward
    site, others = wording.write_site(write)
    saved, *inner = wording.save_labels(save, write.op.site)
    related = [saved, wording.backward_label(backward, write.op.site), *others]
    related += wording.call_sites(write.op.site, save.op.site) + inner
    related += wording.call_sites(backward.site, write.op.site, save.op.site, message="needed during this call")[:1]
    return Hazard(site, message, label, help, fault.guard, related, save=save, write=write, backward=backward)


def label_earlier_steps(tape: Tape, hazard: Hazard) -> list[Site]:
    """Label the steps that broke the same backward before the hazard's own, and return them."""
    assert hazard.write is not None
    earlier = clash_of(tape, hazard).earlier_steps(hazard.write.op)
    hazard.related[2:2] = [Label("write", CHANGED_TOO, site) for site in earlier]
    return earlier


def overwritten(fault: Fault) -> Hazard:
    assert fault.save is not None and fault.write is not None
    write = fault.write
    saver = wording.op_name(fault.save.saver)
    target = wording.written(write)
    are_parts = fault.save.tensor.partial and write.tensor.partial and fault.save.tensor is not write.tensor
    if write.changes_values and are_parts:
        message = f"{wording.writer(write)} writes to {target}, and {saver} saved another part of the same tensor"
    else:
        verb = "overwrites" if write.changes_values else "bumps the version of"
        message = messages.saved_by(f"{wording.writer(write)} {verb} {target}", saver)
    return stale_hazard(fault, message, "but changed here", wording.out_of_place(write))
