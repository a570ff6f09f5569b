"""IPL105: an op saves a tensor that was made under `inference_mode`."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import messages, wording
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.rules.writes import Fault, faults_of
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A tensor made under `torch.inference_mode()` that a later op saves for its backward, or that is written to outside
that mode. The usual cause is a cache that a validation pass fills first.

## Why it matters

Inference tensors have no version counter, so torch raises "Inference tensors cannot be saved for backward".

## Example

```python
with torch.inference_mode():
    table = torch.rand(4)
(layer(x) * table).sum().backward()
```

## Use instead

```python
with torch.no_grad():
    table = torch.rand(4)
(layer(x) * table).sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(describe, faults_of(tape, "inference"))


def describe(fault: Fault) -> Hazard:
    event = fault.save or fault.write
    assert event is not None
    tensor = event.tensor
    while tensor.base is not None:
        tensor = tensor.base
    related = [Label("defined", "it is made here", tensor.made_by.site)] if tensor.made_by else []
    if tensor.storage.inference_site is not None:
        related.append(Label("via", "under this `inference_mode`", tensor.storage.inference_site))
    action = f"{wording.writer(fault.write)} writes to" if fault.write else f"{wording.op_name(event.op)} saves"
    return Hazard(
        event.op.site,
        *messages.inference_tensor(action, is_write=bool(fault.write)),
        fault.guard,
        related,
        save=fault.save,
        write=fault.write,
    )


RULE = Rule(
    code="IPL105",
    name="inference-tensor-saved",
    level="error",
    summary="An op saves a tensor that was made under `inference_mode`.",
    doc=DOC,
    check=check,
)
