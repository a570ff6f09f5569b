"""What to do about a step, an update or a backward in the wrong place. Moving one is never done automatically.

Each way out means something different for the gradients, so the help names this program's values and says what.
"""

from __future__ import annotations

from itertools import pairwise

from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import Freed, Stale, passes
from inplace_lint.tape.events import LOAD_STATE, Backward, History, Op, Save, Site, Tape, Write


def for_step(tape: Tape, stale: Stale) -> str:
    op, step, backward = stale.save.op, stale.write.op.site, stale.backward
    value, loss = _result(tape, op, step, backward), _loss(backward, step)
    if _is_hoisted(op, backward, step):
        return f"compute {value} again inside this loop, so that each pass uses the weights of the pass before"
    if wording.when_later(backward, step):
        return f"compute {value} after this step and not before it, or `detach()` it if it should train nothing"
    again = f"compute {value} again after this step, to take the gradient of {loss} at the new weights"
    later = f"step after the backward of {loss}, to take both gradients at the old weights"
    if backward.targets is None and stale.write.tensor.history in graph.leaves_reached(tape.guards, backward):
        later += ", and give each backward its own `inputs=`, or they are added up"
    trained = _trained_by(tape, backward)
    if trained and trained.isdisjoint(_leaves_behind(op)):
        output = _network_output(tape, op, step, backward)
        return (
            f"`detach()` {output} where {loss} uses it, or pass that backward the weights that it should train as "
            f"`inputs=`: either way they get the same gradients; if {loss} should train these weights too, {again}"
        )
    return f"{again}; or {later}"


def for_freed(tape: Tape, freed: Freed) -> str:
    op, earlier, backward = freed.op, freed.earlier, freed.backward
    value = _result(tape, op, earlier.site if earlier.api == "grad" else backward.site, backward)
    if _is_hoisted(op, backward, earlier.site):
        return f"compute {value} again inside this loop if it should be trained, or `detach()` it if it is a constant"
    if earlier.api == "grad":
        return (
            f"`autograd.grad` frees a graph as `backward` does: compute {value} again after it if it should be "
            "trained, or `detach()` it if no gradient should pass through it"
        )
    is_stepped = any(write.kind == "step" and earlier.time < write.time < backward.time for write in tape.writes)
    if {root.source for root in earlier.roots} == {root.source for root in backward.roots} and not backward.assumed:
        if is_stepped:
            return f"compute {value} again for this backward, to take its gradient at the new weights"
        return f"call `backward` on {_loss(backward, earlier.site)} only once: twice would double its gradient"
    remedy = f"compute {value} again for this backward, or `detach()` it here if no gradient should pass through it"
    if is_stepped or backward.assumed:
        return remedy
    return f"{remedy}; or add the two losses and call `backward` once, which gives the sum of their gradients"


def for_update(write: Write, save: Save, backward: Backward) -> str:
    """For a write to weights or buffers that is not an optimizer's step."""
    saver, loss = wording.op_name(save.op), _loss(backward, write.op.site)
    action = "load them" if write.op.name == LOAD_STATE else "make this update"
    if write.op.args.get("max_norm") is not None:
        return f"do the lookup first, so that {saver} uses the renormalised weight; or give {saver} a `clone()` of it"
    moved = (
        f"{action} after the backward of {loss}, to take the gradient at the old values, or before {saver} runs, "
        "to use the new ones throughout"
    )
    takes_operand = save.op.form is not None and save.op.layer_site is None
    return (
        f"give {saver} a `clone()`, which keeps the old values for its backward; or {moved}" if takes_operand else moved
    )


def for_carried(name: str) -> str:
    return (
        f"`detach()` what is kept in {name}, to keep its value while gradients stop at the start of each step; "
        "or reset it before each step, to start afresh"
    )


def _result(tape: Tape, op: Op, here: Site, backward: Backward) -> str:
    """What to compute again so that an op runs again, as near to `here` as it has a name."""
    outermost = wording.own_part(op.site, here)[0]
    return _variable(tape, outermost, backward) or _network_output(tape, op, here, backward)


def _network_output(tape: Tape, op: Op, here: Site, backward: Backward) -> str:
    """What the network in which an op ran gave, before it became part of a loss."""
    parts = wording.own_part(op.site, here)
    entering = (
        call
        for call, inner in pairwise(parts)
        if inner.function and inner.function.name == "forward" and not isinstance(call.statement, ir.Evaluate)
    )
    made = next(entering, parts[-1])
    is_whole = getattr(made.statement, "value", None) is made.node
    return (_variable(tape, made, backward) if is_whole else None) or wording.code(made.node)


def _variable(tape: Tape, made: Site, backward: Backward) -> str | None:
    """The target of a statement. Of several, the last that the backward uses."""
    statement = made.statement
    if isinstance(statement, (ir.AugAssign, ir.Declare)):
        return wording.code(statement.target)
    if not isinstance(statement, ir.Assign):
        return None
    if not isinstance(target := statement.targets[0], ir.Collection):
        return wording.code(target)
    used = {binding.target for op in graph.reached(tape.guards, backward) for binding in op.bindings or ()}
    return next((wording.code(item) for item in reversed(target.items) if item in used), None)


def _loss(backward: Backward, here: Site) -> str:
    """A helper calls every loss `loss`, so prefer the name that its caller has for it."""
    parts = wording.own_part(backward.site, here)
    name = wording.root_name(backward)
    for call, inner in reversed(list(pairwise(parts))):
        params = [param.name for param in inner.function.params if param.name != "self"] if inner.function else []
        given = dict(zip(params, call.node.args, strict=False)) if isinstance(call.node, ir.Call) else {}
        if name.strip("`") not in given:
            break
        name = wording.code(given[name.strip("`")])
    return name


def _is_hoisted(op: Op, backward: Backward, event: Site) -> bool:
    """Whether an op ran once, before a loop that repeats the backward."""
    repeated = [run for run, now in passes(backward.site).items() if run in passes(event) and now.loop is not None]
    return bool(wording.when_later(backward, event)) and any(run not in passes(op.site) for run in repeated)


def _trained_by(tape: Tape, backward: Backward) -> set[History]:
    """The weights that are stepped between a backward and the next."""
    end = min((other.time for other in tape.backwards if other.time > backward.time), default=None)
    steps = (write for write in tape.writes if write.kind == "step" and write.time > backward.time)
    return {write.tensor.history for write in steps if end is None or write.time < end}


def _leaves_behind(op: Op) -> set[History]:
    """The leaves that get a gradient through an op."""
    leaves, seen, pending = set(), {op}, [op]
    while pending:
        for edge in pending.pop().inputs:
            if edge.flows and edge.tensor.history.leaf:
                leaves.add(edge.tensor.history)
            if edge.flows and edge.source is not None and edge.source not in seen:
                seen.add(edge.source)
                pending.append(edge.source)
    return leaves
