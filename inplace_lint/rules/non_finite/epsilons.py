"""Sinks whose guard against a singular point is undone by rounding."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.numerics.terms import Term
from inplace_lint.ops.precision import rounded
from inplace_lint.rules.non_finite.cases import Case, case_at
from inplace_lint.rules.rule import Label


def unguarded_cases(numerics: Numerics) -> Iterator[Case]:
    for sink in numerics.sinks("log", "root", "arc", "division"):
        point = numerics.at_pole(sink)
        if point is not None and point.lost and (case := case_at(numerics, sink, point)):
            yield case


def rounding(case: Case) -> str:
    """Such as "`1 - 1e-8` rounds to 1 in float32"."""
    constant, user = case.point.lost[0]
    return f"{_spelled(constant.low)} rounds {_result(constant, user)} in {user.precision}"


def labels(case: Case) -> list[Label]:
    op = case.point.lost[0][1].op
    is_elsewhere = op is not None and op.site.statement is not case.sink.op.site.statement
    return [Label("defined", "the epsilon is lost here", op.site)] if op and is_elsewhere else []


def _spelled(value: float) -> str:
    whole = round(value)
    rest = f"{abs(value - whole):.2g}".replace("e-0", "e-")
    return f"`{whole} {'+' if value > whole else '-'} {rest}`" if whole else f"`{'-' if value < 0 else ''}{rest}`"


def _result(constant: Term, user: Term) -> str:
    value = rounded(constant.low, user.precision)
    return f"to {value:g}" if value % 1 == 0 else "away in the sum"
