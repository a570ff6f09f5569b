"""What shows that a gradient goes through an op."""

from __future__ import annotations

from typing import Literal, TypeAlias

from inplace_lint.numerics.lifting import kind_of
from inplace_lint.rules import wording
from inplace_lint.rules.queries import upstream
from inplace_lint.tape.events import Backward, Op, Tape
from inplace_lint.tape.guards import NEVER, Guard

# A backward, a model or a loss shows it. In any other function with no caller it is only possible.
Training: TypeAlias = Literal["shown", "possible", "unlikely"]

_TENSORFLOW_TRAINING = frozenset(("minimize", "compute_gradients", "gradients", "gradient"))


def reached(tape: Tape, op: Op, last: Op) -> Guard:
    """When any backward after `last` runs an op."""
    found = NEVER
    for backward in tape.backwards:
        if backward.time > last.time:
            found = tape.guards.either(found, _reaching(tape, backward, op))
    return found


def of_value(tape: Tape, op: Op) -> Training:
    """A program with no backward at all may be a fragment of one that has."""
    return "shown" if (reached(tape, op, op) if tape.backwards else op.tracked) else "unlikely"


def of_assumed_gradient(tape: Tape, op: Op, guard: Guard) -> Training:
    """For a gradient that flows under `guard`, which supposes that some argument needs one."""
    names = _arguments_without_gradient(tape, op)
    data = {doubt for doubt, name in tape.doubts.items() if name in names} | _never_stepped(tape)
    if not tape.guards.assuming(guard, lambda variable: False if variable in data else None):
        return "unlikely"
    return "possible" if tape.kind == "function" else "shown"


def is_trained_by_tensorflow(op: Op) -> bool:
    functions = (site.function for site in wording.chain(op.site))
    return any(function and not _TENSORFLOW_TRAINING.isdisjoint(function.calls) for function in functions)


def _never_stepped(tape: Tape) -> set[Guard]:
    """A program that shows what it trains may pass its targets through unknown code, such as a normaliser."""
    steps = [it for it in tape.training.actions if it.kind == "step"]
    if tape.kind != "script" or not steps or any(it.weights is None for it in steps):
        return set()
    return set(tape.doubts) - {weight.history.doubt for it in steps for _, weight in it.weights or ()}


def _arguments_without_gradient(tape: Tape, op: Op) -> list[str]:
    """The input of a network before its first layer, or the targets of a loss, which follow the prediction."""
    functions = (site.function for site in wording.chain(op.site) if site.function)
    given = ([it.name for it in function.params if it.name in tape.doubts.values()] for function in functions)
    names = next(filter(None, given), [])  # a decorator's wrapper takes only `*args`
    layer = next(
        (each for each in reversed(tape.ops) if each.layer_site and kind_of(each) in ("layer", "product")), None
    )
    if layer is None:
        return names[1:] if tape.kind in ("loss", "forward") else []
    return names if tape.kind in ("forward", "function") and layer.time > op.time else []


def _reaching(tape: Tape, backward: Backward, op: Op) -> Guard:
    """When a backward runs an op. Exact guards are dear in a deep model, so they are used only if already known."""
    if backward.reached is not None:
        return backward.reached.get(op, NEVER)
    later = upstream(backward.roots, lambda edge: edge.flows and edge.source and edge.source.time >= op.time)
    return tape.guards.both(backward.guard, op.tracked) if any(edge.source is op for edge in later) else NEVER
