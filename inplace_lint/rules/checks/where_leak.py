"""IPL404: a `where` hides a non-finite branch from the value but not from the gradient."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.ranges import Ranges
from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Numerics, Sink, sink_of
from inplace_lint.numerics.terms import COMPARISONS, CONSTANTS, FREE, NETWORK, NUMBER, Term, below, dependence, nearest
from inplace_lint.ops.precision import LIMITS
from inplace_lint.rules.non_finite import cures, phrasing
from inplace_lint.rules.non_finite.cases import Case, gradient_case
from inplace_lint.rules.non_finite.slices import CLOSED, Slice
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import Op, Tape

DOC = """\
## What it finds

A root, log, division, `exp`, `acos`, `asin` or `atanh` in one branch of a `where` or a `masked_fill`, at an input for
which the condition picks the other branch, where a gradient flows.

A division in a function that nothing shows to be trained, such as a metric, is reported only if IPL454 is selected too.
So is an op on a total, of which the condition tests single elements.

## Why it matters

Both branches are computed for every element, and so are their gradients. The branch that was not picked gets a
gradient of 0, and 0 times an infinite slope is NaN.

## Example

```python
h = layer(x)
out = torch.where(h > 0, h.sqrt(), 0.0)
out.sum().backward()
```

## Use instead

```python
h = layer(x)
out = torch.where(h > 0, torch.where(h > 0, h, 1.0).sqrt(), 0.0)
out.sum().backward()
```
"""


_TERMS_PER_STEP = 8


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for op in numerics.selections if numerics.has_sinks else ():
        selection = numerics.lifter.result(op)
        for branch in (1, 2) if selection.kind == "where" else ():
            # In `1 / sqrt(x)` both ops fail. The first is the one to mend.
            cases = (_leak(numerics, op, selection, branch, *pair) for pair in _sinks_in(numerics, selection, branch))
            if case := next(filter(None, cases), None):
                selector = "`where`" if kind_of(op) == "where" else "the mask"
                yield case.hazard(
                    f"the gradient of {phrasing.sink_name(case.sink)} can be NaN {case.where}, "
                    f"although {selector} drops the value there",
                    "computed for every element",
                    f"{cures.in_domain(case.sink)}; or mask it too: `where(ok, f(where(ok, x, 1)), other)`",
                    cures.kept_in_domain(case.sink),
                    [Label("via", "this hides the value, but not the gradient", op.site)],
                    is_remote=_is_remote(case),
                )


def _is_remote(case: Case) -> bool:
    """A ratio with a fallback is how metrics are written. A total fails only where all its elements are dropped."""
    subject = case.point.causes[0].subject
    between = below(case.sink.argument, until=lambda term: term is subject)
    depends = dependence({subject})
    is_of_a_total = any(
        it.kind in ("sum", "mean", "var", "std") and it is not subject and depends(it) for it in between
    )
    is_metric = (case.training, case.sink.family) == ("possible", "division")
    return case.training == "unlikely" or is_metric or is_of_a_total


def _sinks_in(numerics: Numerics, selection: Term, branch: int) -> list[tuple[Sink, Term]]:
    """The sinks of a branch, each with the nearest term that it shares with the condition.

    A condition that looks at a sink's own result is a repair.
    """
    if not selection.operands[branch].operands:
        return []
    tested = dict.fromkeys(term for term in below(selection.operands[0]) if term.kind not in CONSTANTS)
    terms = list(below(selection.operands[branch], until=lambda term: term in tested or term.kind in CLOSED))
    numerics.tape.budget.spend((len(tested) + len(terms)) // _TERMS_PER_STEP)
    is_tested = dependence(tested)
    found = []
    for term in terms:
        sink = sink_of(term, term.op) if term.op and term not in tested else None
        if sink is not None and sink.family != "softmax" and is_tested(sink.argument):
            inside = set(below(sink.argument, until=tested.__contains__))
            numerics.tape.budget.spend(len(inside) // _TERMS_PER_STEP)
            found.append((sink, next(each for each in tested if each in inside)))
    return sorted(found, key=lambda pair: pair[0].op.time)


def _leak(numerics: Numerics, op: Op, selection: Term, branch: int, sink: Sink, subject: Term) -> Case | None:
    condition = selection.operands[0]
    if sink.term.kind == "pow" and sink.term.operands[1].kind != NUMBER:
        return None
    if _is_threshold(subject, condition):
        return None
    overflow = LIMITS[sink.term.precision].exp_overflow
    for value in (0, 1, -1, *((overflow, -overflow) if sink.family == "exp" else ())):
        argument = Ranges({subject: value}).value_of(sink.argument)
        if argument is None or not sink.has_bad_slope(argument):
            continue
        found = numerics.reach(sink, value, subject)
        if found is None or (sink.family == "power" and not _is_signed(subject)):
            continue
        guard = numerics.tape.guards.both(found.guard, op.guard)
        piece = Slice(numerics, sink, Point(guard, (Cause("tested", subject, subject, value),)), selection)
        is_dropped = piece.values.value_of(condition) == branch - 1 and piece.is_finite_up_to(condition)
        if (
            is_dropped
            and not _fails_too(selection.operands[3 - branch], subject, value)
            and piece.feeds(selection.operands[branch])
        ):
            return gradient_case(numerics, piece, op)
    return None


def _fails_too(chosen: Term, subject: Term, value: float) -> bool:
    """`log(1 - exp(x))` has no value at 89 in either of its two forms, so no caller passes that."""
    ranges = Ranges({subject: value})
    sinks = (sink_of(term, term.op) for term in below(chosen, until=lambda term: term is subject) if term.op)
    arguments = ((sink, ranges.value_of(sink.argument)) for sink in sinks if sink and sink.family in ("log", "root"))
    return any(argument is not None and sink.is_outside_domain(argument) for sink, argument in arguments)


def _is_threshold(subject: Term, condition: Term) -> bool:
    """The `beta` of `error < beta` is a setting, unless something shows that it is a tensor."""
    if subject.kind != FREE or (subject.tensor is not None and subject.tensor.proven):
        return False
    comparisons = (term.operands for term in below(condition) if term.kind in COMPARISONS)
    return any(right is subject and left.kind not in CONSTANTS for left, right in comparisons)


def _is_signed(term: Term) -> bool:
    """A power above 1 fails only for negative numbers, and the images that it is used on have none."""
    return any(each.kind == NETWORK for each in nearest(term, 4))


RULE = Rule(
    code="IPL404",
    name="where-leak",
    level="warning",
    summary="A `where` hides a non-finite branch from the value but not from the gradient.",
    doc=DOC,
    check=check,
)
