"""IPL151: a write stops a function from being differentiable."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.conditional import conditional_hazards
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

The hazards of IPL101 to IPL105 and IPL107 in any other function that has no caller in sight, supposing that its
arguments need gradients and its result is backpropagated.

## Why it matters

Most such functions only ever see plain data, so this rule is off by default. Select it for a library that
promises to be differentiable.

## Example

```python
def unit(x):
    x /= x.norm(dim=-1, keepdim=True)
    return x
```

## Use instead

```python
def unit(x):
    return x / x.norm(dim=-1, keepdim=True)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return conditional_hazards(tape, "if_used")


RULE = Rule(
    code="IPL151",
    name="function-not-differentiable",
    level="warning",
    summary="A write stops a function from being differentiable.",
    doc=DOC,
    check=check,
    default=False,
)
