"""IPL202: an update of weights or buffers changes what a later backward needs."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.rules import advice, messages, wording
from inplace_lint.rules.rule import Hazard, Rule
from inplace_lint.rules.writes import Fault, faults_of, stale_hazard
from inplace_lint.tape.events import BROADCAST, LOAD_STATE, Tape

DOC = """\
## What it finds

A moving average or target-network update, weight clipping, `load_state_dict`, an embedding's `max_norm`, or a
write to a buffer or queue, between a forward pass that saved that state and its backward.

Before torch 2.12, DistributedDataParallel makes such a write itself: it broadcasts the buffers before each forward. So
two forwards of a model with BatchNorm before one backward get a warning, unless the installed torch is newer.

## Why it matters

The backward raises "one of the variables needed for gradient computation has been modified by an inplace
operation". Neither `no_grad` nor `detach()` hides a write, and a frozen network still saves its weights when
gradients flow through it. Writing through `.data` removes the error and leaves the gradients wrong.

## Example

```python
loss = critic(layer(x)).mean()
with torch.no_grad():
    critic.weight.mul_(0.99)
loss.backward()
```

## Use instead

```python
loss = critic(layer(x)).mean()
loss.backward()
with torch.no_grad():
    critic.weight.mul_(0.99)
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for fault in faults_of(tape, "state"):
        assert fault.write is not None and fault.save is not None and fault.backward is not None
        write = fault.write
        saver = wording.op_name(fault.save.saver)
        change = f"{wording.writer(write)} changes {wording.written(write)}"
        if BROADCAST in write.op.args:
            if "SyncBatchNorm" not in fault.save.op.name:
                yield _of_broadcast(fault, saver)
            continue
        help = advice.for_update(saver)
        if write.op.name == LOAD_STATE:
            change = "`load_state_dict` changes weights"
        elif write.op.args.get("max_norm") is not None:
            change = messages.RENORMALISES
            help = advice.for_lookup(saver)
        yield stale_hazard(fault, messages.saved_by(change, saver), "but changed here", help)


def _of_broadcast(fault: Fault, saver: str) -> Hazard:
    message = f"before this forward, DistributedDataParallel overwrites buffers that {saver} saved in the one before"
    help = (
        "pass `broadcast_buffers=False`, so that each rank keeps its own statistics; "
        "or convert the model with `SyncBatchNorm.convert_sync_batchnorm`, so that all ranks share them"
    )
    hazard = stale_hazard(fault, message, "but changed here", help)
    hazard.before_torch = (2, 12)
    hazard.level = "warning"
    return hazard


RULE = Rule(
    code="IPL202",
    name="state-write-before-backward",
    level="error",
    summary="An update of weights or buffers changes what a later backward needs.",
    doc=DOC,
    check=check,
)
