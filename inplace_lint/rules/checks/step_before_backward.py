"""IPL201: an optimizer step changes weights that a later backward needs."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import advice, messages, wording
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import faults_of, label_earlier_steps, stale_hazard
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

A forward pass, then a step of weights that it saved, then a backward through it. This is common with two losses
from one forward pass, as in GANs and actor-critic methods, and in loops with `retain_graph=True`. Several
steps before one backward are one finding, at the last of them.

## Why it matters

The backward raises "one of the variables needed for gradient computation has been modified by an inplace
operation". Before torch 1.5 it silently used the new weights with the old activations, so downgrading only hides
wrong gradients. Moving all steps after all backwards stops the error, but mixes the losses' gradients unless each
backward names its `inputs=`.

## Example

```python
score = critic(layer(x))
score.mean().backward(retain_graph=True)
optimizer.step()  # of the critic
(-score).mean().backward()
```

## Use instead

```python
sample = layer(x)
critic(sample.detach()).mean().backward()
optimizer.step()  # of the critic
(-critic(sample)).mean().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for fault in faults_of(tape, "step"):
        assert fault.stale is not None
        hazard = stale_hazard(fault, "", "but changed here", advice.reorder("this step", "that loss"))
        sites = [*label_earlier_steps(tape, hazard), fault.stale.write.op.site]
        steps = [wording.code(site.node) if isinstance(site.node, ir.Call) else "this step" for site in sites]
        hazard.message = messages.stepped_too_soon(steps, wording.root_name(fault.stale.backward))
        yield hazard


RULE = Rule(
    code="IPL201",
    name="step-before-backward",
    level="error",
    summary="An optimizer step changes weights that a later backward needs.",
    doc=DOC,
    check=check,
)
