"""IPL204: a backward runs through a graph that an earlier one freed."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.flow.tape import Tape
from inplace_lint.rules import advice, wording
from inplace_lint.rules.conflicts import freed_graphs
from inplace_lint.rules.rule import Hazard, Label, Rule

DOC = """\
## What it finds

Two calls of `backward` or `torch.autograd.grad` that run the same op, when that op saved something and the first
call did not retain it. Often a value is computed once, outside the loop that uses it.

## Why it matters

The second call raises "Trying to backward through the graph a second time". That message suggests
`retain_graph=True`, which is right only if no step comes between the two; otherwise it leads to IPL201.

## Example

```python
features = torch.tanh(layer(x))
for _ in range(2):
    critic(features).mean().backward()
```

## Use instead

```python
features = torch.tanh(layer(x)).detach()
for _ in range(2):
    critic(features).mean().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for freed in freed_graphs(tape):
        op, earlier, backward = freed.op, freed.earlier, freed.backward
        # With no real caller in sight, a cached graph may be one that the caller refreshes.
        if freed.carry is not None or earlier.assumed or (backward.assumed and tape.kind not in ("forward", "loss")):
            continue
        is_repeat = earlier.site.node is backward.site.node and wording.when_later(backward, earlier.site)
        outermost = wording.own_part(op.site, backward.site)[0]
        related = [Label("saved", "this part of the graph is built once", outermost)]
        if not is_repeat:
            related.append(Label("write", "and freed here", earlier.site))
        related += wording.call_sites(backward.site, op.site)
        related += wording.call_sites(earlier.site, backward.site, message="freed during this call")
        related.append(Label("via", f"{wording.op_name(op)} saves tensors here", op.site))
        freer = "its own first run" if is_repeat else "an earlier backward"
        yield Hazard(
            backward.site,
            f"the backward of {wording.root_name(backward)} needs a graph that {freer} freed",
            f"{'freed here, and needed again' if is_repeat else 'but needed here'}{wording.when_later(backward, earlier.site)}",
            advice.for_freed(tape, freed),
            freed.guard,
            related,
            backward=backward,
            earlier_backward=earlier,
            op=op,
        )


RULE = Rule(
    code="IPL204",
    name="freed-graph",
    level="error",
    summary="A backward runs through a graph that an earlier one freed.",
    doc=DOC,
    check=check,
)
