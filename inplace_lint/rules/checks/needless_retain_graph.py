"""IPL502: `retain_graph=True` keeps a graph that nothing uses again."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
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
    by_place: dict[ir.Node, list[Backward]] = {}
    for backward in () if tape.gaps else tape.backwards:
        if _says_retain(backward.site.node) and not backward.creates_graph:
            by_place.setdefault(backward.site.node, []).append(backward)
    for runs in by_place.values():
        if all(graph.reached(tape.guards, run) and not _is_used_again(tape, run) for run in runs):
            first = runs[0]
            message = f"nothing uses the graph of {wording.root_name(first)} after this backward"
            yield Hazard(first.site, message, "", "remove `retain_graph=True`", first.guard, backward=first)


def _says_retain(node: ir.Node) -> bool:
    keywords = node.keywords if isinstance(node, ir.Call) else ()
    return any(k.name == "retain_graph" and isinstance(k.value, ir.Const) and k.value.value for k in keywords)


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
