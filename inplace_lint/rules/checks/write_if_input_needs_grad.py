"""IPL106: a write in a `forward` or a loss fails if an argument needs a gradient."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.conditional import conditional_hazards
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

The hazards of IPL101 to IPL105 and IPL107 in a `forward` or a loss that has no caller in sight, when the only open
question is whether an argument needs a gradient. Once a real caller is seen, it decides: the finding becomes an error
or goes away.

## Why it matters

The code works on plain data, and raises as soon as someone puts a trainable layer in front of it.

## Example

```python
class Unit(nn.Module):
    def forward(self, x):
        x /= x.norm(dim=-1, keepdim=True)
        return x
```

## Use instead

```python
class Unit(nn.Module):
    def forward(self, x):
        return x / x.norm(dim=-1, keepdim=True)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return conditional_hazards(tape, "if_input")


RULE = Rule(
    code="IPL106",
    name="write-if-input-needs-grad",
    level="warning",
    summary="A write in a `forward` or a loss fails if an argument needs a gradient.",
    doc=DOC,
    check=check,
)
