"""IPL451: a divisor is a norm, a sum or a deviation that can be zero or undefined."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics import protection
from inplace_lint.numerics.reaching import SATURATING, Cause, Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import nearest, unmoved
from inplace_lint.rules.non_finite import cures, phrasing
from inplace_lint.rules.non_finite.cases import case_at, value_case
from inplace_lint.rules.non_finite.slices import Slice
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.tape.events import Op, Tape

DOC = """\
## What it finds

Division by a norm, a sum, a mean, a maximum, a standard deviation or a range that has no epsilon, no clamp and no
test before it. A test of the total over a batch does not guard the divisor of each sample.

It also finds division by the unbiased `std` or `var` over a batch, which is NaN for one element whatever is added.

## Why it matters

An empty mask, a node without neighbours or a last minibatch of one is rare enough to pass every test. The rule is
opt-in, because only the data can tell whether that happens.

## Example

```python
mask = (x > 0).float()
loss = (layer(x) * mask).sum() / mask.sum()
```

## Use instead

```python
mask = (x > 0).float()
loss = (layer(x) * mask).sum() / mask.sum().clamp(min=1)
```
"""


_REDUCTIONS = frozenset(("sum", "mean", "norm", "std", "var", "spread", "amax"))


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("division", "root"):
        if sink.has_finite_value_at_pole:  # `rsqrt` divides, and `sqrt` does not
            continue
        if hazard := _of_zero(numerics, sink) or _of_one_element(numerics, sink):
            yield hazard


def _of_zero(numerics: Numerics, sink: Sink) -> Hazard | None:
    point = numerics.at_pole(sink)
    if point is None or point.kinds & SATURATING or _REDUCTIONS.isdisjoint(term.kind for term in point.through):
        return None
    case = case_at(numerics, sink, point)
    if case is None:
        return None
    least = "1" if point.kinds == {"mask"} and unmoved(sink.argument).kind == "sum" else cures.least(sink)
    advice = cures.in_domain(sink)
    remedy = cures.kept_in_domain(sink)
    if numerics.ranges.of(sink.argument)[0] >= 0:
        advice = f"clamp the divisor: `clamp(min={least})`" + ("; or use `normalize`" if "norm" in point.kinds else "")
        remedy = cures.on_argument(sink, "clamp the divisor", f"{{x}}.clamp(min={least})")
    return case.hazard(f"{case.outcome}: the divisor is 0 {case.where}", "divides by 0", advice, remedy)


def _of_one_element(numerics: Numerics, sink: Sink) -> Hazard | None:
    deviation = next((term for term in nearest(sink.argument, 6) if term.kind in ("std", "var")), None)
    op = deviation.op if deviation else None
    if deviation is None or op is None or not _is_unbiased_over_batch(op):
        return None
    subjects = phrasing.operand_nodes(op)[:1]
    if protection.is_tested(op.site, subjects, protection.sizes_in):
        return None
    point = Point(sink.op.guard, (Cause("single", deviation, deviation.operands[0], 1),))
    case = value_case(numerics, Slice(numerics, sink, point))
    if case is None:
        return None
    message = f"this division can be NaN {case.where}, because the unbiased `{deviation.kind}` of one element is NaN"
    advice = "skip this for a single element, or pass `correction=0`; an epsilon does not help"
    return case.hazard(message, "divides by NaN", advice, None)


def _is_unbiased_over_batch(op: Op) -> bool:
    """Other dimensions are features, of which there are always several."""
    args = op.args
    dim = args.get("dim", args.get("axis"))
    return (
        dim is not False and dim in (None, 0) and args.get("unbiased", True) is True and args.get("correction", 1) == 1
    )


RULE = Rule(
    code="IPL451",
    name="unguarded-division",
    level="warning",
    summary="A divisor is a norm, a sum or a deviation that can be zero or undefined.",
    doc=DOC,
    check=check,
    default=False,
)
