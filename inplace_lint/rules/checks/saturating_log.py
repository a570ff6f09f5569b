"""IPL402: a log is taken of a function that saturates."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint.numerics.reaching import LABEL, SATURATING, Cause, Point, softplus_exponent
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CONSTANTS, below
from inplace_lint.ops.precision import LIMITS
from inplace_lint.rules.non_finite import cures
from inplace_lint.rules.non_finite.cases import Case, case_at
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.events import Tape

DOC = """\
## What it finds

The log of `softmax`, `sigmoid`, `1 - sigmoid` or `1 - tanh ** 2`, however far apart the two are, and
`log(1 + exp(x))` of an `x` that has no upper bound. An `x` that is made of weights alone is reported only if IPL454 is
selected too. The two logs of a binary cross-entropy are one finding.

## Why it matters

In float32, `1 - sigmoid(x)` is exactly 0 from `x = 17`, `1 - tanh(x) ** 2` from 9.1, and a softmax from a gap of 104
between logits. `exp` overflows at 89. Training makes a model confident, so the loss turns infinite after some epochs.

## Example

```python
loss = -torch.log(1 - torch.sigmoid(layer(x))).mean()
```

## Use instead

```python
loss = -torch.nn.functional.logsigmoid(-layer(x)).mean()
```
"""


# By the function and whether it saturates upwards: the name of the stable form, and its spelling.
_STABLE = {
    ("sigmoid", False): ("logsigmoid", "{F}.logsigmoid({x})"),
    ("sigmoid", True): ("logsigmoid", "{F}.logsigmoid(-{x})"),
    ("softmax", False): ("log_softmax", "{F}.log_softmax({x}{rest})"),
    ("tanh", True): ("softplus", "2 * (0.6931471805599453 - {x} - {F}.softplus(-2 * {x}))"),
}
_HELP = {
    ("sigmoid", False): "use `logsigmoid(x)` of the logits, or `binary_cross_entropy_with_logits`",
    ("sigmoid", True): "use `logsigmoid(-x)` of the logits, or `binary_cross_entropy_with_logits`",
    (
        "softmax",
        False,
    ): "use `log_softmax` or `cross_entropy` of the logits, and `logsumexp` for a sum of probabilities",
    ("tanh", True): "write `log(1 - tanh(x) ** 2)` as `2 * (log(2) - x - softplus(-2 * x))`",
}
_HELP_FOR_BOTH = "use `logsigmoid(x)` and `logsigmoid(-x)` of the logits, or `binary_cross_entropy_with_logits`"
_OR = "; or "


def check(tape: Tape) -> Iterator[Hazard]:
    numerics = Numerics.of(tape)
    sides: dict[object, dict[bool, Hazard]] = {}
    for sink in numerics.sinks("log"):
        point = numerics.at_pole(sink)
        hazard = _of_saturation(numerics, sink, point) if point else None
        if hazard and point and point.causes[0].kind == "sigmoid":
            pair = sides.setdefault((hazard.site.statement, hazard.needs), {})
            if pair.setdefault(point.causes[0].value > 0, hazard).site.node is hazard.site.node:
                continue
        if hazard := hazard or _of_overflow(numerics, sink):
            yield hazard
    for pair in sides.values():
        yield _with_other_side(pair[True], pair[False]) if len(pair) == 2 else next(iter(pair.values()))


def _with_other_side(upper: Hazard, lower: Hazard) -> Hazard:
    """The two logs of a cross-entropy have one cause. That of `1 - p` fails far sooner."""
    upper.related.append(Label("via", "this log can be -inf too, where the sigmoid gives 0", lower.site))
    clamps = dict.fromkeys(way for side in (upper, lower) for way in side.help.split(_OR)[1:])
    upper.help = _OR.join((_HELP_FOR_BOTH, *clamps))
    if upper.remedy and lower.remedy:
        upper.remedy = replace(upper.remedy, changes=upper.remedy.changes + lower.remedy.changes)
    return upper


def _of_saturation(numerics: Numerics, sink: Sink, point: Point) -> Hazard | None:
    if not point.kinds <= SATURATING | {LABEL} or not (case := case_at(numerics, sink, point)):
        return None
    cause = point.causes[0]
    form = (cause.kind, cause.value > 0)
    remedy = cures.fused(sink, cause.term.op, *_STABLE[form]) if form in _STABLE and _is_plain(sink, cause) else None
    message = f"{case.outcome}: {cause.kind} saturates in {cause.term.precision} {case.where}"
    advice = _OR.join(filter(None, (_HELP.get(form), None if remedy else cures.in_domain(sink))))
    return case.hazard(
        message, "the log of 0", advice, remedy or cures.kept_in_domain(sink), is_remote=_is_remote(case)
    )


def _is_remote(case: Case) -> bool:
    """Weights alone, as in `softmax(self.mixture)`, move too slowly to saturate."""
    ends = (term for term in below(case.point.causes[0].subject) if not term.operands and term.kind not in CONSTANTS)
    is_of_weights = all(
        term.tensor is not None and term.tensor.storage.role in ("parameter", "buffer") for term in ends
    )
    return case.training == "unlikely" or is_of_weights


def _is_plain(sink: Sink, cause: Cause) -> bool:
    """Whether the log's argument is exactly what the stable form stands for."""
    term = sink.argument
    if sink.term.kind != "log" or cause.term.kind != cause.kind:
        return False
    if cause.value < 0:
        return term is cause.term
    if term.kind != "sub" or not term.operands[0].is_number(1):
        return False
    term = term.operands[1]
    return term.kind == "square" and term.operands[0] is cause.term if cause.kind == "tanh" else term is cause.term


def _of_overflow(numerics: Numerics, sink: Sink) -> Hazard | None:
    argument = sink.argument
    if sink.term.kind == "log1p":
        exponent = argument.operands[0] if argument.kind == "exp" else None
    else:
        exponent = softplus_exponent(argument)
    limit = LIMITS[argument.precision].exp_overflow
    if exponent is None or numerics.ranges.of(exponent)[1] < limit or not numerics.reach(sink, limit, exponent):
        return None
    exp = next(term for term in below(argument) if term.kind == "exp")
    case = case_at(numerics, sink, Point(sink.op.guard, (Cause("overflow", exp, exponent, limit),)))
    if case is None:
        return None
    is_natural = sink.term.kind in ("log", "log1p")
    remedy = cures.fused(sink, exp.op, "softplus", "{F}.softplus({x})") if is_natural else None
    message = f"{case.outcome}: `exp` overflows {argument.precision} {case.where}"
    return case.hazard(
        message,
        "the log of inf",
        "use `softplus(x)` for `log(1 + exp(x))`",
        remedy,
        is_remote=_is_remote(case),
    )


RULE = Rule(
    code="IPL402",
    name="saturating-log",
    level="warning",
    summary="A log is taken of a function that saturates.",
    doc=DOC,
    check=check,
)
