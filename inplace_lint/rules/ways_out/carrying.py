"""Tell a recurrent state, which `detach` cures, from what only looks like one.

A state starts blank, and each step mixes it with an input and passes it through weights or a squashing function. After
a `detach` of anything else the program would run, and might train something else than its author meant.
"""

from __future__ import annotations

from itertools import takewhile

from inplace_lint.ops import arithmetic
from inplace_lint.rules import advice, wording
from inplace_lint.rules.lost import telling
from inplace_lint.rules.queries import leaves, upstream
from inplace_lint.rules.rule import Hazard
from inplace_lint.rules.ways_out.clash import Clash, clash_of
from inplace_lint.rules.ways_out.places import ops_by_node
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import UNKNOWN_MODULE, Backward, Binding, Input, Op, Tape, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER

# None of these makes one number of many, so what reaches the loss through them alone is a loss already.
_OF_LOSSES = ("join", "add", "sub", "rsub", "mul", "div", "rdiv", "neg", "sqrt", "log", "pow", "abs", "copy", "cast")


def help_if_no_state(tape: Tape, hazard: Hazard, kept: list[Binding]) -> str | None:
    """`kept` are the assignments that hand the graph on."""
    clash = clash_of(tape, hazard)
    earlier = hazard.earlier_backward
    assert earlier is not None
    name = wording.kept_in(kept[0])
    targets = {binding.target for binding in kept}
    uses = _uses_of_old_values(clash, targets, earlier)
    if any(_is_term(clash, op) for op in uses.values()):
        return advice.for_total(name)
    if is_list(kept[0]) and _takes_new_items_too(clash, uses, targets, earlier):
        return advice.for_total(name)
    owns = ({edge: op for edge, op in uses.items() if _is_bound_to(edge.source, {it})} for it in targets)
    ways = [] if is_list(kept[0]) else [(own, _way_to_next_value(clash, own, kept, earlier)) for own in owns if own]
    if not is_list(kept[0]) and not any(way for _, way in ways):
        return (
            f"compute {name} again in each step, so that it goes on training the weights behind it; or `detach()` it, "
            "if it is meant as a constant"
        )
    ways = [(own, way) for own, way in ways if not _is_running_average(own, way, kept[0])]
    first = _starved(clash, uses)
    if first and name in first:
        return (
            f"give this result another name than {name}, so that each step starts from the weight and trains it; or, "
            "to go on from the new value, `copy_` it into the weight under `torch.no_grad()`"
        )
    if not all(any(map(_transforms, way)) for _, way in ways):
        return advice.for_total(name)
    if _is_kept_for_a_span(clash, earlier):
        return (
            f"step only when the span for which the graph is kept ends, and `detach()` {name} there, so that gradients "
            f"still pass between its steps; or `detach()` {name} after every step, which stops them at each"
        )
    if first:
        return (
            f"start {name} from {first} again in each step, which keeps that in training; or `detach()` {name} between "
            f"steps, to go on from its value, after which {first} gets no more gradient"
        )
    return None if all(_is_state(clash, own, way) for own, way in ways) else advice.for_carried(name)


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


def _is_term(clash: Clash, user: Op) -> bool:
    """Whether the loss is arithmetic on an op's operands, as in `last + new` and `torch.stack(losses).mean()`."""
    found = {user} if _kind(user) in _OF_LOSSES else set()
    for op in clash.ops:
        sources = [edge.source for edge in op.inputs if edge.source is not None and edge.source in found]
        is_of_joined = _kind(op) in ("sum", "mean") and "join" in map(_kind, sources)
        if sources and (is_of_joined or _kind(op) in _OF_LOSSES):
            found.add(op)
    return any(root.source in found for root in clash.backward.roots)


def _kind(op: Op) -> str | None:
    return arithmetic.kind_of(op.name)


def _takes_new_items_too(clash: Clash, uses: dict[Input, Op], targets: set[ir.Node], earlier: Backward) -> bool:
    """Whether the code that reads the old items of a list also gets those that its own step added."""
    readers = {op.site.node for op in uses.values()}
    edges = (edge for op in clash.ops if op.site.node in readers and op.time > earlier.time for edge in op.inputs)
    return any(edge not in uses and _is_bound_to(edge.source, targets) for edge in edges)


def _way_to_next_value(clash: Clash, uses: dict[Input, Op], kept: list[Binding], earlier: Backward) -> set[Op]:
    """The ops of one step that make new values of old ones. `last = prediction` has none, and nor has a cache."""
    before = passes(earlier.site)
    own = {each for run, each in passes(clash.backward.site).items() if run in before and before[run] is not each}
    later = clash.ops_from(min(op.time for op in uses.values()))
    step = list(takewhile(lambda op: not own.isdisjoint(passes(op.site).values()), later))
    built = set(clash.built_on(uses.values(), step))
    names = {dotted_name(binding.target) for binding in kept}
    ends = {op for op in built if any(dotted_name(binding.target) in names for binding in op.bindings or ())}
    behind = upstream((edge for op in ends for edge in op.inputs), lambda edge: edge.source in built)
    return ends | {edge.source for edge in behind if edge.source}


def _is_running_average(uses: dict[Input, Op], way: set[Op], kept: Binding) -> bool:
    """`self.mean = 0.9 * self.mean + new`, once in a step."""
    kinds = sorted(_kind(op) or "" for op in way)
    is_faded = all(_kind(op) == "mul" and sum(bool(it.flows) for it in op.inputs) == 1 for op in way & {*uses.values()})
    return isinstance(kept.target, ir.Attribute) and kinds == ["add", "mul"] and is_faded


def _transforms(op: Op) -> bool:
    """A total is only combined with new terms, by whatever op."""
    has_weights = any(it.tensor.storage.role == "parameter" or (it.flows and it.source is None) for it in op.inputs)
    is_layer = has_weights and (op.layer_site is not None or _kind(op) in ("product", "layer"))
    return is_layer or op.name == UNKNOWN_MODULE or _kind(op) in ("tanh", "sigmoid")


def _is_state(clash: Clash, uses: dict[Input, Op], way: set[Op]) -> bool:
    """Unlike `x = net(x)`, which overwrites an input, and `x = x + dt * f(x)`, which may be meant to start again."""
    if any(edge.param == "hx" for edge in uses):
        return True
    others = (edge for op in way for edge in op.inputs if edge not in uses and edge.source not in way)
    takes_input = any(edge.tensor.storage.role not in ("parameter", "buffer") for edge in others)
    return takes_input and all(_starts_blank(clash, edge, op) for edge, op in uses.items())


def _starts_blank(clash: Clash, edge: Input, user: Op) -> bool:
    """Whether the first run of an op got zeros, or no tensor, in place of an old value."""
    calls = [site.node for site in wording.chain(user.site)]
    runs = (op for op in ops_by_node(clash.tape)[user.site.node] if op.name == user.name and clash.holds(op.guard))
    first = next((op for op in runs if [site.node for site in wording.chain(op.site)] == calls), user)
    return len(first.inputs) < len(user.inputs) or _is_zeros(first.inputs[user.inputs.index(edge)].tensor)


def _is_zeros(tensor: Tensor) -> bool:
    maker = tensor.made_by
    while maker is not None and maker.inputs and _kind(maker) in ("part", "view", "copy", "cast"):
        maker = maker.inputs[0].tensor.made_by
    return maker is not None and _kind(maker) == "zeros"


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
        starved = {it for it in starved if it in trained or clash.kept_for_later(clash.backward, {it})}
    edges = (edge for op in clash.ops for edge in op.inputs if edge.source is None)
    weights = [edge.tensor for edge in edges if edge.tensor.history in starved and not edge.tensor.history.doubt]
    return telling.weights_named(weights) if weights else None
