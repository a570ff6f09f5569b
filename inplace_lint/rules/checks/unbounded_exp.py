"""IPL452: `exp` is taken of a network's output that nothing bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint import conventions
from inplace_lint.numerics import protection
from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CONSTANTS, EITHER, FREE, NETWORK, Term, unmoved
from inplace_lint.rules.non_finite import cures, phrasing
from inplace_lint.rules.non_finite.cases import case_at
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

`exp` of the output of a layer with weights, or of a matrix of similarities, perhaps split, scaled or shifted, with no
clamp or bounded activation in between. A value named like `log_var` or `log_std` that needs a gradient counts as such
an output. Cosines count only if the temperature is low enough to overflow.

It also finds a `logsumexp` that is written by hand, with no maximum subtracted, and `exp` of a saved input in a
custom Function's `backward`.

## Why it matters

`exp` overflows float32 at 89 and float16 at 12. One extreme batch is enough to take a log-variance there. The rule is
opt-in, because most models never get so far.

Where the results are normalised by their sum, as in a contrastive loss, a clamp would change what is learned.
`cross_entropy`, `softmax` and `logsumexp` compute the same thing and do not overflow, so no clamp is offered there.

## Example

```python
std = torch.exp(0.5 * layer(x))
```

## Use instead

```python
std = torch.exp((0.5 * layer(x)).clamp(-30, 20))
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("exp"):
        limit = sink.poles[0]
        if numerics.ranges.of(sink.argument)[1] < limit:
            continue
        behind = _output_behind(sink, is_in_backward=_is_in_a_backward(tape, sink))
        is_logsumexp = behind is None and "log" in _uses_of_sum(tape, sink) and numerics.reach(sink, limit) is not None
        found = (unmoved(sink.argument), 1, {}) if is_logsumexp else behind
        if found is None:
            continue
        output, scale, choices = found
        value = math.copysign(math.ceil(limit / abs(scale)), scale)
        cause = Cause("network" if output.kind == NETWORK else FREE, output, output, value)
        guard = tape.guards.all_of(
            sink.op.guard, *(term.guards[term.operands.index(choices[term])] for term in choices)
        )
        # A shift on the way may move the limit.
        points = (Point(guard, (replace(cause, value=value * more),), choices) for more in (1, 2))
        if case := next(filter(None, (case_at(numerics, sink, point) for point in points)), None):
            reason = "nothing bounds that output of a network"
            if is_logsumexp:
                reason = "the sum of exponentials can also underflow before its log"
            elif _is_similarity(output):
                reason = "these similarities can be scaled that far"
            message = f"{case.outcome} where {phrasing.argument_name(sink)} is {limit:g} or more, and {reason}"
            yield case.hazard(message, "can overflow", *_cure(tape, sink, output))


def _is_in_a_backward(tape: Tape, sink: Sink) -> bool:
    """A custom Function's `backward` takes what its `forward` was given, which is a layer's output."""
    return any(call.phase == "backward" and call.start < sink.op.time < call.end for call in tape.function_calls)


def _uses_of_sum(tape: Tape, sink: Sink) -> set[str | None]:
    sums = (later for later, _, _ in protection.uses(tape, sink.op) if kind_of(later) == "sum")
    return {kind_of(later) for op in sums for later, _, _ in protection.uses(tape, op)}


def _cure(tape: Tape, sink: Sink, output: Term) -> tuple[str, Remedy | None]:
    if _uses_of_sum(tape, sink) & {"div", "log"} or _is_similarity(output):
        return "use `cross_entropy`, `softmax` or `logsumexp` of the argument; a clamp would stop its gradient", None
    limits = "-5, 5" if sink.term.precision == "float16" else "-30, 20"  # the result may be squared, and divide
    advice = f"clamp the argument: `clamp({limits})`; or use `softplus` in place of `exp` to make a value positive"
    return advice, cures.clamped(sink, limits)


def _output_behind(sink: Sink, *, is_in_backward: bool) -> tuple[Term, float, dict[Term, Term]] | None:
    """The network output of which the argument is some multiple plus a constant, and the branches that make it so."""
    names = {name for node in phrasing.operand_nodes(sink.op)[:1] for name in protection.values_in(node)}
    found: list[tuple[Term, float, dict[Term, Term]]] = [(unmoved(sink.argument), 1, {})]
    seen: set[Term] = set()
    for term, scale, choices in found:
        if term in seen:
            continue
        seen.add(term)
        parts = _linear_parts(term)
        is_output = term.kind == NETWORK or (is_in_backward and term.kind == FREE and term.op is None)
        if is_output or _is_similarity(term) or (not parts and _is_named_output(term, names)):
            return term, scale, choices
        for operand, factor in parts:
            if scale * factor and math.isfinite(factor):
                taken = {**choices, term: operand} if term.kind == EITHER else choices
                found.append((unmoved(operand), scale * factor, taken))
    return None


def _is_similarity(term: Term) -> bool:
    if term.kind == "sum":  # the positive pairs' `(a * b).sum(-1)`
        product = term.operands[0]
        return product.kind == "mul" and all(
            each.tracked and unmoved(each).kind == NETWORK for each in product.operands
        )
    is_product = term.kind == FREE and term.op is not None and kind_of(term.op) == "product"
    return term.tracked and (is_product or term.kind == "cosine")


def _is_named_output(term: Term, names: set[str]) -> bool:
    """`names` are those in the argument as written. A weight of that name moves too slowly to overflow."""
    storage = term.tensor.storage if term.tensor is not None else None
    if not term.tracked or term.kind not in (FREE, "add") or (storage is not None and storage.role == "parameter"):
        return False
    return any(map(conventions.PREDICTED_LOG.search, (*names, storage.name if storage else "")))


def _linear_parts(term: Term) -> list[tuple[Term, float]]:
    if term.kind in (EITHER, "neg"):
        return [(operand, -1 if term.kind == "neg" else 1) for operand in term.operands]
    if term.kind not in ("add", "sub", "mul", "div"):
        return []
    x, y = term.operands
    if term.kind in ("add", "sub"):
        is_offset = x.kind in CONSTANTS or y.kind in CONSTANTS  # another tensor may cancel it, as in `x - logsumexp(x)`
        return [(x, 1), (y, 1 if term.kind == "add" else -1)] if is_offset else []
    if y.kind in CONSTANTS and y.low:
        return [(x, y.low if term.kind == "mul" else 1 / y.low)]
    return [(y, x.low)] if term.kind == "mul" and x.kind in CONSTANTS else []


RULE = Rule(
    code="IPL452",
    name="unbounded-exp",
    level="warning",
    summary="`exp` is taken of a network's output that nothing bounds.",
    doc=DOC,
    check=check,
    default=False,
)
