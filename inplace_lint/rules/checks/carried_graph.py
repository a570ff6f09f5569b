"""IPL203: an assignment carries one training step's graph into the next."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.findings import KEPT_TOO
from inplace_lint.rules import messages, wording
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.rules.writes import faults_of
from inplace_lint.tape.conflicts import Carry, Freed, freed_graphs, other_carriers
from inplace_lint.tape.events import UNKNOWN_MODULE, Backward, Op, Tape
from inplace_lint.tape.guards import Guard

MAX_OTHER_CARRIERS = 4  # that one finding names

DOC = """\
## What it finds

A tensor that is computed in one training step, kept in a variable, attribute or container with its graph, and
used in the next step: a hidden state, a running mean, a total of losses.

## Why it matters

The next backward walks into the old graph. It raises "Trying to backward through the graph a second time", or,
with `retain_graph=True`, finds that the optimizer has changed the weights that the old graph saved.
`detach()` cures a recurrent state. A total has to be reset instead, and a cached value computed again.

## Example

```python
state = torch.zeros(4)
for _ in range(2):
    state = torch.tanh(layer(x) + state)
    state.sum().backward()
```

## Use instead

```python
state = torch.zeros(4)
for _ in range(2):
    state = torch.tanh(layer(x) + state.detach())
    state.sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for fault in faults_of(tape, "carried"):
        stale = fault.stale
        assert stale is not None and stale.carry is not None
        broken = Label("write", "weights that it saved are changed here", stale.write.op.site)
        hazard = _describe(tape, stale.carry, stale.save.op, stale.backward, stale.guard, broken, stale.save.saver)
        hazard.save = stale.save
        hazard.write = stale.write
        yield hazard
    for freed in sorted(freed_graphs(tape), key=lambda freed: not freed.certain):
        if freed.carry is not None:
            broken = Label("write", "that graph is freed here", freed.earlier.site)
            carry = Carry(freed.carry.binding, freed.earlier)
            hazard = _describe(tape, carry, freed.op, freed.backward, freed.guard, broken, freed.op)
            hazard.needs = "IPL151" if _is_cached_from_unknown_code(tape, freed) else None
            if not freed.certain:
                hazard.level = "warning"
                hazard.message = f"if an input needs a gradient, {hazard.message}"
            yield hazard


def _is_cached_from_unknown_code(tape: Tape, freed: Freed) -> bool:
    """`if self.anchors is None: self.anchors = self.generator(x)`, with no trainer, suggests that it has no weights."""
    op = freed.op
    if op.name != UNKNOWN_MODULE or not freed.earlier.assumed:
        return False
    repeats = (it for it in tape.ops if it.time > freed.earlier.time and it.site.node is op.site.node)
    return all(tape.can_hold(tape.guards.without(freed.guard, it.guard)) for it in repeats)


def _describe(tape: Tape, carry: Carry, op: Op, backward: Backward, guard: Guard, broken: Label, saver: Op) -> Hazard:
    site = carry.binding.site
    name = wording.kept_in(carry.binding)
    related = [Label("saved", f"{wording.op_name(saver)} saves tensors for that graph here", saver.site)]
    if broken.site.node is not backward.site.node:
        related.append(broken)
    others = other_carriers(tape, carry, op, backward, guard)[:MAX_OTHER_CARRIERS]
    related += [Label("via", KEPT_TOO, other.site) for other in others]
    related += [wording.backward_label(backward, op.site), *wording.call_sites(site, backward.site)]
    return Hazard(
        site,
        *messages.carried(name, map(wording.kept_in, others)),
        guard,
        related,
        backward=backward,
        earlier_backward=carry.earlier,
        op=op,
    )


RULE = Rule(
    code="IPL203",
    name="carried-graph",
    level="error",
    summary="An assignment carries one training step's graph into the next.",
    doc=DOC,
    check=check,
)
