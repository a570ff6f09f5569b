"""IPL454: the argument of a log or a root is not known to be in its domain."""

from __future__ import annotations

import math
from collections.abc import Iterator

from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import SATURATING
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CONSTANTS, EITHER, NUMBER, Term
from inplace_lint.rules.non_finite import cures, phrasing
from inplace_lint.rules.non_finite.cases import Case, case_at, normalizes
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op, Tape

DOC = """\
## What it finds

Any other log, root, fractional power, `acos`, `asin` or `atanh` whose argument has no epsilon, no clamp, no `where`
and no test before it, and whose range includes a value at which the result or its gradient is not finite.

It also finds a saturating value raised to an exponent that the caller can set below 1, as in a focal loss.

## Why it matters

This is the list of places to read when a loss has turned NaN and the default rules have found nothing. Most of them
are safe for reasons that only the data shows, so the rule is opt-in.

## Example

```python
loss = torch.log(layer(x)).mean()
```

## Use instead

```python
loss = torch.log(layer(x).clamp(min=1e-12)).mean()
```
"""


ASSUMED_EXPONENT = 0.5


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    for sink in numerics.sinks("log", "root", "power", "arc"):
        has_exponent = sink.term.kind != "pow" or sink.term.operands[1].kind == NUMBER
        if case := _case(numerics, sink) if has_exponent else _with_fractional_exponent(numerics, sink):
            condition = "" if has_exponent else ", if the exponent is a fraction"
            yield _hazard(case, condition)
    for op in tape.ops:
        if kind_of(op) == "pow" and (case := _with_lower_exponent(numerics, op)):
            yield _hazard(case, ", if the exponent is set below 1")


def _hazard(case: Case, condition: str) -> Hazard:
    sink = case.sink
    message = f"{case.outcome} {case.where}{condition}"
    return case.hazard(message, "not known to be in its domain", cures.in_domain(sink), cures.kept_in_domain(sink))


def _case(numerics: Numerics, sink: Sink) -> Case | None:
    outside = {"log": (math.inf,), "arc": (2, -2)}.get(sink.family, (-1,))
    for value in (*sink.poles, *outside) if sink.family != "power" else outside:
        point = numerics.reach(sink, value)
        if point is None or not point.causes or point.patched or normalizes(numerics, sink, point):
            continue
        if case := case_at(numerics, sink, point):
            return case
    return None


def _with_fractional_exponent(numerics: Numerics, sink: Sink) -> Case | None:
    """A tensor of exponents is a tensor of weights. An unknown number is as likely to be whole."""
    exponent = sink.term.operands[1]
    if sink.argument.kind in CONSTANTS:
        return None
    if exponent.kind in CONSTANTS or exponent.kind == EITHER:
        return _saturated_base(numerics, sink.op, sink.argument)
    return _case(numerics, _as_root(numerics, sink.op, sink.argument))


def _with_lower_exponent(numerics: Numerics, op: Op) -> Case | None:
    """The exponent's default is known, but it is a parameter or an attribute."""
    nodes = phrasing.operand_nodes(op)
    function = op.site.function
    exponent = op.args.get("exponent", op.args.get("other"))
    if len(nodes) != 2 or function is None or not isinstance(exponent, (int, float)) or exponent < 1:
        return None
    is_parameter = isinstance(nodes[1], ir.Name) and any(param.name == nodes[1].id for param in function.params)
    term = numerics.lifter.result(op)
    if not (is_parameter or isinstance(nodes[1], ir.Attribute)) or not term.operands:
        return None
    return _saturated_base(numerics, op, term.operands[0])


def _saturated_base(numerics: Numerics, op: Op, base: Term) -> Case | None:
    sink = _as_root(numerics, op, base)
    point = numerics.at_pole(sink)
    return case_at(numerics, sink, point) if point is not None and point.kinds <= SATURATING else None


def _as_root(numerics: Numerics, op: Op, base: Term) -> Sink:
    build = numerics.lifter.build
    return Sink(op, "root", build.apply("pow", (base, build.number(ASSUMED_EXPONENT)), op), base)


RULE = Rule(
    code="IPL454",
    name="unguarded-log-or-root",
    level="warning",
    summary="The argument of a log or a root is not known to be in its domain.",
    doc=DOC,
    check=check,
    default=False,
)
