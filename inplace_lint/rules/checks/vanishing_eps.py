"""IPL405: an epsilon rounds away, so it guards nothing."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import Term
from inplace_lint.ops.precision import rounded
from inplace_lint.rules.non_finite import proposals as remedies
from inplace_lint.rules.non_finite.cases import case_at
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A log, root, division, `acos`, `asin` or `atanh` that is safe only thanks to a constant which rounding undoes:

- `1 - 1e-8` and `1 + 1e-12` are exactly 1 in float32, and `1e-8` is exactly 0 where the code casts to float16;
- TensorFlow can fold `1 - p + eps` into `(1 + eps) - p`. Eager torch keeps the order as written, which is safe.

## Why it matters

The code looks guarded, so it is the last place where anyone looks for the NaN.

## Example

```python
p = torch.sigmoid(layer(x)).clamp(1e-8, 1 - 1e-8)
loss = -torch.log(1 - p).mean()
```

## Use instead

```python
p = torch.sigmoid(layer(x)).clamp(1e-6, 1 - 1e-6)
loss = -torch.log(1 - p).mean()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("log", "root", "arc", "division"):
        point = numerics.at_pole(sink)
        if point is None or not point.lost or not (case := case_at(numerics, sink, point)):
            continue
        constant, user = point.lost[0]
        dtype, margin = user.precision, remedies.margin(sink)
        loss = f"{_spelled(constant.low)} rounds {_result(constant, user)} in {dtype}"
        advice = f"use an epsilon of {margin} or more" + (", or compute this in float32" if "16" in dtype else "")
        if constant in numerics.lifter.build.folded:
            loss = f"TensorFlow can add the constants first, and {loss}"
            advice = "guard with `tf.maximum(1 - p, eps)`, which cannot be regrouped"
        if sink.family == "log" and "sigmoid" in point.kinds:
            advice += "; better, use `logsigmoid` of the logits"
        is_elsewhere = user.op is not None and user.op.site.statement is not sink.op.site.statement
        related = [Label("defined", "the epsilon is lost here", user.op.site)] if user.op and is_elsewhere else []
        message = f"{case.outcome} {case.where}, because {loss}"
        yield case.hazard(message, "its epsilon rounds away", advice, remedies.kept_in_domain(sink), related)


def _spelled(value: float) -> str:
    whole = round(value)
    rest = f"{abs(value - whole):.2g}".replace("e-0", "e-")
    return f"`{whole} {'+' if value > whole else '-'} {rest}`" if whole else f"`{'-' * (value < 0)}{rest}`"


def _result(constant: Term, user: Term) -> str:
    value = rounded(constant.low, user.precision)
    return f"to {value:g}" if value % 1 == 0 else "away in the sum"


RULE = Rule(
    code="IPL405",
    name="vanishing-eps",
    level="warning",
    summary="An epsilon rounds away, so it guards nothing.",
    doc=DOC,
    check=check,
)
