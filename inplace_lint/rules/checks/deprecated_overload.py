"""IPL501: a call passes a scalar factor by position, which torch has deprecated."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
from inplace_lint.rules.remedy import Rearrange, Remedy
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import LEGACY_OVERLOAD, Op, Tape

DOC = """\
## What it finds

`add_(scalar, tensor)`, `addcmul_(scalar, a, b)` and the same form of `sub`, `addcdiv`, `addmm`, `addmv`, `addr`,
`addbmm` and `baddbmm`.

## Why it matters

Torch warns "This overload of add_ is deprecated". The warning often stands right above an unrelated traceback and
takes the blame for it. The call itself does not break autograd.

## Example

```python
x.add_(0.1, torch.ones(4))
```

## Use instead

```python
x.add_(torch.ones(4), alpha=0.1)
```
"""


_SCALARS = ("alpha", "beta", "value")
_FACTORS = {
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "addr": ("vec1", "vec2"),
    "addbmm": ("batch1", "batch2"),
    "baddbmm": ("batch1", "batch2"),
}


def check(tape: Tape) -> Iterator[Hazard]:
    for op in tape.ops:
        if LEGACY_OVERLOAD in op.args and isinstance(call := op.site.node, ir.Call):
            message = (
                f"this overload of `{op.name.rpartition('.')[2]}`, with a scalar before the tensors, is deprecated"
            )
            help = "pass the tensors first, and each scalar by keyword"
            yield Hazard(op.site, message, "", help, op.guard, op=op, remedy=_with_keywords(op, call))


def _with_keywords(op: Op, call: ir.Call) -> Remedy | None:
    names = _parameters(op, len(call.args))
    is_starred = any(isinstance(arg, ir.Starred) for arg in call.args)
    if names is None or is_starred or any(keyword.name != "out" for keyword in call.keywords):
        return None
    first = next(place for place, name in enumerate(names) if name in _SCALARS)
    moved = list(zip(call.args, names, strict=True))[first:]
    scalars = [(arg, name) for arg, name in moved if name in _SCALARS]
    # In `x.add_(draw(), torch.randn(2))` the order counts, so all the arguments keep their places and get keywords.
    has_effects = any(isinstance(node, (ir.Call, ir.Walrus, ir.Yield)) for arg, _ in moved for node in walk(arg))
    if not has_effects or all(isinstance(arg, ir.Const) for arg, _ in scalars):
        moved = scalars
    title = f"pass {wording.listed([f'`{name}=`' for _, name in moved])} by keyword"
    change = Rearrange(op.site.path, call.at, moved=tuple((arg.at, name) for arg, name in moved))
    return Remedy(title, (change,), help=title, safe=True)


def _parameters(op: Op, count: int) -> tuple[str, ...] | None:
    """Today's names for the positional arguments of an old overload."""
    name = op.name.rpartition(".")[2].rstrip("_")
    subject = () if op.name.startswith("Tensor.") else ("input",)
    if name in ("add", "sub"):
        overloads = [(*subject, "alpha", "other")]
    elif name in ("addcmul", "addcdiv"):
        overloads = [(*subject, "value", "tensor1", "tensor2")]
    else:  # in the matrix products, a lone scalar scales the input
        overloads = [("beta", *subject, *_FACTORS[name]), ("beta", *subject, "alpha", *_FACTORS[name])]
    return next((overload for overload in overloads if len(overload) == count), None)


RULE = Rule(
    code="IPL501",
    name="deprecated-overload",
    level="warning",
    summary="A call passes a scalar factor by position, which torch has deprecated.",
    doc=DOC,
    check=check,
)
