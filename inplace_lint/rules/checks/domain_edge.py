"""IPL403: the argument of `acos`, `asin` or `atanh` reaches -1 or 1."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.rules.non_finite import cures
from inplace_lint.rules.non_finite.cases import case_at
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

`acos`, `asin` or `atanh` of a value that is clamped to exactly -1 or 1, or of a cosine or a `tanh` that is not clamped
at all. `acos` and `asin` are reported only where a gradient flows.

## Why it matters

The clamp keeps `acos` and `asin` finite, but their slope at the bound is infinite, and two aligned vectors get there.
`atanh` is itself infinite at the bound.

## Example

```python
angle = torch.acos(layer(x).clamp(-1, 1))
angle.sum().backward()
```

## Use instead

```python
angle = torch.acos(layer(x).clamp(-1 + 1e-6, 1 - 1e-6))
angle.sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("arc"):
        point = numerics.at_pole(sink)
        if point is not None and point.is_constructed and (case := case_at(numerics, sink, point)):
            yield case.hazard(
                f"{case.outcome}: its argument is at the edge of the domain {case.where}",
                "singular at -1 and 1",
                cures.in_domain(sink),
                cures.tighter_clamp(sink, point) or cures.kept_in_domain(sink),
                is_remote=case.training == "unlikely",
            )


RULE = Rule(
    code="IPL403",
    name="domain-edge",
    level="warning",
    summary="The argument of `acos`, `asin` or `atanh` reaches -1 or 1.",
    doc=DOC,
    check=check,
)
