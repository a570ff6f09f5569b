"""IPL102: an `inplace=True` activation or dropout overwrites a saved tensor."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import faults_of, overwritten
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A layer or function with `inplace=True` whose input is a tensor that an earlier op saved, such as in-place dropout
straight after a ReLU.

## Why it matters

The backward raises "one of the variables needed for gradient computation has been modified by an inplace
operation". Most in-place activations are harmless and save memory, so only the guilty one is reported. Inside a
`Sequential` the finding points at the layer's constructor.

## Example

```python
net = nn.Sequential(layer, nn.ReLU(), nn.Dropout(0.1, inplace=True))
net(x).sum().backward()
```

## Use instead

```python
net = nn.Sequential(layer, nn.ReLU(), nn.Dropout(0.1))
net(x).sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(overwritten, faults_of(tape, "activation"))


RULE = Rule(
    code="IPL102",
    name="inplace-activation",
    level="error",
    summary="An `inplace=True` activation or dropout overwrites a saved tensor.",
    doc=DOC,
    check=check,
)
