"""IPL303: a custom Function writes to a tensor that is not its own."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.conflicts import judged
from inplace_lint.tape.events import FunctionCall, Tape, Write
from inplace_lint.tape.guards import ALWAYS, Guard

DOC = """\
## What it finds

A `torch.autograd.Function` whose `forward` writes to an input that needs a gradient without `ctx.mark_dirty`, or
whose `backward` writes to the gradient that it is given.

## Why it matters

Autograd does not see inside a Function. The caller's tensor changes while its history stays as it was, so any
other use of it is silently wrong. An incoming gradient may be shared with other branches of the graph, such as
the other operand of an addition. Note that `x.float()` and `x.contiguous()` often return `x` itself.

## Example

```python
class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(2)
```

## Use instead

```python
class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for call in tape.function_calls:
        for edge in call.arguments:
            storage = edge.tensor.storage
            needs_grad = ALWAYS if call.phase == "backward" else edge.needs_grad
            inside = (w for w in storage.writes if call.start < w.time < call.end and w.changes_values)
            for write in () if storage in call.dirty or storage.role == "parameter" else inside:
                guard, certain = judged(tape, tape.guards.all_of(write.guard, edge.guard, needs_grad))
                if certain:
                    yield _describe(call, write, guard)
                    break


def _describe(call: FunctionCall, write: Write, guard: Guard) -> Hazard:
    change = f"{wording.writer(write)} writes to {wording.written(write)}"
    if call.phase == "forward":
        message = f"{change}, an input of {call.name} that is not marked dirty"
        help = "work on a `clone()`, or call `ctx.mark_dirty` on the input and return it"
    else:
        message = f"{change}, the gradient that {call.name} is given, which other branches may share"
        help = f"{wording.out_of_place(write)}, or start from a `clone()` of the gradient"
    site, related = wording.write_site(write)
    return Hazard(site, message, "changed here", help, guard, related, write=write, function_call=call)


RULE = Rule(
    code="IPL303",
    name="undeclared-function-write",
    level="warning",
    summary="A custom Function writes to a tensor that is not its own.",
    doc=DOC,
    check=check,
)
