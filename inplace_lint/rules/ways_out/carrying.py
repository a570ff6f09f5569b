"""Tell a recurrent state, which `detach` cures, from what only looks like one.

Each step computes a state from its old value, and the first value comes from nothing that is trained. After a `detach`
of anything else the program would run, and might train something else than its author meant.
"""

from __future__ import annotations

from itertools import takewhile

from inplace_lint.rules import advice, wording
from inplace_lint.rules.lost import telling
from inplace_lint.rules.queries import leaves, upstream
from inplace_lint.rules.rule import Hazard
from inplace_lint.rules.ways_out.clash import Clash, clash_of
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import Backward, Binding, Input, Op, Tape
from inplace_lint.tape.guards import ALWAYS, NEVER

_JOINS = frozenset(("stack", "cat", "concat"))
_GATHERING = _JOINS | {"add", "sub", "rsub"}
# None of these makes one number of many, so what reaches the loss through them alone is a loss already.
_OF_LOSSES = _GATHERING | {"mul", "div", "rdiv", "neg", "sqrt", "log", "pow", "abs", "clone", "to", "float"}


def help_if_no_state(tape: Tape, hazard: Hazard, kept: list[Binding]) -> str | None:
    """`kept` are the assignments that hand the graph on."""
    clash = clash_of(tape, hazard)
    earlier = hazard.earlier_backward
    assert earlier is not None
    name = wording.kept_in(kept[0])
    targets = {binding.target for binding in kept}
    uses = _uses_of_old_values(clash, targets, earlier)
    if _is_total(uses) or any(_is_term(clash, op) for op in uses.values()):
        return advice.for_total(name)
    if is_list(kept[0]) and _takes_new_items_too(clash, uses, targets, earlier):
        return advice.for_total(name)
    if not is_list(kept[0]) and not _is_recurrent(clash, uses, kept[0], earlier):
        return (
            f"compute {name} again in each step, so that it goes on training the weights behind it; or `detach()` it, "
            "if it is meant as a constant"
        )
    if _is_kept_for_a_span(clash, earlier):
        return (
            f"step only when the span for which the graph is kept ends, and `detach()` {name} there, so that gradients "
            f"still pass between its steps; or `detach()` {name} after every step, which stops them at each"
        )
    if first := _starved(clash, uses):
        return (
            f"start {name} from {first} again in each step, which keeps that in training; or `detach()` {name} between "
            f"steps, to go on from its value, after which {first} gets no more gradient"
        )
    return None


def is_list(binding: Binding) -> bool:
    """For `kept.append(x)`, `kept += [x]` and `kept = kept + [x]`."""
    value = getattr(binding.site.statement, "value", None)
    parts = (value.left, value.right) if isinstance(value, ir.BinOp) else (value,)
    return isinstance(binding.target, ir.Call) or any(getattr(part, "kind", None) == "list" for part in parts)


def _uses_of_old_values(clash: Clash, targets: set[ir.Node], earlier: Backward) -> dict[Input, Op]:
    """The edges from what the earlier step left in the targets, each with the op that it goes into."""
    return {
        edge: op
        for op in clash.ops
        if _is_of_a_later_step(op, earlier)
        for edge in op.inputs
        if edge.flows and _is_bound_to(edge.source, targets)
        if edge.source and not _is_of_a_later_step(edge.source, earlier)
    }


def _is_bound_to(op: Op | None, targets: set[ir.Node]) -> bool:
    return op is not None and any(binding.target in targets for binding in op.bindings or ())


def _is_of_a_later_step(op: Op, backward: Backward) -> bool:
    return op.time > backward.time and bool(wording.when_later(op, backward.site))


def _is_total(uses: dict[Input, Op]) -> bool:
    """`total = (total + term) / n` or `seen = torch.cat([seen, new])`, where nothing else reads the old value."""
    makers = (edge.source for edge in upstream(uses, _is_gathered_or_scaled) if edge.source)
    sums = {op.site.node for op in makers if wording.op_name(op) in _GATHERING}
    return bool(uses) and all(op.site.node in sums for op in uses.values())


def _is_gathered_or_scaled(edge: Input) -> bool:
    if (op := edge.source) is None:
        return False
    is_scaled = wording.op_name(op) in ("mul", "div") and len({it.param for it in op.inputs if it.flows}) == 1
    return is_scaled or wording.op_name(op) in _GATHERING


def _is_term(clash: Clash, user: Op) -> bool:
    """Whether the loss is arithmetic on an op's operands, as in `last + new` and `torch.stack(losses).mean()`."""
    found = {user} if wording.op_name(user) in _OF_LOSSES else set()
    for op in clash.ops:
        sources = [edge.source for edge in op.inputs if edge.source is not None and edge.source in found]
        is_of_joined = wording.op_name(op) in ("sum", "mean") and any(wording.op_name(it) in _JOINS for it in sources)
        if sources and (is_of_joined or wording.op_name(op) in _OF_LOSSES):
            found.add(op)
    return any(root.source in found for root in clash.backward.roots)


def _takes_new_items_too(clash: Clash, uses: dict[Input, Op], targets: set[ir.Node], earlier: Backward) -> bool:
    """Whether the code that reads the old items of a list also gets those that its own step added."""
    readers = {op.site.node for op in uses.values()}
    edges = (edge for op in clash.ops if op.site.node in readers and op.time > earlier.time for edge in op.inputs)
    return any(edge not in uses and _is_bound_to(edge.source, targets) for edge in edges)


def _is_recurrent(clash: Clash, uses: dict[Input, Op], kept: Binding, earlier: Backward) -> bool:
    """Unlike `last = prediction`, and `if self.edge is None: self.edge = net(border)`."""
    start = min((op.time for op in uses.values()), default=clash.backward.time)
    before = passes(earlier.site)
    own = {each for run, each in passes(clash.backward.site).items() if run in before and before[run] is not each}
    step = list(takewhile(lambda op: not own.isdisjoint(passes(op.site).values()), clash.ops_from(start)))
    bindings = (binding for op in clash.built_on(uses.values(), step) for binding in op.bindings or ())
    return any(dotted_name(binding.target) == dotted_name(kept.target) for binding in bindings)


def _is_kept_for_a_span(clash: Clash, earlier: Backward) -> bool:
    """As with `loss.backward(retain_graph=step % span != 0)`, or a branch for each answer."""
    root = wording.root_name(earlier)
    runs = (earlier, *clash.backwards(earlier.time, clash.backward.time), clash.backward)
    retains = {it.retains for it in runs if wording.root_name(it) == root}
    return bool(clash.writes) and retains not in ({ALWAYS}, {NEVER})


def _starved(clash: Clash, uses: dict[Input, Op]) -> str | None:
    """The trained weights that get their gradient only through the old values, as a learned first state does."""
    starved = leaves(uses) - leaves(clash.backward.roots, uses)
    if (trained := clash.trained_by(clash.backward)) is not None:
        starved &= trained
    edges = (edge for op in clash.ops for edge in op.inputs if edge.source is None)
    weights = [edge.tensor for edge in edges if edge.tensor.history in starved and not edge.tensor.history.doubt]
    return telling.weights_named(weights) if weights else None
