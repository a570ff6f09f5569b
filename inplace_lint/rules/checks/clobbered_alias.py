"""IPL302: a write silently changes a value that is still read under another name."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.syntax import ir
from inplace_lint.tape.conflicts import judged
from inplace_lint.tape.events import Op, Read, Tape, Tensor, Write

DOC = """\
## What it finds

An in-place activation or an augmented assignment that reads as if it made a new value, while the old value is
used later under another name. The classic case is a residual branch that starts with `ReLU(inplace=True)`, so
that the skip connection adds `relu(x)` and not `x`.

A statement such as `x.add_(y)` or `x[i] = y` plainly means to change `x`, and is left alone.

## Why it matters

Nothing is raised. The model computes something other than what its source says. Mending it changes the outputs of
weights that were trained with the fault, so keep it if you load such weights.

## Example

```python
hidden = layer(x)
out = hidden + critic(F.relu(hidden, inplace=True))
```

## Use instead

```python
hidden = layer(x)
out = hidden + critic(F.relu(hidden))
```
"""


_RECTIFIERS = ("relu", "leakyrelu", "leaky_relu", "elu", "celu", "rrelu")
_NON_NEGATIVE = ("relu", "relu6", "sigmoid", "softmax", "abs", "exp", "softplus")
_SIGN_KEEPING = ("pool", "dropout", "interpolate", "upsample", "pad", "cat", "mean", "shuffle", "clone", "add")
MAX_LOOK_BACK = 6


def check(tape: Tape) -> Iterator[Hazard]:
    """One layer that is applied in several places is one cause."""
    by_cause: dict[ir.Node, Hazard] = {}
    for hazard in _hazards(tape):
        assert hazard.write is not None
        first = by_cause.setdefault((hazard.write.op.layer_site or hazard.site).node, hazard)
        if first.site.node is not hazard.site.node:
            first.related.append(Label("via", "the same layer changes another value here", hazard.site))
    return iter(by_cause.values())


def _hazards(tape: Tape) -> Iterator[Hazard]:
    for read in tape.reads:
        if not read.tensor.superseded or not _uses_values(read):
            continue
        for write in read.tensor.superseded:
            if write.time < read.time and _is_surprising(write) and not _is_rectified_anyway(tape, write, read):
                guard, _ = judged(tape, tape.guards.all_of(write.guard, read.guard, _in_training(tape, write)))
                if guard:
                    yield _describe(write, read, guard)


def _in_training(tape: Tape, write: Write) -> int:
    """Code that handles plain data changes arrays in place on purpose, all the time."""
    return write.op.grad_mode if write.kind == "activation" else write.op.tracked


def _uses_values(read: Read) -> bool:
    op = read.op
    if op is None or op.form is None:
        return op is None
    name = op.name.rpartition(".")[2]
    if op.form.result == "python":
        return name in ("item", "tolist", "numpy")
    is_template = name.endswith("_as") and op.inputs[0].tensor is not read.tensor
    return not (is_template or name.endswith("_like") or name.startswith("new_"))


def _is_surprising(write: Write) -> bool:
    tensor = write.tensor
    site = write.op.site
    if not tensor.proven or tensor.storage.role in ("parameter", "buffer"):
        return False
    if tensor.storage.role == "foreign" and tensor.made_by is None and not tensor.history.doubt:
        return False  # nothing shows where it came from
    if write.kind == "augmented":
        # `row += 1` on a view, and `v /= n` on a loop's element, are meant to reach the owner.
        return not tensor.is_view and _result_is_used(write) and isinstance(site.node, ir.AugAssign)
    return _name(write.op) not in _RECTIFIERS or not _is_non_negative(tensor, MAX_LOOK_BACK)


def _is_rectified_anyway(tape: Tape, write: Write, read: Read) -> bool:
    """A rectifier changes only negative values. That is unseen if they all go on to a ReLU, as in a U-Net's skips."""
    if write.kind != "activation" or _name(write.op) not in _RECTIFIERS or read.op is None:
        return False
    carriers: set[Op] = set()
    pending = [read.op]
    consumers = _consumers(tape)
    for op in pending:
        if op in carriers or op.form is None or op.form.result == "python" or _name(op) in ("relu", "relu6"):
            continue
        if (op.form.result == "fresh" or op.form.writes) and not _name(op).startswith(("cat", "concat", "dropout")):
            return False
        carriers.add(op)
        pending += consumers.get(op, ())
    returned = (root.tensor for backward in tape.backwards for root in backward.roots)
    return not any(tensor.made_by in carriers and not tensor.superseded for tensor in returned)


@remembered
def _consumers(tape: Tape) -> dict[Op | None, list[Op]]:
    return grouped((edge.tensor.made_by, op) for op in tape.ops for edge in op.inputs if edge.guard)


def _result_is_used(write: Write) -> bool:
    return write.result is not None and write.result.was_read


def _name(op: Op) -> str:
    return wording.op_name(op).lower()


def _is_non_negative(tensor: Tensor, depth: int) -> bool:
    """Whether ReLU would change nothing. What unknown code made gets the benefit of the doubt."""
    op = tensor.made_by
    if op is None or op.form is None:
        return tensor.history.doubt == 0
    name = _name(op)
    if name in _NON_NEGATIVE:
        return True
    if op.form.result == "fresh" and not any(word in name for word in _SIGN_KEEPING):
        return False
    return depth == 0 or all(_is_non_negative(edge.tensor, depth - 1) for edge in op.inputs if edge.guard)


def _describe(write: Write, read: Read, guard: int) -> Hazard:
    site, others = wording.write_site(write)
    related = [Label("read", "the changed value is read here, under its old name", read.site), *others]
    related += wording.call_sites(write.op.site, read.site)
    message = f"{wording.writer(write)} changes {wording.written(write)}, which is still read under another name"
    return Hazard(site, message, "changed here", wording.out_of_place(write), guard, related, write=write, read=read)


RULE = Rule(
    code="IPL302",
    name="clobbered-alias",
    level="warning",
    summary="A write silently changes a value that is still read under another name.",
    doc=DOC,
    check=check,
)
