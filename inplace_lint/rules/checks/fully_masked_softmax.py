"""IPL453: a softmax is taken over a row that can be all `-inf`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import CASTS, CONSTANTS, EITHER, FREE, MOVES, NETWORK, Term, below, unmoved
from inplace_lint.rules import editing
from inplace_lint.rules.non_finite.masks import Filling, fillings
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

`softmax` of scores that a mask fills with `-inf`, when the mask depends on the data. A causal mask, a mask made from
the scores themselves as in top-k sampling, and a result that is masked again afterwards are not reported.
A fill with `+inf` is reported under any mask.

## Why it matters

A row with nothing to attend to, such as a padded position under a local window, is NaN. The next matrix product
spreads it, even if the loss ignores that position. A finite fill, such as `finfo.min`, is no cure by itself: such a row
then attends evenly to all that is masked, the future included. The rule is opt-in, because many masks never cover a
whole row.

## Example

```python
weights = layer(x).masked_fill(x > 0, float("-inf")).softmax(dim=-1)
```

## Use instead

```python
weights = layer(x).masked_fill(x > 0, float("-inf")).softmax(dim=-1).nan_to_num()
```
"""

_ZERO_THE_ROW = "give such a row no weights, with `nan_to_num()` on this result"
_FILL_LAST = f"apply the mask last, with `masked_fill` on the scores, and {_ZERO_THE_ROW}"
_OTHERWISE = "or use `scaled_dot_product_attention`. With a finite fill, the row would attend to masked positions"


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("softmax"):
        for filling in fillings(sink, math.inf):
            if case := filling.case(numerics, needs_whole_row=False):
                yield case.hazard(
                    "`softmax` can be NaN: a score is +inf where its mask is set",
                    "NaN for a row that holds +inf",
                    "fill with -inf, which gives a masked position no weight",
                    None,
                    [Label("defined", "+inf is filled in here", filling.op.site)],
                )
                break
        for filling in fillings(sink):
            if filling.spreader() or not _depends_on_data(filling.mask, filling.scores):  # the first is IPL406
                continue
            if case := filling.case(numerics):
                remedy = _zero_the_row(filling)
                yield case.hazard(
                    f"`softmax` can be NaN: a row is all -inf {case.where} that row",
                    "NaN for a row that is all -inf",
                    f"{_ZERO_THE_ROW if remedy else _FILL_LAST}; {_OTHERWISE}",
                    remedy,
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


def _zero_the_row(filling: Filling) -> Remedy | None:
    """The row's gradient is NaN too. The fill drops that, but only for what is computed before it."""
    softmax = filling.sink.op
    is_last = all(term.kind in MOVES | CASTS | {"where", EITHER} for term in filling.route)
    if not is_last or softmax.chained or softmax.library or "log" in softmax.name.lower():
        return None
    change = editing.with_method(softmax.site, softmax.site.node, "nan_to_num")
    return Remedy("give a masked row no weights", (change,))


RULE = Rule(
    code="IPL453",
    name="fully-masked-softmax",
    level="warning",
    summary="A softmax is taken over a row that can be all `-inf`.",
    doc=DOC,
    check=check,
    default=False,
)
