"""IPL502: `retain_graph=True` keeps a graph that nothing uses again."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
from inplace_lint.rules.queries import grouped
from inplace_lint.rules.remedy import Rearrange, Remedy
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.syntax import ir
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Tape

DOC = """\
## What it finds

A backward with `retain_graph=True`, when no later backward runs any op whose tensors it retains.

## Why it matters

The saved tensors stay in memory for as long as the loss does, which is often into the next forward pass. The flag
also turns a plain error about a carried graph into a puzzling one. The rule is off by default because code that
the analysis cannot see may use the graph.

## Example

```python
layer(x).square().mean().backward(retain_graph=True)
```

## Use instead

```python
layer(x).square().mean().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    plain = () if tape.gaps else (it for it in tape.backwards if not it.creates_graph)
    for call, runs in grouped((it.site.node, it) for it in plain).items():
        flag = _retaining(call)
        if flag and all(graph.reached(tape.guards, run) and not _is_used_again(tape, run) for run in runs):
            first = runs[0]
            message = f"nothing uses the graph of {wording.root_name(first)} after this backward"
            remedy = Remedy("remove `retain_graph=True`", (Rearrange(first.site.path, call.at, ((flag.at, None),)),))
            yield Hazard(first.site, message, "", remedy.title, first.guard, backward=first, remedy=remedy)


def _retaining(call: ir.Node) -> ir.Node | None:
    """The `True` of `retain_graph=True`."""
    values = (it.value for it in call.keywords if it.name == "retain_graph") if isinstance(call, ir.Call) else ()
    return next((value for value in values if isinstance(value, ir.Const) and value.value), None)


def _is_used_again(tape: Tape, backward: Backward) -> bool:
    retained = {op for op in graph.reached(tape.guards, backward) if op.keeps or op.form is None}
    later = (other for other in tape.backwards if other.time > backward.time)
    return any(not retained.isdisjoint(graph.reached(tape.guards, other)) for other in later)


RULE = Rule(
    code="IPL502",
    name="needless-retain-graph",
    level="warning",
    summary="`retain_graph=True` keeps a graph that nothing uses again.",
    doc=DOC,
    check=check,
    default=False,
)
