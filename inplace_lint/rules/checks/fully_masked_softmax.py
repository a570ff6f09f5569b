"""IPL453: a softmax is taken over a row that can be all `-inf`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from inplace_lint.numerics import protection
from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import CONSTANTS, EITHER, FREE, NETWORK, NUMBER, Term, below, unmoved
from inplace_lint.rules.non_finite import phrasing
from inplace_lint.rules.non_finite.cases import value_case
from inplace_lint.rules.non_finite.slices import Slice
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


MAX_TERMS = 32


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("softmax"):
        for selection, choices in _fillings(sink.argument):
            mask, first, second = selection.operands
            fills_where_true = _is_minus_infinity(first)
            scores = second if fills_where_true else first
            if not _depends_on_data(mask, scores) or protection.is_filtered(tape, sink.op) or selection.op is None:
                continue
            guard = tape.guards.both(sink.op.guard, selection.op.guard)
            point = Point(guard, (Cause("mask", mask, mask, int(fills_where_true)),), choices)
            if case := value_case(numerics, Slice(numerics, sink, point)):
                yield case.hazard(
                    f"`softmax` can be NaN: a row is all -inf {case.where} that row",
                    "NaN for a row that is all -inf",
                    "fill with `torch.finfo(scores.dtype).min`, or use `scaled_dot_product_attention`",
                    _finite_fill(selection.op),
                    [Label("defined", "-inf is filled in here", selection.op.site)],
                )
                break


def _is_minus_infinity(term: Term) -> bool:
    return term.kind == NUMBER and term.low == -math.inf


def _fillings(scores: Term) -> Iterator[tuple[Term, dict[Term, Term]]]:
    """The selections that put -inf into the scores, each with the branches that lead to it."""
    found: list[tuple[Term, dict[Term, Term]]] = [(unmoved(scores), {})]
    for term, choices in islice(found, MAX_TERMS):
        operands = term.operands
        if term.kind == "where" and any(map(_is_minus_infinity, operands[1:])):
            yield term, choices
        keeping = {EITHER: operands, "add": operands, "where": operands[2:], "mul": operands[:1], "div": operands[:1]}
        for operand in keeping.get(term.kind, ()):
            found.append((unmoved(operand), {**choices, term: operand} if term.kind == EITHER else choices))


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
