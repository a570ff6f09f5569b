"""IPL453: a softmax is taken over a row that can be all `-inf`."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import CONSTANTS, FREE, NETWORK, Term, below, unmoved
from inplace_lint.rules.non_finite import phrasing
from inplace_lint.rules.non_finite.masks import fillings
from inplace_lint.rules.rule import Hazard, Label, Proposal, Rule, Substitution
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op, Tape

DOC = """\
## What it finds

`softmax` of scores that a mask fills with `-inf`, when the mask depends on the data. A causal mask, a mask made from
the scores themselves as in top-k sampling, and a result that is masked again afterwards are not reported.

## Why it matters

A row with nothing to attend to, such as a padded position under a local window, is NaN. The next matrix product
spreads it, even if the loss ignores that position. The rule is opt-in, because many masks never cover a whole row.

## Example

```python
weights = layer(x).masked_fill(x > 0, float("-inf")).softmax(dim=-1)
```

## Use instead

```python
scores = layer(x)
weights = scores.masked_fill(x > 0, torch.finfo(scores.dtype).min).softmax(dim=-1)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("softmax"):
        for filling in fillings(sink):
            if filling.spreader() or not _depends_on_data(filling.mask, filling.scores):  # the first is IPL406
                continue
            if case := filling.case(numerics):
                yield case.hazard(
                    f"`softmax` can be NaN: a row is all -inf {case.where} that row",
                    "NaN for a row that is all -inf",
                    "fill with `torch.finfo(scores.dtype).min`, or use `scaled_dot_product_attention`",
                    _finite_fill(filling.op),
                    [Label("defined", "-inf is filled in here", filling.op.site)],
                )
                break


def _depends_on_data(mask: Term, scores: Term) -> bool:
    """A mask that compares the scores with their own best ones always keeps some."""
    terms = list(below(mask))
    if scores.kind not in CONSTANTS and unmoved(scores) in terms:
        return False
    return any(term.kind in (FREE, NETWORK) and not _is_stored(term) for term in terms)


def _is_stored(term: Term) -> bool:
    return term.tensor is not None and term.tensor.storage.role == "buffer"


def _finite_fill(op: Op) -> Proposal | None:
    nodes = phrasing.operand_nodes(op)
    if kind_of(op) != "masked_fill" or len(nodes) != 3 or not isinstance(nodes[0], ir.Name):
        return None
    edit = Substitution(op.site.path, nodes[2], "{torch}.finfo({x}.dtype).min", {"x": nodes[0]})
    return Proposal("fill with the least finite number", (edit,))


RULE = Rule(
    code="IPL453",
    name="fully-masked-softmax",
    level="warning",
    summary="A softmax is taken over a row that can be all `-inf`.",
    doc=DOC,
    check=check,
    default=False,
)
