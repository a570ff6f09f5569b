"""The stories of a step or an update in the wrong place, with the ways out that fit the program."""

from __future__ import annotations

from inplace_lint.findings import CHANGED_TOO
from inplace_lint.rules import ways_out, wording
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.rules.ways_out import moving
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.tape.events import LOAD_STATE, Site, Tape


def clash_of(tape: Tape, hazard: Hazard) -> Clash:
    op = hazard.save.op if hazard.save else hazard.op
    assert op is not None and hazard.backward is not None
    return Clash(tape, op, hazard.backward, hazard.guard)


def for_step(tape: Tape, hazard: Hazard) -> list[Site]:
    """Give a hazard its ways out, and label the steps that broke the same backward before its own. Returns those."""
    assert hazard.write is not None
    clash, own = clash_of(tape, hazard), hazard.write.op
    hazard.ways = ways_out.for_step(clash)
    hazard.help = ways_out.help_for(hazard.ways)
    steps = (write.op.site for write in clash.writes if write.kind == "step" and write.time < own.time)
    earlier = list({site.node: site for site in steps if site.node is not own.site.node}.values())
    hazard.related[2:2] = [Label("write", CHANGED_TOO, site) for site in earlier]
    return earlier


def for_update(tape: Tape, hazard: Hazard) -> None:
    """For a write to weights or buffers that is not an optimizer's step."""
    assert hazard.write is not None and hazard.save is not None
    update, saving = hazard.write.op, hazard.save.op
    saver = wording.op_name(saving)
    if update.args.get("max_norm") is not None:
        hazard.help = (
            f"do the lookup first, so that {saver} uses the renormalised weight; or give {saver} a `clone()` of it"
        )
        return
    action = "load them" if update.name == LOAD_STATE else "make this update"
    hazard.ways = (moving.update_later(clash_of(tape, hazard), update.site, action),)
    hazard.help = f"{ways_out.help_for(hazard.ways)}, or before {saver} runs, to use the new ones throughout"
    if saving.form is not None and saving.layer_site is None:
        hazard.help = f"give {saver} a `clone()`, which keeps the old values for its backward; or {hazard.help}"


def for_carried(name: str) -> str:
    return (
        f"`detach()` what is kept in {name}, to keep its value while gradients stop at the start of each step; "
        "or reset it before each step, to start afresh"
    )
