"""IPL501: a call passes a scalar factor by position, which torch has deprecated."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.syntax import ir
from inplace_lint.tape.events import LEGACY_OVERLOAD, Tape

DOC = """\
## What it finds

`add_(scalar, tensor)`, `addcmul_(scalar, a, b)` and the same form of `sub`, `addcdiv`, `addmm`, `addmv`, `addr`,
`addbmm` and `baddbmm`.

## Why it matters

Torch warns "This overload of add_ is deprecated". The warning often stands right above an unrelated traceback and
takes the blame for it. The call itself does not break autograd.

## Example

```python
x.add_(0.1, torch.ones(4))
```

## Use instead

```python
x.add_(torch.ones(4), alpha=0.1)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for op in tape.ops:
        if LEGACY_OVERLOAD in op.args and isinstance(op.site.node, ir.Call):
            name = op.name.rpartition(".")[2]
            keywords = "`value=`" if name.startswith("addc") else "`alpha=`"
            keywords = (
                keywords if name.startswith(("addc", "sub")) or name.strip("_") == "add" else "`beta=` and `alpha=`"
            )
            message = f"this overload of `{name}`, with a scalar before the tensors, is deprecated"
            yield Hazard(op.site, message, "", f"pass the tensors first, then {keywords}", op.guard, op=op)


RULE = Rule(
    code="IPL501",
    name="deprecated-overload",
    level="warning",
    summary="A call passes a scalar factor by position, which torch has deprecated.",
    doc=DOC,
    check=check,
)
