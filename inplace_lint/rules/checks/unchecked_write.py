"""IPL301: a write changes a saved tensor without torch noticing, so gradients are wrong."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import advice, messages, wording
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import faults_of, label_earlier_steps, stale_hazard
from inplace_lint.tape import axes
from inplace_lint.tape.conflicts import Stale, refills_a_buffer
from inplace_lint.tape.events import DATA, Tape, Tensor
from inplace_lint.tape.operands import SliceValue

DOC = """\
## What it finds

A write to a saved tensor that gets past the version check:

- through `.data`, which has a version counter of its own, or by an optimizer that updates `p.data`;
- by an optimizer step with `fused=True`;
- to a tensor saved inside `checkpoint(use_reentrant=False)`, or under `saved_tensors_hooks` that do not copy.

A change that is undone before the backward is not reported, nor is one that may miss the saved part of a tensor.
Weights that a layer multiplies by a buffer in each call are taken to be masked, unless IPL151 is selected too.

## Why it matters

Nothing is raised. The backward computes with the new values, and training goes on with wrong gradients.

## Example

```python
out = torch.tanh(layer(x))
out.data *= 0.5
out.sum().backward()
```

## Use instead

```python
out = torch.tanh(layer(x))
out = out * 0.5
out.sum().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for fault in faults_of(tape, "unchecked"):
        stale = fault.stale
        assert stale is not None
        write = stale.write
        saver = wording.op_name(stale.save.saver)
        if not _changes_what_is_used(stale):
            continue
        is_step = write.kind == "step"
        change = None if is_step else f"{wording.writer(write)} changes {wording.written(write)}"
        message = messages.unchecked(change, saver, stale.unchecked)
        hazard = stale_hazard(fault, message, "but changed here, unnoticed", _help(stale))
        hazard.needs = "IPL151" if _masks_again(stale) else None
        if is_step:
            label_earlier_steps(tape, hazard)
        yield hazard


def _changes_what_is_used(stale: Stale) -> bool:
    """With no version check, only the values count."""
    save = stale.save
    write = stale.write
    may_be_disjoint = save.tensor.partial and write.tensor.partial and _path(save.tensor) != _path(write.tensor)
    may_be_disjoint = may_be_disjoint and not refills_a_buffer(save, write)
    is_unused = save.slot == "bias" or (save.slot.startswith("running_") and save.op.args.get("training") is not False)
    return write.changes_values and not may_be_disjoint and not is_unused


def _masks_again(stale: Stale) -> bool:
    """`self.weight.data *= self.mask`, in a layer that is called twice, changes nothing if the mask is 0 or 1."""
    op = stale.write.op
    is_scaling = op.name == "Tensor.mul_" and any(edge.tensor.storage.role == "buffer" for edge in op.inputs[1:])
    earlier = [other.op for other in stale.write.tensor.storage.writes if other.time < stale.save.time]
    return is_scaling and bool(earlier) and earlier[-1].site.node is op.site.node


def _path(tensor: Tensor) -> list[object]:
    """How a handle is cut from its storage. Equal paths give the same elements."""
    path: list[object] = []
    while tensor.base is not None:
        if (op := tensor.made_by) is not None and op.name == "Tensor.__getitem__":
            parts = axes.parts_of(op.args.get("index"))
            path += ((it.lower, it.upper, it.step) if isinstance(it, SliceValue) else it for it in parts)
        elif op is not None and op.name not in (DATA, "Tensor.detach"):
            path.append((op, tensor.output))
        tensor = tensor.base
    return path


def _help(stale: Stale) -> str:
    if stale.write.kind == "step":
        return advice.reorder("this step", "that loss")
    if stale.write.tensor.storage.role in ("parameter", "buffer"):
        return advice.for_update(wording.op_name(stale.save.saver))
    if stale.unchecked == "data":
        return advice.WITHOUT_DATA
    return wording.out_of_place(stale.write)


RULE = Rule(
    code="IPL301",
    name="unchecked-write",
    level="error",
    summary="A write changes a saved tensor without torch noticing, so gradients are wrong.",
    doc=DOC,
    check=check,
)
