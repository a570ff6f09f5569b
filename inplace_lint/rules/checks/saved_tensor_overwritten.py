"""IPL101: a write changes a tensor that an op saved for its backward."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import faults_of, overwritten
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

`+=`, `x[i] = ...`, a method such as `add_`, or `out=` on a saved tensor or any view of it, when a backward then
runs the op that saved it.

## Why it matters

The backward raises "one of the variables needed for gradient computation has been modified by an inplace
operation". Whether a write is safe depends on what came before it: ReLU, sigmoid and softmax save their result,
while convolutions and norm layers save their input. All views of a tensor share one version, so a write to one row
breaks an op that saved another, and so does `unsqueeze_`.

## Example

```python
out = torch.relu(layer(x))
out += x
out.sum().backward()
```

## Use instead

```python
out = torch.relu(layer(x))
out = out + x
out.sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(overwritten, faults_of(tape, "value"))


RULE = Rule(
    code="IPL101",
    name="saved-tensor-overwritten",
    level="error",
    summary="A write changes a tensor that an op saved for its backward.",
    doc=DOC,
    check=check,
)
