"""IPL605: a running total or a history keeps the graph of every pass of a loop."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from inplace_lint.ops import arithmetic
from inplace_lint.rules import editing, messages, wording
from inplace_lint.rules.lost import cuts, telling, timelines
from inplace_lint.rules.queries import grouped, upstream
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import judged, passes
from inplace_lint.tape.events import SUMMARY, Backward, Input, Op, Site, Tape
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.training import Kept

DOC = """\
## What it finds

A loop that adds each pass's loss to a total, or appends it to a list, with its graph, when no backward uses that total
or list. Either the loss has been backpropagated already, or it comes from a model in eval mode with gradients on.

## Why it matters

Every pass's graph stays in memory until the total is dropped. A backward frees what its graph saved, so a training loop
leaks only the nodes, slowly. A validation loop keeps all the activations, and soon runs out of memory.

## Example

```python
total = 0
for _ in range(3):
    optimizer.zero_grad()
    loss = critic(x).square().mean()
    loss.backward()
    optimizer.step()
    total += loss
```

## Use instead

```python
total = 0
for _ in range(3):
    optimizer.zero_grad()
    loss = critic(x).square().mean()
    loss.backward()
    optimizer.step()
    total += loss.detach()
```
"""

MAX_OPS_TO_EVIDENCE = 64


def check(tape: Tape) -> Iterator[Hazard]:
    if not timelines.real_backwards(tape):
        return
    is_in_full_view = timelines.is_in_full_view(tape)
    used = {op: backward for backward in tape.backwards for op in graph.reached(tape.guards, backward)}
    told: set[object] = set()
    for site, guard, edge in (*_totals(tape, used), *_histories(tape, used)):
        guard, is_certain = judged(tape, tape.guards.both(guard, edge.flows))
        target = telling.target_of(site.statement)
        evidence = _evidence(tape, edge, site, used)
        if not guard or target is None or evidence is None or _is_within_a_step(tape, site, evidence):
            continue
        # A loss that was backpropagated has a graph, and no backward out of sight can use that again.
        is_plain = isinstance(evidence, Backward) and _is_in_plain_sight(edge, evidence, used)
        # One `no_grad` mends all that a validation loop keeps.
        cause = site.node if isinstance(evidence, Backward) else tuple(it.node for it in wording.chain(evidence.site))
        if (is_plain or (is_certain and is_in_full_view)) and cause not in told:
            told.add(cause)
            hazard = _hazard(site, guard, wording.code(target), evidence)
            hazard.needs_exact_run = not is_plain
            yield hazard


def _is_in_plain_sight(edge: Input | None, backward: Backward, used: dict[Op, Backward]) -> bool:
    """Whether only known ops lead to a backward's graph. A summary of `loss, accuracy = net(x)` links both."""
    while edge is not None and (op := edge.source) is not None:
        if op in used or op.form is None:
            return op.form is not None or any(root.tensor is edge.tensor for root in backward.roots)
        edge = next((it for it in op.inputs if it.flows), None)
    return False


def _is_within_a_step(tape: Tape, site: Site, evidence: Backward | Op) -> bool:
    """A total over the micro-batches of one step is soon dropped."""
    steps = [action for action in tape.training.actions if action.kind == "step"]
    loop = timelines.loop_of(site)
    is_stepped = loop is not None and any(timelines.is_inside(step.site, loop) for step in steps)
    return isinstance(evidence, Backward) and bool(steps) and not is_stepped


def _totals(tape: Tape, used: dict[Op, Backward]) -> Iterator[tuple[Site, Guard, Input]]:
    """Each statement that adds an edge to what earlier passes left."""
    sums = (op for op in tape.ops if op.tracked and op.site.loop_pass and arithmetic.kind_of(op.name) == "add")
    for runs in grouped((op.site.node, op) for op in sums).values():
        for op in () if any(op in used for op in runs) else runs[1:]:
            carried = [edge for edge in op.inputs if edge.flows and _continues(edge, op)]
            fresh = next((edge for edge in op.inputs if edge.flows and edge not in carried and edge.guard), None)
            if carried and fresh:
                yield op.site, op.guard, fresh


def _continues(edge: Input, op: Op, depth: int = 2) -> bool:
    """Whether an operand is this sum's result from an earlier pass, perhaps scaled as in a moving average."""
    source = edge.source
    if source is None:
        return False
    if source.site.node is op.site.node:
        return timelines.loop_between(source.site, op.site) is not None
    is_scaling = depth and arithmetic.kind_of(source.name) in ("mul", "div")
    return bool(is_scaling) and any(_continues(each, op, depth - 1) for each in source.inputs if each.flows)


def _histories(tape: Tape, used: dict[Op, Backward]) -> Iterator[tuple[Site, Guard, Input]]:
    for runs in grouped((kept.site.node, kept) for kept in tape.training.kept).values():
        pairs = [(first, second) for first, second in pairwise(runs) if first.container is second.container]
        if not pairs or any(first.length >= second.length for first, second in pairs):
            continue
        first, second = pairs[0]
        loop = timelines.loop_between(first.site, second.site)
        if loop and not _is_trimmed(second.site, loop) and all(_has_no_later_use(kept, used) for kept in runs):
            yield second.site, second.guard, second.edge


def _is_trimmed(append: Site, loop: Site) -> bool:
    """Whether the loop, or the function that appends, shortens the list in a pass that may not be on the tape."""
    name = telling.receiver(append)
    for node in (
        *walk(loop.node),
        *(walk(append.function) if append.caller is not loop.caller and append.function else ()),
    ):
        match node:
            case (
                ir.Call(func=ir.Attribute(value=target, attr="pop" | "popleft" | "clear"))
                | ir.Delete(targets=(ir.Subscript(value=target),))
                | ir.Assign(targets=(target,))
            ) if name is not None and wording.code(target) == wording.code(name):
                return True
    return False


def _has_no_later_use(kept: Kept, used: dict[Op, Backward]) -> bool:
    """A backward in the same pass is the loop's own."""
    backward = used.get(kept.edge.source) if kept.edge.source else None
    return backward is None or (not backward.assumed and _is_in_pass(backward.site, kept.site))


def _is_in_pass(site: Site, other: Site) -> bool:
    """Whether something happens during the pass of the innermost loop that another site is in."""
    return other.loop_pass is not None and passes(site).get(other.loop_pass.run) is other.loop_pass


def _hazard(site: Site, guard: Guard, target: str, evidence: Backward | Op) -> Hazard:
    if isinstance(evidence, Backward):
        related = [Label("backward", "although its backward is done here", evidence.site)]
    else:
        related = [Label("saved", "gradients are on here, in eval mode", wording.own_part(evidence.site, site)[0])]
    related += wording.call_sites(site, evidence.site)
    words = messages.graphs_kept(target, in_eval_mode=not isinstance(evidence, Backward))
    hazard = Hazard(site, *words, guard, related)
    if (loop := timelines.loop_of(site)) is not None and loop.caller is site.caller:
        hazard.remedy = _detached(site)
    return hazard


def _evidence(tape: Tape, edge: Input, site: Site, used: dict[Op, Backward]) -> Backward | Op | None:
    """The backward that is done with a loss in this pass, or the layer in eval mode that a value comes from."""
    pending = [edge]
    is_loss = cuts.is_reduced(edge.tensor)
    for each in pending:
        op = each.source
        if op is None or len(pending) > MAX_OPS_TO_EVIDENCE or not _is_in_pass(op.site, site):
            continue
        if (backward := used.get(op)) is not None:
            is_done = not backward.assumed and backward.api == "backward" and not backward.retains
            is_root = any(root.source is op for root in backward.roots)
            return backward if is_done and (is_loss or is_root) and _is_in_pass(backward.site, site) else None
        if (op.layer_site or SUMMARY in op.args) and op.args.get("training") is False and op.keeps:
            return None if _is_one_of_a_stack(tape, op, edge, site) else op
        pending += (it for it in op.inputs if it.flows)
    return None


def _is_one_of_a_stack(tape: Tape, layer: Op, edge: Input, site: Site) -> bool:
    """In `x, log_det = flow(x); total += log_det`, each pass has other layers, and builds on the graph so far."""
    run = site.loop_pass and site.loop_pass.run
    earlier = {
        op for op in tape.ops if op.time < layer.time and run in passes(op.site) and not _is_in_pass(op.site, site)
    }
    is_repeated = any(op.layer_site is layer.layer_site for op in earlier)
    return not is_repeated and any(it.source in earlier for it in upstream([edge]))


def _detached(site: Site) -> Remedy | None:
    match site.node:
        case ir.AugAssign(value=value) | ir.Call(func=ir.Attribute(attr="append"), args=(value,)):
            return Remedy("detach the value", (editing.with_method(site, value, "detach"),))
    return None


RULE = Rule(
    code="IPL605",
    name="accumulated-graph",
    level="warning",
    summary="A running total or a history keeps the graph of every pass of a loop.",
    doc=DOC,
    check=check,
)
