"""IPL601: a backward has no weight to reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint import conventions
from inplace_lint.rules import wording
from inplace_lint.rules.lost import cuts, swapped, telling, timelines
from inplace_lint.rules.lost.terms import Loss, losses
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape import graph
from inplace_lint.tape.events import Tape, Tensor
from inplace_lint.tape.guards import NEVER

DOC = """\
## What it finds

A loss that is cut off from all the weights that it should train: by `detach`, `.data`, `.item()`, NumPy,
`torch.tensor`, `no_grad`, an op without a gradient, `autograd.grad` without `create_graph=True`, or a reentrant
checkpoint with no input that requires grad. Also two optimizers that are swapped, so that each is stepped after the
other's loss. A loss class or function is also checked alone, for a cut on every path from its prediction.

## Why it matters

If the loss has no graph, `backward` raises "element 0 of tensors does not require grad", and the finding is an error.
Calling `requires_grad_()` on the loss stops that message and trains nothing. Then, or when the loss reaches only
weights that are not stepped, the finding is a warning.

## Example

```python
loss = torch.tensor(critic(x).square().mean().item(), requires_grad=True)
loss.backward()
optimizer.step()
```

## Use instead

```python
loss = critic(x).square().mean()
loss.backward()
optimizer.step()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    """A backward that is in vain only now and then may lie on a path that no run takes."""
    by_place: dict[object, list[Loss]] = defaultdict(list)
    for loss in losses(tape):
        site = loss.backward.site
        if loss.backward.assumed:
            yield from _cut_on_every_path(tape, loss) if tape.training.is_loss else ()
        elif loss.decided and tape.can_hold(loss.backward.guard):
            by_place[site.node, site.caller and site.caller.node].append(loss)
    for runs in by_place.values():
        spoilt = runs if _is_in_vain(tape, runs[0]) else runs[1:]
        if spoilt and all(_is_in_vain(tape, loss) for loss in spoilt):
            hazard = swapped.explained(tape, spoilt[0], _explained(tape, spoilt, is_carried=spoilt is not runs))
            yield from [hazard] if hazard else ()


def _ancestry(tape: Tape, loss: Loss) -> cuts.Ancestry:
    return cuts.ancestry(tape, loss.since, (loss.backward.roots[0], loss.backward.time))


def _is_in_vain(tape: Tape, loss: Loss) -> bool:
    roots = loss.backward.roots
    return len(roots) == 1 and roots[0].tensor.proven and not loss.is_live(tape, roots[0])


def _cut_on_every_path(tape: Tape, loss: Loss) -> Iterator[Hazard]:
    """A loss that is checked alone. One that ends in `detach` or `item`, or runs under `no_grad`, is a metric.

    Its first argument is the prediction, unless a gradient reaches another one and the name does not say so.
    """
    backward = loss.backward
    prediction = next(iter(tape.doubts), None)
    if prediction is None or not backward.roots or not all(root.tensor.proven for root in backward.roots):
        return
    reached = timelines.origins(tape, [root for root in backward.roots if loss.is_live(tape, root)])
    is_named = conventions.PREDICTION.fullmatch(tape.doubts[prediction])
    if any(not is_named or leaf.doubt in (NEVER, prediction) for leaf in reached):
        return
    found = _ancestry(tape, loss)
    made = [cut for cut in found.cuts if cuts.is_accidental(cut) and (found.leaves or cut.kind == "op")]
    lost = ((cut, it) for cut in made for it in timelines.origins(tape, cut.edges).values())
    cut, argument = next((pair for pair in lost if pair[1].history.doubt == prediction), (None, None))
    if cut is None or argument is None:
        return
    related = [Label("backward", "so this result gives it no gradient", backward.site)]
    named = telling.weights_named([argument])
    hazard = telling.cut_off(cut, "this loss", named, "so it trains nothing", backward.guard, related)
    hazard = replace(hazard, backward=backward, level="warning", needs_exact_run=False)
    hazard.rests_on_arguments = tape.kind == "loss"  # a caller may show that a function is only a metric
    yield hazard


def _explained(tape: Tape, runs: list[Loss], *, is_carried: bool) -> Hazard | None:
    """If it `is_carried`, the first run was sound, and the cut must be in what that pass left for the next."""
    loss = runs[0]
    backward = runs[0].backward
    found = _ancestry(tape, loss)
    raises = not tape.can_hold(backward.roots[0].flows)
    lost = {cut: list(timelines.origins(tape, cut.edges).values()) for cut in found.cuts}
    trained = {cut: [it for it in weights if it.history in loss.stepped] for cut, weights in lost.items()}
    if any(trained.values()) or not raises:
        lost = trained
    lost = {cut: weights for cut, weights in lost.items() if weights}
    if not found.is_certain:
        return None
    if not lost:
        is_new = found.leaves and not (raises or found.cuts or is_carried)
        return _rebuilt(tape, loss, found.leaves[0]) if is_new else None
    cut, weights = telling.chosen(lost)
    if is_carried and not (raises and timelines.loop_between(cut.op.site, backward.site)):
        return None
    raises &= timelines.is_in_full_view(tape, with_all_layers=True)
    outcome = "so its backward raises" if raises else "so they get no gradient from it"
    related = [Label("backward", "so there is no graph here" if raises else "so this trains nothing", backward.site)]
    named = f"the weights of {telling.weights_named(weights)}"
    hazard = telling.cut_off(cut, wording.root_name(backward), named, outcome, backward.guard, related)
    hazard = replace(hazard, backward=backward, level="error" if raises else "warning")
    if is_carried:
        hazard.site = cut.op.site
        hazard.related = [Label("backward", "so the next pass has no graph", backward.site)]
        hazard.help = "update the tensor in place, as in `w -= step` under `no_grad`, so that it stays the same leaf"
    elif len({each.op.site.node for each in lost}) == 1:
        hazard.remedy = telling.cut_fix(tape, cut, [each.op for run in runs for each in _ancestry(tape, run).cuts])
    if found.leaves and (site := found.leaves[0].history.defined):
        hazard.related.append(Label("via", "this makes a new leaf, and does not bring the graph back", site))
    return hazard


def _rebuilt(tape: Tape, loss: Loss, leaf: Tensor) -> Hazard | None:
    backward = loss.backward
    site = leaf.history.defined
    reached = graph.leaves_reached(tape.guards, backward)
    lines = {timelines.by_weight(tape).get(weight) for weight in loss.stepped}
    if site is None or len(reached) != 1 or not lines or any(line.events("backward", "use") for line in lines if line):
        return None
    earlier = (op for op in tape.ops if loss.since < op.time <= leaf.history.since)
    if not any(edge.tensor.history in loss.stepped for op in earlier for edge in op.inputs):
        return None  # a leaf from before the forward is an input
    outcome = f"the weights of {telling.weights_named(loss.stepped.values())} get no gradient"
    related = [Label("backward", "so this trains nothing", backward.site), *wording.call_sites(site, backward.site)]
    hazard = telling.on_new_leaf(site, wording.root_name(backward), outcome, backward.guard, related)
    return replace(hazard, backward=backward, level="warning")


RULE = Rule(
    code="IPL601",
    name="constant-loss",
    level="error",
    summary="A loss is cut off from all the weights that it should train.",
    doc=DOC,
    check=check,
)
