"""IPL602: one term of a loss gives no gradient."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint.ops import arithmetic
from inplace_lint.rules import wording
from inplace_lint.rules.lost import cuts, samples, telling, timelines, uncut, unused
from inplace_lint.rules.lost.cuts import Ancestry, Cut
from inplace_lint.rules.lost.terms import Loss, Term, losses
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import DATA, History, Input, Op, Site, Tape, Tensor

DOC = """\
## What it finds

A term that is added to a loss, and is computed from the weights that are being trained, but is cut off from them.
The cuts are those of IPL601. Also:

- A penalty or a loss that is computed on the way to the backward, in a variable that nothing reads.
- The ratio `(logp - old).exp()` or `p / old`, where `old` keeps its graph and is the same tensor, or comes from a
  second forward pass over the same batch.
- `Normal.sample()` in place of `rsample()`, where a decoder takes the sample beside a divergence, or where a critic's
  score of it is added to the loss. A sample whose `log_prob` is weighted, as in REINFORCE, is left alone.

Cuts within a term are left alone: targets, baselines, coefficients and straight-through estimators. So are a
`detach` that stands under an `if` of its own, a term that another backward trains on, and a constant that only corrects
the loss's value, as in `surrogate + (exact - surrogate).detach()`.

## Why it matters

The term changes the number that is printed, and nothing else. Training runs, the loss falls, and the penalty or the
second objective has no effect.

## Example

```python
out = critic(x)
loss = out.square().mean() + 0.1 * out.abs().mean().item()
loss.backward()
optimizer.step()
```

## Use instead

```python
out = critic(x)
loss = out.square().mean() + 0.1 * out.abs().mean()
loss.backward()
optimizer.step()
```
"""


_COPIES = ("Tensor.detach", "Tensor.item", DATA)
_LINEAR = ("add", "sub", "rsub", "mul", "div", "neg", "copy")


def check(tape: Tape) -> Iterator[Hazard]:
    """A term must be dead in every run, since a warm-up may hold one back for a time."""
    judged = (it for it in losses(tape) if it.decided and not any(_corrects_the_value(it, term) for term in it.terms))
    for runs in grouped((_place(loss, term), (loss, term)) for loss in judged for term in loss.terms).values():
        if not any(term.is_live for _, term in runs) and (hazard := _explained(tape, runs)):
            yield replace(hazard, backward=runs[0][0].backward)
    trained = {op: loss.backward for loss in losses(tape) for op in loss.live}
    yield from uncut.hazards(tape, trained)
    yield from unused.hazards(tape, trained)
    yield from samples.hazards(tape)


def _place(loss: Loss, term: Term) -> object:
    """`sum(terms)` and a loop add all their terms on one line, so those differ by where they were made.

    One line may also serve several optimizers in turn.
    """
    maker = _maker(term)
    return loss.backward.site.node, term.op.site.node, maker and maker.site.node, frozenset(loss.stepped)


def _maker(term: Term) -> Op | None:
    return term.value.tensor.made_by if isinstance(term.value, Input) else term.value.cut


def _explained(tape: Tape, runs: list[tuple[Loss, Term]]) -> Hazard | None:
    loss, term = runs[0]
    if (maker := _maker(term)) is None or _is_switched_off(maker):
        return None
    found = cuts.ancestry(tape, loss.since, (term.value, term.op.time))
    if not found.is_certain or any(_is_deliberate(tape, loss, term, cut) for cut in found.cuts):
        return None
    trained = _trained(tape, loss) if found.cuts else {}
    lost = {cut: [trained[it] for it in timelines.origins(tape, cut.edges) if it in trained] for cut in found.cuts}
    lost = {cut: weights for cut, weights in lost.items() if weights}
    lost = lost or {cut: [] for cut in found.of_losses[:1]}
    backward = loss.backward
    part = f"a term of {'the loss' if backward.assumed else wording.root_name(backward)}"
    related = [Label("read", "the term joins the loss here", term.op.site)]
    if not backward.assumed:
        related.append(Label("backward", "and this trains on the other terms alone", backward.site))
    if not lost:
        site = _new_leaf(found)
        return telling.on_new_leaf(site, part, "it trains nothing", backward.guard, related) if site else None
    cut, weights = telling.chosen(lost)
    goal = telling.weights_named(weights)
    if any(weight.storage.role == "parameter" for weight in weights):
        goal = f"the weights of {goal}"
    hazard = telling.cut_off(cut, part, goal, "so it trains nothing", backward.guard, related)
    hazard.needs_exact_run = not (cuts.exports(cut) and cut.op.site.function is term.op.site.function)
    if len({each.op.site.node for each in lost}) == 1:
        every = (cuts.ancestry(tape, owner.since, (it.value, it.op.time)).cuts for owner, it in runs)
        hazard.remedy = telling.cut_fix(tape, cut, [each.op for run in every for each in run])
    return hazard


def _trained(tape: Tape, loss: Loss) -> dict[History, Tensor]:
    """With no step in sight, what the other terms reach is being trained."""
    if loss.backward.assumed or not loss.stepped:
        reached = timelines.origins(tape, [root for root in loss.backward.roots if root.flows])
        first = next(iter(tape.doubts), None)  # a later argument may be a target or a teacher's output
        return {it: leaf for it, leaf in reached.items() if leaf.storage.role == "parameter" or it.doubt in (0, first)}
    return loss.stepped


def _is_switched_off(maker: Op) -> bool:
    return arithmetic.kind_of(maker.name) == "mul" and maker.args.get("other") == 0


def _corrects_the_value(loss: Loss, term: Term) -> bool:
    """Whether a constant is made of the loss's own live terms. Its author then tells value and gradient apart."""
    pending = [] if term.is_live else [_maker(term)]
    for op in pending:
        if op is not None and op.form is not None and op in loss.spine:  # one unknown call may give both
            return True
        if op is not None and _keeps_the_scale(op) and len(pending) < 16:
            pending += (edge.source or edge.tensor.made_by for edge in op.inputs)
    return False


def _keeps_the_scale(op: Op) -> bool:
    """Rounding does, as in `x - period * floor(x / period)`."""
    return op.name in _COPIES or arithmetic.kind_of(op.name) in _LINEAR or cuts.is_flat(op)


def _is_deliberate(tape: Tape, loss: Loss, term: Term, cut: Cut) -> bool:
    training_pass = loss.backward.site.loop_pass
    if training_pass is not None and passes(cut.op.site).get(training_pass.run) is not training_pass:
        return True  # a baseline from before the loop, or from an earlier pass
    sources = {edge.source for edge in cut.edges if edge.source is not None}
    others = (it for it in timelines.real_backwards(tape) if it.site.node is not loss.backward.site.node)
    is_whole = cut.kind in ("detach", "data", "item") and any(cuts.is_reduced(edge.tensor) for edge in cut.edges)
    if is_whole and any(not sources.isdisjoint(graph.reached(tape.guards, other)) for other in others):
        return True
    if cut.kind == "detach" and _is_one_of_a_pair(tape, cut, _maker(term)):
        return True
    is_optional = not cuts.exports(cut) and _has_own_condition(telling.cut_site(cut), term.op.site)
    return is_optional or cut.op in _cuts_in_live_terms(tape, loss, (_maker(term) or term.op).site.function)


def _is_one_of_a_pair(tape: Tape, cut: Cut, last: Op | None) -> bool:
    """Whether the cut value meets one that is detached elsewhere, as in the two losses of a vector quantiser.

    Its author then expects a gradient on that side, from some other caller.
    """
    nearby = [op for op in tape.ops if cut.op.time < op.time <= (last.time if last else 0)]
    users = (op for op in nearby if any(edge.tensor.made_by is cut.op for edge in op.inputs))
    others = {edge.tensor for op in users for edge in op.inputs if edge.tensor.made_by is not cut.op}
    return any(op.name == cut.op.name and op.inputs and op.inputs[0].tensor in others for op in tape.ops)


@remembered
def _cuts_in_live_terms(tape: Tape, loss: Loss, function: ir.Function | None) -> set[Op]:
    """A function that uses a cut value as a target may write out the constant part of a divergence too."""
    terms = {term.value for term in loss.terms}
    ops = (op for op in loss.live if any(site.function is function for site in wording.chain(op.site)))
    constants = ((it, op.time) for op in ops for it in op.inputs if not it.needs_grad and it not in terms)
    return {cut.op for cut in cuts.ancestry(tape, loss.since, *constants).cuts}


def _has_own_condition(cut: Site, sum_site: Site) -> bool:
    """Whether a branch holds a cut and not the sum, as `if self.detach_features:` does."""
    leading_to_sum = {site.node for site in wording.chain(sum_site)}
    for node in walk(cut.function) if cut.function is not None else ():
        if isinstance(node, (ir.If, ir.IfExp)):
            inside = set(walk(node))
            if cut.node in inside and inside.isdisjoint(leading_to_sum):
                return True
    return False


def _new_leaf(found: Ancestry) -> Site | None:
    """Where numbers from code that is not followed are made a tensor that requires grad."""
    leaf = found.leaves[0] if found.leaves and not found.cuts else None
    return leaf.history.defined if leaf and leaf.made_by and not leaf.made_by.inputs else None


RULE = Rule(
    code="IPL602",
    name="dead-loss-term",
    level="warning",
    summary="A term of a loss is cut off from the weights, so it trains nothing.",
    doc=DOC,
    check=check,
)
