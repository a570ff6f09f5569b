"""IPL406: a mask of -inf covers whole rows of a softmax."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.rules.non_finite.masks import fillings
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A mask that fills scores with `-inf` and whose last axis has size 1, before a `softmax` over the last axis. That comes
from `unsqueeze(-1)`, `[..., None]`, a `view`, or a transposed key mask.

## Why it matters

Such a mask hides queries, where it was meant to hide keys. The row of each padded position is all `-inf`, so the first
batch with padding gives NaN.

## Example

```python
padding = x[:, 0] > 0
weights = (layer(x) @ x.T).masked_fill(padding.unsqueeze(-1), float("-inf")).softmax(dim=-1)
```

## Use instead

```python
padding = x[:, 0] > 0
weights = (layer(x) @ x.T).masked_fill(padding.unsqueeze(-2), float("-inf")).softmax(dim=-1)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("softmax") if numerics.fills_with_infinity else ():
        for filling in fillings(sink):
            if (spreader := filling.spreader()) and (case := filling.case(numerics)):
                hazard = case.hazard(
                    "`softmax` can be NaN where any position is masked, because the mask covers whole rows",
                    "this leaves the mask one element for each row",
                    "put the mask on the axis of the softmax, as in `mask.unsqueeze(-2)`; "
                    "to ignore a query, drop its row from the result",
                    None,
                    [
                        Label("defined", "-inf is filled in here", filling.op.site),
                        Label("read", "a row that is all -inf gives NaN here", sink.op.site),
                    ],
                )
                yield replace(hazard, site=spreader.site)
                break


RULE = Rule(
    code="IPL406",
    name="mask-on-query-axis",
    level="warning",
    summary="A mask of `-inf` covers whole rows of a softmax.",
    doc=DOC,
    check=check,
)
