"""IPL103: a write changes a leaf that requires grad while gradients are on."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import advice, messages, wording
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.rules.writes import Fault, faults_of
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A write to a parameter, to a tensor made with `requires_grad=True`, or to a view of either, outside `no_grad`.

## Why it matters

Torch raises at once: "a leaf Variable that requires grad is being used in an in-place operation". Old releases let
writes to a view through, so this often appears in initialisation code after an upgrade.

## Example

```python
layer.bias.view(2, -1)[:, 0] += 0.5
```

## Use instead

```python
with torch.no_grad():
    layer.bias.view(2, -1)[:, 0] += 0.5
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(describe, faults_of(tape, "leaf"))


def describe(fault: Fault) -> Hazard:
    write = fault.write
    assert write is not None
    tensor = write.tensor
    site, related = wording.write_site(write)
    is_parameter = tensor.storage.role == "parameter"
    change = f"{wording.writer(write)} writes to {wording.written(write)}"
    defined = tensor.history.defined
    if defined is not None:
        related += [Label("defined", "it requires grad from here", defined)]
        related += wording.call_sites(write.op.site, defined)
    computing = wording.out_of_place(write)
    if is_parameter and not isinstance(wording.written_node(write), ir.Name):
        computing = advice.NEW_VARIABLE
    words = messages.leaf_write(change, computing, is_view=tensor.is_view, is_parameter=is_parameter)
    return Hazard(site, *words, fault.guard, related, write=write)


RULE = Rule(
    code="IPL103",
    name="leaf-write",
    level="error",
    summary="A write changes a leaf that requires grad while gradients are on.",
    doc=DOC,
    check=check,
)
