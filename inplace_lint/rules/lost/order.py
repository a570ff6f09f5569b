"""What the findings about clearing and clipping share."""

from __future__ import annotations

from inplace_lint.rules import editing, wording
from inplace_lint.rules.lost import telling
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import weights_of
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name
from inplace_lint.tape import graph
from inplace_lint.tape.events import OPTIMIZER_STEP, Backward, Op, Site, Tape
from inplace_lint.tape.training import Action, Weights


def misordered(action: Action, words: Words, related: list[Label], remedy: Remedy | None = None) -> Hazard:
    related += wording.call_sites(action.site, *(each.site for each in related))
    return telling.lost_gradient(action.site, words, action.guard, related, remedy)


def gradients_of(weights: Weights | None) -> str:
    return f"the gradients of {telling.weights_named(it for _, it in weights)}" if weights else "the gradients"


def clearing_before(tape: Tape, step: Action) -> Action | None:
    """The `zero_grad` after which no backward, other use or gap comes before a step of the same weights."""
    since = max((it.time for it in tape.backwards if it.time < step.time), default=0)
    own = weights_of(step)
    for action in reversed(tape.training.actions):
        if not (since < action.time < step.time and tape.guards.meet(action.guard, step.guard)):
            continue
        if action.kind == "use":
            break
        covers = action.optimizer is step.optimizer or (own and own <= weights_of(action))
        if action.kind == "zero" and covers and tape.guards.implies(step.guard, action.guard):
            return None if any(action.time < gap.time < step.time for gap in tape.gaps) else action
    return None


def ops_between(tape: Tape, first: Action, second: Action) -> list[Op]:
    return [op for op in tape.ops if first.time < op.time < second.time and op.name != OPTIMIZER_STEP]


def swapped(tape: Tape, first: Action, second: Action, title: str) -> Remedy | None:
    """Exchange two calls that are statements of one function, with nothing between them."""
    one = first.site
    other = second.site
    between = (it for it in tape.training.actions if first.time < it.time < second.time)
    if first.guard != second.guard or any(between) or ops_between(tape, first, second):
        return None
    are_neighbours = one.caller is other.caller and one.loop_pass is other.loop_pass
    if not (are_neighbours and one.is_statement() and other.is_statement()):
        return None
    pairs = ((one, other), (other, one))
    return Remedy(title, tuple(editing.replaced(old, old.node, "{x}", x=new.node) for old, new in pairs))


def optimizer_in(step: Site) -> ir.Node | None:
    """Of the statement `optimizer.step()` or `scaler.step(optimizer)`."""
    call = step.node
    if not isinstance(step.statement, ir.Evaluate) or not isinstance(call, ir.Call) or last_name(call) != "step":
        return None
    return call.args[0] if call.args else telling.receiver(step)


def trains(tape: Tape, backward: Backward, step: Action) -> bool:
    return not weights_of(step).isdisjoint(graph.leaves_reached(tape.guards, backward))
