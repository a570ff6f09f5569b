"""IPL204: a backward runs through a graph that an earlier one freed."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.findings import BUILT_ONCE
from inplace_lint.rules import messages, wording
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.syntax import ir
from inplace_lint.tape.conflicts import Freed, freed_graphs, passes
from inplace_lint.tape.events import Op, Site, Tape

DOC = """\
## What it finds

Two calls of `backward` or `torch.autograd.grad` that run the same op, when that op saved something and the first
call did not retain it. Often a value is computed once, outside the loop that uses it.

## Why it matters

The second call raises "Trying to backward through the graph a second time". That message suggests
`retain_graph=True`, which is right only if no step comes between the two; otherwise it leads to IPL201.

## Example

```python
features = torch.tanh(layer(x))
for _ in range(2):
    critic(features).mean().backward()
```

## Use instead

```python
features = torch.tanh(layer(x)).detach()
for _ in range(2):
    critic(features).mean().backward()
```
"""


def check(tape: Tape) -> Iterator[Hazard]:
    for freed in freed_graphs(tape):
        earlier = freed.earlier
        backward = freed.backward
        is_for_a_caller = earlier.assumed and backward.assumed and freed.carry is None and freed.certain
        if is_for_a_caller and (site := _in_constructor(freed.op)):
            yield _built_once(freed, site)
        # With no real caller in sight, a cached graph may be one that the caller refreshes.
        if freed.carry is not None or earlier.assumed or (backward.assumed and tape.kind not in ("forward", "loss")):
            continue
        if not backward.assumed:
            yield _at_the_second(freed)
        elif not _leaves_the_choice(earlier.site.node):
            yield _at_the_first(freed)


def _leaves_the_choice(call: ir.Node) -> bool:
    """With `create_graph=training`, a caller that wants the graph asks for it."""
    keywords = call.keywords if isinstance(call, ir.Call) else ()
    return any(it.name in ("retain_graph", "create_graph") and not isinstance(it.value, ir.Const) for it in keywords)


def _in_constructor(op: Op) -> Site | None:
    """The line of `__init__` that keeps an op's result. A caller can run `self.refresh()` again, but not that."""
    for site in reversed(wording.chain(op.site)) if all(it.loop for it in passes(op.site).values()) else ():
        if site.function is None:
            break
        if site.function.name == "__init__":
            return site if site is op.site or isinstance(site.statement, (ir.Assign, ir.Declare)) else None
        if site.function.assigned_attributes:
            break
    return None


def _built_once(freed: Freed, site: Site) -> Hazard:
    op = freed.op
    backward = freed.backward
    message = "`__init__` builds this part of the graph once, and the first training step frees it"
    help = "keep the weights, and compute this from them in `forward`"
    if backward.site.function is not None and backward.site.function.name == "__getitem__":
        help = "compute this under `torch.no_grad()`, if it is data; or in the model's `forward`, to train its weights"
    related = [wording.backward_label(backward, site)]
    if site is not op.site:
        related.append(Label("saved", f"{wording.op_name(op)} saves tensors here", op.site))
    return Hazard(
        site,
        message,
        "built here",
        help,
        freed.guard,
        related,
        backward=backward,
        earlier_backward=freed.earlier,
        op=op,
    )


def _at_the_second(freed: Freed) -> Hazard:
    earlier = freed.earlier
    backward = freed.backward
    when = wording.when_later(backward, earlier.site)
    is_repeat = earlier.site.node is backward.site.node and when
    others = [] if is_repeat else [Label("write", "and freed here", earlier.site)]
    others += wording.call_sites(backward.site, freed.op.site)
    message = messages.freed(wording.root_name(backward), is_repeat=bool(is_repeat))
    label = "freed here, and needed again" if is_repeat else "but needed here"
    return _hazard(freed, backward.site, message, label + when, others)


def _at_the_first(freed: Freed) -> Hazard:
    """The second backward is some caller's, so the one in sight is the line to change."""
    message = f"the backward of {wording.root_name(freed.earlier)} frees a graph that the returned result needs"
    needed = wording.backward_label(freed.backward, freed.earlier.site)
    return _hazard(freed, freed.earlier.site, message, "but freed here", [needed])


def _hazard(freed: Freed, site: Site, message: str, label: str, others: list[Label]) -> Hazard:
    op = freed.op
    earlier = freed.earlier
    backward = freed.backward
    related = [
        Label("saved", BUILT_ONCE, wording.own_part(op.site, backward.site)[0]),
        *others,
        *wording.call_sites(earlier.site, backward.site, message="freed during this call"),
        Label("via", f"{wording.op_name(op)} saves tensors here", op.site),
    ]
    return Hazard(
        site=site,
        message=message,
        label=label,
        help="compute that part of the graph again for this backward",
        guard=freed.guard,
        related=related,
        backward=backward,
        earlier_backward=earlier,
        op=op,
    )


RULE = Rule(
    code="IPL204",
    name="freed-graph",
    level="error",
    summary="A backward runs through a graph that an earlier one freed.",
    doc=DOC,
    check=check,
)
