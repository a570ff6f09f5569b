"""IPL401: a root's argument reaches zero, where its gradient is not finite."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics import protection
from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import LARGEST_GUARD, SATURATING, Cause, Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CONSTANTS, MASKS, Term, is_total, nearest, unmoved
from inplace_lint.rules.non_finite import cures
from inplace_lint.rules.non_finite.cases import Case, case_at, normalizes
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import GRADIENT, Op, Tape

DOC = """\
## What it finds

`sqrt`, `hypot` or a power below 1 whose argument reaches zero by construction, where a gradient flows: a
sum of squares, a variance, a clamp at zero, `1 - cosine ** 2` or a saturated sigmoid.

`norm`, `cdist`, `std` and a root straight after `relu` have finite gradients at zero, and are not reported. A vector
that is divided by its own length with no epsilon at all is left to IPL451.

The [remote cases](../non-finite.md), such as a vector that only chance could make all zero, are reported
only if IPL454 is selected too.

## Why it matters

The value is 0 and looks healthy. The slope is infinite, so one flat patch or one pair of equal vectors puts NaN into
every weight. An epsilon added after the root does not help.

## Example

```python
length = torch.sqrt((layer(x) ** 2).sum(dim=1)) + 1e-8
length.sum().backward()
```

## Use instead

```python
length = torch.sqrt((layer(x) ** 2).sum(dim=1) + 1e-8)
length.sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("root"):
        point = numerics.at_pole(sink)
        if point is None or not point.is_constructed or not point.kinds.isdisjoint(("mask", "relu")):
            continue
        late = _late_epsilon(numerics, sink)
        if (point.patched and late is None) or _is_for_opt_in_rules(sink, point) or normalizes(numerics, sink, point):
            continue
        if case := case_at(numerics, sink, point, needs_gradient=True):
            related = [Label("via", "an epsilon after the root comes too late", late.site)] if late else []
            message = f"{case.outcome}: its argument is 0 {case.where}"
            # An epsilon shows that the author expects a zero.
            is_remote = case.training == "unlikely" or (late is None and _is_unlikely(case))
            yield case.hazard(message, "no finite slope at 0", *_cure(sink, point), related, is_remote=is_remote)


def _cure(sink: Sink, point: Point) -> tuple[str, Remedy | None]:
    least = cures.least(sink)
    tighter = cures.tighter_clamp(sink, point)
    if "cosine" in point.kinds:  # rounding can take the argument below zero
        return cures.in_domain(sink), tighter or cures.kept_in_domain(sink)
    advice = f"put the epsilon inside the root: `sqrt(x + {least})`"
    if "clamp" in point.kinds:
        advice = f"clamp above zero, as in `clamp(min={least})`, or {advice}"
    elif point.kinds == {"square"} and sink.argument.kind == "sum" and sink.term.library is None:
        advice += "; or use `torch.linalg.vector_norm`, whose gradient at 0 is 0"
    return advice, tighter or cures.on_argument(sink, "add an epsilon inside the root", f"{{x}} + {least}")


def _is_unlikely(case: Case) -> bool:
    """Whether it takes a whole batch of zeros, or a vector that nothing suggests is zero, or may have no gradient."""
    subjects = [unmoved(cause.subject) for cause in case.point.causes]
    if "clamp" in case.point.kinds or any(map(_starts_at_zero, subjects)):
        return False
    is_of_vectors = case.point.kinds <= {"square", "abs"} and any(
        it.kind in ("sum", "mean") for it in case.point.through
    )
    is_by_chance = is_of_vectors and not any(map(_vanishes_whole, subjects))
    return case.training != "shown" or is_total(case.sink.argument) or is_by_chance


def _vanishes_whole(term: Term) -> bool:
    """A difference does for equal vectors, the slope of a flat critic, and what is masked or rectified."""
    if term.kind == "sub" or (term.op is not None and term.op.name == GRADIENT):
        return True
    return any(each.kind in ("relu", "where", *MASKS) for each in nearest(term, 3))


def _starts_at_zero(term: Term) -> bool:
    tensor = term.tensor
    maker = tensor.made_by if tensor is not None and not tensor.storage.writes else None
    return maker is not None and kind_of(maker) == "zeros"


def _late_epsilon(numerics: Numerics, sink: Sink) -> Op | None:
    for later, _, route in protection.uses(numerics.tape, sink.op):
        if kind_of(later) in ("add", "clamp", "maximum") and all(kind_of(op) == "view" for op in route):
            operands = numerics.lifter.result(later).operands
            if any(each.kind in CONSTANTS and 0 < each.low <= LARGEST_GUARD for each in operands):
                return later
    return None


def _is_for_opt_in_rules(sink: Sink, point: Point) -> bool:
    """Zeros that only the opt-in rules report: an underflow, a largest element, or the norm in a division."""
    if any(_is_of_weights(point, cause) or (cause.kind in SATURATING and cause.value < 0) for cause in point.causes):
        return True
    is_division = not sink.has_finite_value_at_pole and point.kinds == {"square"}
    return is_division or any(term.kind == "amax" for term in point.through)


def _is_of_weights(point: Point, cause: Cause) -> bool:
    """Weights are not all zero, unless they start so."""
    subject = unmoved(cause.subject)
    subject = unmoved(point.choices.get(subject, subject))
    is_weight = subject.tensor is not None and subject.tensor.storage.role == "parameter"
    return is_weight and cause.kind != "clamp" and not _starts_at_zero(subject)


RULE = Rule(
    code="IPL401",
    name="singular-root",
    level="warning",
    summary="A root's argument reaches zero, where its gradient is not finite.",
    doc=DOC,
    check=check,
)
