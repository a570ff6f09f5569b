"""IPL452: `exp` is taken of a network's output that nothing bounds."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import CONSTANTS, EITHER, FREE, NETWORK, Term, unmoved
from inplace_lint.rules.non_finite import phrasing
from inplace_lint.rules.non_finite import proposals as remedies
from inplace_lint.rules.non_finite.cases import case_at
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

`exp` of the output of a layer with weights, perhaps split, scaled or shifted, with no clamp or bounded activation in
between. An argument named like `log_var` or `log_std` counts as such an output when no caller is in sight.

## Why it matters

`exp` overflows float32 at 89 and float16 at 12. One extreme batch is enough to take a log-variance there. The rule is
opt-in, because most models never get so far.

## Example

```python
std = torch.exp(0.5 * layer(x))
```

## Use instead

```python
std = torch.exp(0.5 * layer(x).clamp(-30, 20))
```
"""


MAX_TERMS = 32
_PREDICTED_LOG = re.compile(r"(^|_)log_?(var|variance|std|sigma|scale)s?(_|\d*$)")


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("exp"):
        limit = sink.poles[0]
        found = _output_behind(sink.argument)
        if found is None or numerics.ranges.of(sink.argument)[1] < limit:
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
            message = (
                f"{case.outcome} where {phrasing.argument_name(sink)} is {limit:g} or more, "
                "and nothing bounds that output of a network"
            )
            advice = "clamp the output first, as in `clamp(-30, 20)`, or use `softplus` to make it positive"
            yield case.hazard(message, "can overflow", advice, remedies.kept_in_domain(sink))


def _output_behind(argument: Term) -> tuple[Term, float, dict[Term, Term]] | None:
    """The network output of which a term is some multiple plus a constant, and the branches that make it so."""
    found: list[tuple[Term, float, dict[Term, Term]]] = [(unmoved(argument), 1, {})]
    for term, scale, choices in islice(found, MAX_TERMS):
        if term.kind == NETWORK or _is_named_output(term):
            return term, scale, choices
        for operand, factor in _linear_parts(term):
            if scale * factor and math.isfinite(factor):
                taken = {**choices, term: operand} if term.kind == EITHER else choices
                found.append((unmoved(operand), scale * factor, taken))
    return None


def _is_named_output(term: Term) -> bool:
    tensor = term.tensor
    if tensor is None or not tensor.history.doubt or tensor.storage.role != "foreign":
        return False
    return bool(_PREDICTED_LOG.search(tensor.storage.name))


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
