"""IPL107: an op with `out=` takes a tensor that requires grad."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import messages, wording
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import Fault, faults_of
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A call with `out=`, outside `no_grad`, in which an argument or the `out` tensor requires grad. Ops with no gradient,
such as `eq` and `argmax`, and a few others, such as `softmax`, accept that and are not reported.

## Why it matters

Torch raises at once: "functions with out=... arguments don't support automatic differentiation". Code that was written
to save memory in inference fails this way as soon as someone trains it.

## Example

```python
scores = layer(x)
torch.exp(scores, out=scores)
```

## Use instead

```python
scores = torch.exp(layer(x))
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(describe, faults_of(tape, "out"))


def describe(fault: Fault) -> Hazard:
    write = fault.write
    assert write is not None
    site, related = wording.write_site(write)
    words = messages.out_with_grad(f"`{wording.op_name(write.op)}`")
    # No edit: other code may read the buffer, and a clone of it would be refused as well.
    return Hazard(site, *words, fault.guard, related, write=write, remedy=Remedy())


RULE = Rule(
    code="IPL107",
    name="out-with-grad",
    level="error",
    summary="An op with `out=` takes a tensor that requires grad.",
    doc=DOC,
    check=check,
)
