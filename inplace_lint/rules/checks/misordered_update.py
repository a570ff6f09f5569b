"""IPL604: gradients are cleared, clipped or kept at the wrong moment."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.lost import clearing, clipping, swapped, timelines
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

- `zero_grad` between a backward and the step that should use its gradients.
- `zero_grad` on every pass of a loop that steps only on every nth, so that nothing is accumulated. A network that
  is slowed down beside one that steps on every pass is left alone.
- `zero_grad` before the backward under accelerate's `accumulate`, where it acts only on the pass that steps.
- A training loop, or a function that makes a whole step, that never clears the gradients. Unknown code is taken to
  clear them only if it is handed the optimizer.
- A step that also uses the gradients that another optimizer's loss left in the pass before, or that a GAN's generator
  left in its critic.
- Gradients that are clipped after the step or before the backward, as in Lightning's `training_step`. The clips of
  accelerate, Lightning and Fabric count too.
- Gradients that are clipped while a `GradScaler` still has them scaled.

## Why it matters

None of these raises. The weights never move, or learn from a fraction of the data, or follow the sum of all the
gradients so far. A misplaced clip has no effect, and one of scaled gradients makes them thousands of times too small.

## Example

```python
for _ in range(3):
    critic(x).square().mean().backward()
    optimizer.zero_grad()
    optimizer.step()
```

## Use instead

```python
for _ in range(3):
    critic(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    yield from clearing.hazards(tape)
    yield from clipping.in_a_training_step(tape)
    if tape.training.actions and timelines.is_in_full_view(tape):
        yield from clipping.in_vain(tape)
        yield from swapped.leftovers(tape)


RULE = Rule(
    code="IPL604",
    name="misordered-update",
    level="warning",
    summary="Gradients are cleared or clipped at the wrong moment, or never cleared.",
    doc=DOC,
    check=check,
)
