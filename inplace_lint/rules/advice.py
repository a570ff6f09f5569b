"""What to do about a step or a backward in the wrong place. These are never fixed automatically.

Each remedy means something different for the gradients, so the help names this program's values and says what.
"""

from __future__ import annotations

from inplace_lint.flow.tape import Backward, Op, Site, Tape
from inplace_lint.rules import wording
from inplace_lint.rules.conflicts import Freed, Stale, passes
from inplace_lint.syntax import ir


def _made_name(op: Op, here: Site) -> str:
    """The variable that receives the call in which an op ran."""
    statement = wording.own_part(op.site, here)[0].statement
    if isinstance(statement, ir.Assign):
        return wording.code(statement.targets[0])
    if isinstance(statement, (ir.AugAssign, ir.Declare)):
        return wording.code(statement.target)
    return wording.code(wording.own_part(op.site, here)[0].node)


def _is_hoisted(op: Op, backward: Backward, event: Site) -> bool:
    """Whether an op ran once, before a loop that repeats the backward."""
    repeated = [run for run, now in passes(backward.site).items() if run in passes(event) and now.loop is not None]
    return bool(wording.when_later(backward, event)) and any(run not in passes(op.site) for run in repeated)


def for_step(tape: Tape, stale: Stale) -> str:
    op, step, backward = stale.save.op, stale.write.op.site, stale.backward
    name, loss = _made_name(op, step), wording.root_name(backward)
    if _is_hoisted(op, backward, step):
        return f"compute {name} again inside this loop, so that each pass uses the weights of the pass before"
    if wording.when_later(backward, step):
        return f"compute {name} after this step and not before it, or `detach()` it if it should train nothing"
    return (
        f"compute {name} again after this step, to train against the new weights; or `detach()` it where {loss} uses "
        f"it, if no gradient should pass through it; or step after that backward, giving each backward its own "
        f"`inputs=` so that the losses' gradients do not mix"
    )


def for_freed(tape: Tape, freed: Freed) -> str:
    op, earlier, backward = freed.op, freed.earlier, freed.backward
    name = _made_name(op, backward.site)
    if _is_hoisted(op, backward, earlier.site):
        return f"compute {name} again inside this loop if it should be trained, or `detach()` it if it is a constant"
    remedy = f"compute {name} again for this backward, or `detach()` it here if no gradient should pass through it"
    if any(write.kind == "step" and earlier.time < write.time < backward.time for write in tape.writes):
        return remedy
    return f"{remedy}; or add the two losses and call `backward` once, which gives the sum of their gradients"
