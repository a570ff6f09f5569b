"""The ways out of a backward that meets a changed or freed graph, worked out on the tape.

Most ways to stop the error also change what is trained. A backward is taken to be for the weights that the next steps
update. A way is offered only if those weights keep their gradients, and has an edit only if they get no others. The
first way is the one that keeps the algorithm.
"""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.ways_out import cutting, keeping, mixing, moving, places
from inplace_lint.rules import advice, wording
from inplace_lint.rules.clash import Clash, clash_of
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.tape.events import LOAD_STATE


def for_step(index: TapeIndex, hazard: Hazard) -> Remedy:
    clash = clash_of(index.tape, hazard)
    if built_once := moving.compute_in_forward(clash):
        return built_once
    if clash.loop is not None:
        after_loop = Remedy(help="step once, after the loop, to add up the gradients of all passes at the old weights")
        return _either(_for_loop(index, clash), after_loop)
    step = wording.whole(hazard.site.node) or "this step"
    reordered = moving.step_later(index, clash)
    others = [moving.compute_again(index, clash), moving.swap_updates(index, clash)]
    first = cutting.spare(index, clash, clash.backward) or _first_with_an_edit(clash, [reordered, *others])
    if reordered is None:
        return _either(first, Remedy(help=advice.reorder(step, places.loss(clash.backward, hazard.site))))
    return _either(first, others[0] if first.help.startswith(reordered.help) else reordered)


def for_freed(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    clash, earlier = clash_of(index.tape, hazard), hazard.earlier_backward
    if earlier is None or earlier.assumed:
        return None
    only = keeping.not_reentrant(clash, earlier) or keeping.create_graph(clash, earlier)
    if only := only or keeping.once(index, clash, earlier) or moving.compute_in_forward(clash):
        return only
    if clash.loop is not None:
        return _for_loop(index, clash)
    again = moving.compute_again(index, clash)
    cut = None if clash.writes else cutting.spare(index, clash, earlier)
    first = cut or cutting.spare(index, clash, clash.backward)
    if first is None or not first.changes:
        retained = None if first else keeping.retain_graph(clash, earlier)
        first = first or _first_with_an_edit(clash, [retained, again])
    return _either(first, again) if first.changes and first.help != again.help else first


def for_update(index: TapeIndex, hazard: Hazard) -> Remedy:
    """For a write to weights or buffers that is not an optimizer's step."""
    assert hazard.write is not None and hazard.save is not None
    update = hazard.write.op
    action = "load them" if update.name == LOAD_STATE else "make this update"
    later = moving.update_later(index, clash_of(index.tape, hazard), update.site, action)
    saver = wording.op_name(hazard.save.op)
    return replace(later, help=f"{later.help}, or before {saver} runs, to use the new ones throughout")


def _for_loop(index: TapeIndex, clash: Clash) -> Remedy:
    """The value was computed once, and each pass differentiates through it."""
    if cut := cutting.spare(index, clash, clash.backward):
        return cut
    again = mixing.checked(clash, moving.compute_in_loop(index, clash))
    reference = cutting.reference(index, clash)
    if reference is None:
        return again
    return reference if reference.changes else _either(reference, again)


def _first_with_an_edit(clash: Clash, ways: list[Remedy | None]) -> Remedy:
    offered = [way for way in ways if way is not None]
    return mixing.checked(clash, next((way for way in offered if way.changes), offered[0]))


def _either(first: Remedy, second: Remedy | None) -> Remedy:
    return first if second is None else replace(first, help=f"{first.help}; or {second.help}")
