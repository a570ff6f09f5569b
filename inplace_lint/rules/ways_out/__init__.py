"""The ways out of a backward that meets a changed or freed graph, worked out on the tape.

Most ways to stop the error also change what is trained. A backward is taken to be for the weights that the next steps
update. A way is offered only if those weights keep their gradients, and has an edit only if they get no others. The
first way is the one that keeps the algorithm.

A `Clash` holds the events in question. `keeping` changes how a backward is called, `cutting` stops a gradient, and
`moving` changes when something runs; `mixing` checks what each optimizer is then left with, and `repeating` what may
run twice. `carrying` says when a graph that one step hands to the next may be detached.
"""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.rules import advice, wording
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.rules.ways_out import cutting, keeping, mixing, moving, places
from inplace_lint.rules.ways_out.clash import Clash, clash_of
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import LOAD_STATE, Tape


def for_step(tape: Tape, project: Project, hazard: Hazard) -> Remedy:
    clash = clash_of(tape, hazard)
    if kept := moving.compute_in_forward(clash) or moving.start_afresh(clash):
        return kept
    if clash.loop is not None:
        after_loop = Remedy(help="step once, after the loop, to add up the gradients of all passes at the old weights")
        return _either(_for_loop(project, clash), after_loop)
    later = moving.step_later(project, clash)
    again = moving.compute_again(project, clash)
    first = cutting.spare(project, clash, clash.backward)
    first = first or _first_with_an_edit(clash, [later, again, moving.swap_updates(project, clash)])
    if later is not None:
        return _either(first, again if first.help.startswith(later.help) else later)
    if wording.when_later(clash.backward, hazard.site):  # no order within a pass puts the step after that
        return first
    steps = "these steps" if len(clash.writes) > 1 else wording.whole(hazard.site.node) or "this step"
    return _either(first, Remedy(help=advice.reorder(steps, places.loss(clash.backward, hazard.site))))


def for_freed(tape: Tape, project: Project, hazard: Hazard) -> Remedy | None:
    clash = clash_of(tape, hazard)
    earlier = hazard.earlier_backward
    if earlier is None or earlier.assumed:
        return None
    only = keeping.not_reentrant(clash, earlier) or keeping.create_graph(clash, earlier)
    only = only or keeping.once(project, clash, earlier)
    if only := only or moving.compute_in_forward(clash) or moving.start_afresh(clash):
        return only
    if clash.loop is not None:
        return _for_loop(project, clash)
    again = moving.compute_again(project, clash)
    cut = None if clash.writes else cutting.spare(project, clash, earlier)
    first = cut or cutting.spare(project, clash, clash.backward)
    first = first or _first_with_an_edit(clash, [keeping.retain_graph(clash, earlier), again])
    return _either(first, again) if first.changes and first.help != again.help else first


def for_update(tape: Tape, project: Project, hazard: Hazard) -> Remedy:
    """For a write to weights or buffers that is not an optimizer's step."""
    assert hazard.write is not None and hazard.save is not None
    update = hazard.write.op
    action = "load them" if update.name == LOAD_STATE else "make this update"
    later = moving.update_later(project, clash_of(tape, hazard), update.site, action)
    saver = wording.op_name(hazard.save.saver)
    return replace(later, help=f"{later.help}, or before {saver} runs, to use the new ones throughout")


def _for_loop(project: Project, clash: Clash) -> Remedy:
    """The value was computed once, and each pass differentiates through it."""
    if cut := cutting.spare(project, clash, clash.backward):
        return cut
    again = mixing.checked(clash, moving.compute_in_loop(project, clash))
    reference = cutting.reference(project, clash)
    if reference is None:
        return again
    return reference if reference.changes else _either(reference, again)


def _first_with_an_edit(clash: Clash, ways: list[Remedy | None]) -> Remedy:
    offered = [way for way in ways if way is not None]
    return mixing.checked(clash, next((way for way in offered if way.changes), offered[0]))


def _either(first: Remedy, second: Remedy | None) -> Remedy:
    return first if second is None else replace(first, help=f"{first.help}; or {second.help}")
