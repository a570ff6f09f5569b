"""IPL104: a write changes a view that autograd does not allow to be changed."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import messages, wording
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.rules.writes import Fault, faults_of
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A write to one of these, or to a view of it:

- an output of `chunk`, `split` or `unbind`, or a row from iterating over a tensor, when gradients are involved;
- an output of `expand`, whose elements share memory;
- a view that a custom Function returned, or an input that it returned unchanged;
- an input or output of a module with a full backward hook;
- a view made under `no_grad` of a tensor that requires grad, once gradients are on again.

It also finds a write to the base of such a view, when the view is used afterwards.

## Why it matters

Autograd cannot rewrite the history of these views, so torch raises "... is a view and is being modified inplace".
For `expand` it raises "more than one element of the written-to tensor refers to a single memory location", either
at once or in the backward.

## Example

```python
query, key = layer(x).chunk(2, dim=-1)
query *= 0.5
```

## Use instead

```python
query, key = layer(x).chunk(2, dim=-1)
query = query * 0.5
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    return map(describe, faults_of(tape, "view"))


def describe(fault: Fault) -> Hazard:
    write = fault.write
    read = fault.read
    assert write is not None
    view = read.tensor if read else write.tensor
    maker = view.protected_by
    assert maker is not None
    origin = messages.VIEWS[view.protection].format(op=wording.op_name(maker))
    site, others = wording.write_site(write)
    related = [Label("defined", "the view is made here", maker.site), *others]
    related += wording.call_sites(write.op.site, maker.site)
    if read is not None:
        origin = f"the base of {origin}"
        related.insert(1, Label("read", "and used here", read.site))
    if fault.backward is not None:
        related.insert(1, Label("backward", "so this backward fails", fault.backward.site))
    message = f"{wording.writer(write)} writes to {wording.written(write)}, {origin}"
    help = wording.out_of_place(write)
    return Hazard(site, message, "but changed here", help, fault.guard, related, None, write, fault.backward, read=read)


RULE = Rule(
    code="IPL104",
    name="protected-view-write",
    level="error",
    summary="A write changes a view that autograd does not allow to be changed.",
    doc=DOC,
    check=check,
)
