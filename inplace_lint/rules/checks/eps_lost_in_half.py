"""IPL455: an epsilon would round away if the code ran under autocast."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.rules.non_finite import epsilons
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

What IPL405 would find if the code ran under float16 autocast on a GPU: a bound such as `1 - 1e-6` on a probability,
or `1e-8` added to a divisor or to the argument of a log, in half precision.

Autocast runs `sum`, `norm`, `softmax`, `exp`, `log` and powers in float32, so an epsilon added to their results is
not reported. Nor is one after `float()`.

## Why it matters

A trainer often turns autocast on far from the loss, by a setting such as `fp16=True`. The loss that was finite in
float32 then turns NaN. The rule is opt-in, because the code may never run in half precision.

## Example

```python
p = torch.sigmoid(layer(x)).clamp(max=1 - 1e-6)
loss = -torch.log1p(-p).mean()
```

## Use instead

```python
p = torch.sigmoid(layer(x).float()).clamp(max=1 - 1e-6)
loss = -torch.log1p(-p).mean()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    as_written = Numerics.of(tape)
    if not as_written.has_sinks:
        return
    lost_anyway = {case.sink.op for case in epsilons.unguarded_cases(as_written)}
    for case in epsilons.unguarded_cases(Numerics(tape, assumes_autocast=True)):
        if case.point.is_constructed and case.sink.op not in lost_anyway and case.sink.term.library is None:
            yield case.hazard(
                f"under autocast, {case.outcome} {case.where}, because {epsilons.rounding(case)}",
                "its epsilon rounds away in half precision",
                "call `float()` on the value before the epsilon is applied",
                None,
                epsilons.labels(case),
            )


RULE = Rule(
    code="IPL455",
    name="eps-lost-in-half",
    level="warning",
    summary="An epsilon would round away if the code ran under autocast.",
    doc=DOC,
    check=check,
    default=False,
)
