"""IPL603: weights take part in the loss and are never updated."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules.lost import optimizers, orphans, timelines
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

Weights that the author meant to train, and that no step changes:

- Layers in a plain list or dict of a module, which `parameters()` does not see. A program that is seen to give
  them to an optimizer refutes this.
- A parameter that is converted or moved as it is made, so that the module or the optimizer gets a copy that is no
  leaf. Where torch refuses the copy, the finding is an error.
- A layer or a leaf that replaces the one that the optimizer was built with, or that `forward` makes anew.
- A parameter that `forward` makes on every call, as in `nn.Parameter(F.normalize(self.weight))`, or that another
  method resets on every pass. A fixed filter, as in `conv.weight = nn.Parameter(sobel)`, is left alone.
- A leaf that a loop replaces by its update, as in `w = w - rate * w.grad`.
- A generator from `parameters()` that is used up before an optimizer, a clip or a loop gets it.
- An optimizer whose gradients are cleared in the loop, and which is never stepped.
- A loop that clears the gradients, runs the model and steps, with no backward in between.
- Weights of an optimizer that reach the loss only through NumPy, `torch.tensor`, `sample()`, an op without a gradient,
  or a reentrant checkpoint none of whose inputs requires grad; and a bare parameter that is only used under `no_grad`.

Networks that are frozen, detached, run under `no_grad` or left out of the optimizer are not reported by `check`.
`inplace-lint run` sees what training really does. It reports weights that are left out or cut off, a gradient that is
always zero or not finite, a rate of zero, and updates that are lost to rounding.

## Why it matters

Those weights keep their random values. The rest of the model often learns around them, so the loss falls and only the
final quality suffers.

## Example

```python
net = nn.Sequential(layer)
net.add_module("head", nn.Linear(4, 10))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net.head = nn.Linear(4, 2)
net(x).square().mean().backward()
optimizer.step()
```

## Use instead

```python
net = nn.Sequential(layer)
net.add_module("head", nn.Linear(4, 10))
net.head = nn.Linear(4, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
net(x).square().mean().backward()
optimizer.step()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    if tape.kind == "forward" and tape.backwards:
        yield from orphans.of_a_model_alone(tape)
    yield from orphans.replaced_by_their_updates(tape)
    yield from optimizers.spent_generators(tape)
    yield from optimizers.without_a_backward(tape)
    if tape.training.optimizers and timelines.is_in_full_view(tape):
        yield from optimizers.non_leaves(tape)
        yield from optimizers.never_stepped(tape)
        yield from optimizers.behind_cuts(tape)
        yield from orphans.hazards(tape)


RULE = Rule(
    code="IPL603",
    name="untrained-weights",
    level="warning",
    summary="Weights take part in the loss and are never updated.",
    doc=DOC,
    check=check,
)
