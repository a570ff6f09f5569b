"""IPL405: an epsilon rounds away, so it guards nothing."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.numerics.sinks import Numerics
from inplace_lint.ops.optimizers import DEFAULT_EPS
from inplace_lint.ops.precision import LIMITS, rounded
from inplace_lint.rules.non_finite import cures, epsilons
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.tape.dtypes import HALVES
from inplace_lint.tape.events import Tape
from inplace_lint.tape.operands import Symbol

DOC = """\
## What it finds

A log, root, division, `acos`, `asin` or `atanh` that is safe only thanks to a constant which rounding undoes:

- `1 - 1e-8` and `1 + 1e-12` are exactly 1 in float32;
- after a cast or under autocast, `1 - 1e-6` is exactly 1 in half precision, and `1e-8` is exactly 0 in float16;
- TensorFlow can fold `1 - p + eps` into `(1 + eps) - p`. Eager torch keeps the order as written, which is safe.

Also Adam, or one of its relatives, on weights that `half()` has made float16. Its default `eps` is 0 there, and the
square of a small gradient is too, so the first steps turn weights to NaN.

## Why it matters

The code looks guarded, so it is the last place where anyone looks for the NaN.

## Example

```python
p = torch.sigmoid(layer(x)).clamp(1e-8, 1 - 1e-8)
loss = -torch.log(1 - p).mean()
```

## Use instead

```python
p = torch.sigmoid(layer(x)).clamp(1e-6, 1 - 1e-6)
loss = -torch.log(1 - p).mean()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    yield from _of_optimizers(tape)
    numerics = Numerics.of(tape)
    for case in epsilons.unguarded_cases(numerics):
        sink, (constant, user), reason = case.sink, case.point.lost[0], epsilons.rounding(case)
        helps = [f"use an epsilon of {LIMITS[user.precision].eps:.0e} or more".replace("e-0", "e-")]
        if constant in numerics.lifter.build.folded:
            reason = f"TensorFlow can add the constants first, and {reason}"
            helps = ["guard with `tf.maximum(1 - p, eps)`, which cannot be regrouped"]
        if user.precision in HALVES:
            helps.append("call `float()` on the value first")
        if sink.family == "log" and "sigmoid" in case.point.kinds:
            helps.append("use `logsigmoid` of the logits")
        # Autocast may widen the sink alone, and a bound chosen for that would round away too.
        remedy = cures.kept_in_domain(sink) if sink.term.precision == user.precision else None
        if remedy:
            helps.append(cures.in_domain(sink))
        message = f"{case.outcome} {case.where}, because {reason}"
        yield case.hazard(message, "its epsilon rounds away", "; or ".join(helps), remedy, epsilons.labels(case))


def _of_optimizers(tape: Tape) -> Iterator[Hazard]:
    for optimizer, step in tape.training.half_steps.items():
        name = (optimizer.name or "").rpartition(".")[2]
        eps = optimizer.options.get("eps", DEFAULT_EPS.get(name))
        eps = eps.default if isinstance(eps, Symbol) else eps
        is_lost = name in DEFAULT_EPS and isinstance(eps, float) and eps and not rounded(eps, "float16")
        if is_lost and optimizer.site and not optimizer.options.get("fused") and (guard := tape.feasible(step.guard)):
            yield Hazard(
                optimizer.site,
                f"`{name}` can turn float16 weights to NaN, because its `eps` rounds to 0 in float16",
                "its epsilon rounds away",
                "keep the weights in float32, and run the model under `torch.autocast` with a `GradScaler`",
                guard,
                [
                    Label("defined", "the weights become float16 here", step.cast),
                    Label("write", "a small gradient is divided by 0 here", step.site),
                ],
            )


RULE = Rule(
    code="IPL405",
    name="vanishing-eps",
    level="warning",
    summary="An epsilon rounds away, so it guards nothing.",
    doc=DOC,
    check=check,
)
