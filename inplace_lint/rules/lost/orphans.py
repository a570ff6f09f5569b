"""Why weights that get a gradient are in no optimizer, where the program shows that they were meant to be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint import conventions
from inplace_lint.facts.scan import facts_of
from inplace_lint.ops import arithmetic
from inplace_lint.rules import editing, messages, wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.lost.optimizers import made_here
from inplace_lint.rules.lost.telling import lost_gradient
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import is_random
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import children, dotted_name, last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import judged
from inplace_lint.tape.events import Backward, History, Op, Site, Tape, Tensor
from inplace_lint.tape.training import Action, Holder, Optimizer

_DISPLAYS = (ir.Collection, ir.DictDisplay, ir.Comprehension)
_MAX_INGREDIENTS = 32


def hazards(tape: Tape) -> Iterator[Hazard]:
    given = {weight.history for it in tape.training.optimizers for _, weight in it.weights or ()}
    for line in timelines.timelines(tape):
        if line.events("step", "use") or not (reached := line.events("backward")):
            continue
        backward = reached[0].event
        assert isinstance(backward, Backward)
        steps = [it for it in tape.training.actions if it.kind == "step" and it.time > backward.time]
        weights = [it for it in line.weights if it.history not in given and it.history.defined and not it.history.doubt]
        are_all_known = bool(steps) and all(it.optimizer and it.optimizer.plain for it in steps)
        if weights and are_all_known and judged(tape, reached[0].guard)[1]:
            yield from _of_models(tape, weights, backward, steps)
            yield from _made_in_each_forward(tape, weights, backward)
            yield from _of_unused_optimizer(tape, weights, backward, steps[0])


def replaced_by_their_updates(tape: Tape) -> Iterator[Hazard]:
    """`w = w - rate * w.grad` in a loop."""
    for use in (it for it in tape.training.actions if it.kind == "use" and not it.is_passing):
        history = use.weights[0][1].history if use.weights and len(use.weights) == 1 else None
        if history is None or history.op is None or history.leaf or history.op.site.statement is not use.site.statement:
            continue
        loop = timelines.loop_between(history.op.site, use.site)
        guard, is_certain = judged(tape, tape.guards.both(use.guard, history.needs_grad))
        if loop is not None and is_certain and all(last_name(it) != "retain_grad" for it in walk(loop.node)):
            message = "this update makes a tensor that is no leaf, so its `grad` is None on the next pass"
            yield lost_gradient(history.op.site, Words(message, "the result is no leaf", messages.IN_PLACE), guard, [])


def of_a_model_alone(tape: Tape) -> Iterator[Hazard]:
    """A caller is taken to use `parameters()`. One that gives the weights to an optimizer refutes that."""
    backward = tape.backwards[0]
    edges = [edge for op in tape.ops for edge in op.inputs if edge.source is None]
    used = [it for it in dict.fromkeys(edge.tensor for edge in edges if edge.flows) if it.history.defined]
    trained = {it.history for it in used}
    seen = {edge.tensor.history for edge in edges}
    told = set()
    for weight, holder in tape.training.holders.items():
        if holder.registered or holder.attribute in told:
            continue
        if weight in trained or (weight not in seen and _would_train(weight, holder)):
            told.add(holder.attribute)
            hazard = _hidden(weight, holder, None, backward)
            makers = (it for it in wording.chain(_made_at(weight)) if it.function is hazard.site.function)
            yield replace(hazard, made_at=next(makers, None), needs_exact_run=False)
    if all(it.assumed for it in tape.backwards):
        yield from _made_in_each_forward(tape, [it for it in used if not it.history.doubt], backward)


def _would_train(weight: History, holder: Holder) -> bool:
    """For a weight that the run did not come to. One that is used under `no_grad` is hidden on purpose."""
    methods = (it.function for it in holder.methods if it.function and it.function.name != "__init__")
    users = [facts for facts in map(facts_of, methods) if holder.attribute in facts.members]
    is_detached = any(conventions.DETACHING.search(name) for facts in users for name in facts.attributes)
    return bool(users and weight.leaf) and not (is_detached or weight.doubt)


def _made_in_each_forward(tape: Tape, weights: list[Tensor], backward: Backward) -> Iterator[Hazard]:
    for weight in weights:
        made = weight.history.defined
        if made is None or made.function is None or weight.storage.writes:
            continue
        is_forward = made.function.name == "forward"
        if last_name(made.node) == "Parameter" and made.statement in made.function.body:  # under an `if`, it is lazy
            if not (is_forward or _is_reset_for(backward, weight, made)) or _is_fixed_filter(tape, weight, made):
                continue
            when = "forward" if is_forward else "call"
            message = f"this makes a new parameter in each {when}, which no optimizer has, so it never trains"
            help = "make the parameter in `__init__`, and compute with it here without wrapping the result"
        elif is_forward and (layer := _random_layer(tape, weight, made, made.function)):
            message = f"this {wording.op_name(layer)} gets new random weights in each forward, so it never trains"
            help = "make the layer in `__init__`; a lazy layer such as `nn.LazyLinear` finds its input size by itself"
        else:
            continue
        related = [Label("backward", "and takes part in this result", backward.site)]
        hazard = lost_gradient(made, Words(message, "made on every call", help), backward.guard, related)
        hazard.needs_exact_run = last_name(made.node) != "Parameter"  # no skipped code can have handed that one on
        yield hazard


def _is_reset_for(backward: Backward, weight: Tensor, made: Site) -> bool:
    """`self.scale = nn.Parameter(torch.ones(1))` in any method that runs on the pass of the backward.

    One that is computed from other tensors may be a moving average, and a constructor's belongs to a new module.
    """
    is_each_pass = made.loop_pass is not None and made.loop_pass is backward.site.loop_pass
    is_building = any(it.function and it.function.name == "__init__" for it in wording.chain(made))
    is_fresh = all(it.made_by for it in _ingredients(weight))
    return is_each_pass and not is_building and is_fresh and _owner(made) == "self"


def _is_fixed_filter(tape: Tape, weight: Tensor, made: Site) -> bool:
    """`conv.weight = nn.Parameter(sobel)`, where torch accepts nothing but a parameter; or any such kernel."""
    parts = _ingredients(weight)
    if any(it.history.needs_grad for it in parts[1:]) or any(it.made_by and is_random(it.made_by) for it in parts):
        return False
    users = (op for op in tape.ops if any(edge.tensor.history is weight.history for edge in op.inputs))
    return _owner(made) not in (None, "self") or all(arithmetic.kind_of(op.name) == "layer" for op in users)


def _ingredients(weight: Tensor) -> list[Tensor]:
    """A parameter, and the tensors that its data was computed from."""
    found = [weight]
    for tensor in found:
        if tensor.made_by is not None and len(found) < _MAX_INGREDIENTS:
            found += (edge.tensor for edge in tensor.made_by.inputs)
    return found


def _owner(made: Site) -> str | None:
    """The `x` of `x.y = ...`."""
    target = telling.target_of(made.statement, made.node)
    return dotted_name(target.value) if isinstance(target, ir.Attribute) else None


def _random_layer(tape: Tape, weight: Tensor, made: Site, forward: ir.Function) -> Op | None:
    """A layer whose weights the function sets is a fixed filter, and a new norm layer is the identity."""
    is_set = not {"weight", "data"}.isdisjoint(forward.assigned_attributes)
    is_local = not isinstance(telling.target_of(made.statement), ir.Attribute) and made.loop_pass is not None
    if is_set or not is_local or weight.history in tape.training.holders:
        return None
    runs = (op for op in tape.ops if op.layer_site is not None and op.layer_site.node is made.node)
    return next((op for op in runs if arithmetic.kind_of(op.name) in ("layer", "product")), None)


def _of_models(tape: Tape, weights: list[Tensor], backward: Backward, steps: list[Action]) -> Iterator[Hazard]:
    hidden: dict[tuple[ir.Node, str, Optimizer], list[Tensor]] = defaultdict(list)
    late: dict[Optimizer, list[Tensor]] = defaultdict(list)
    for weight in weights:
        holder = tape.training.holders.get(weight.history)
        if holder is None:
            yield from _converted(weight, backward, steps[0])
        elif optimizer := _optimizer_of(tape, holder, backward, steps):
            if holder.container is not None and not _is_hidden_on_purpose(weight.history, holder):
                hidden[holder.site.node, holder.attribute, optimizer].append(weight)
            elif holder.container is None and weight.history.since >= optimizer.time:
                late[optimizer].append(weight)
    for (_, _, optimizer), group in hidden.items():
        yield _hidden(group[0].history, tape.training.holders[group[0].history], optimizer, backward)
    for optimizer, group in late.items():
        yield _made_too_late(group, optimizer, backward)


def _optimizer_of(tape: Tape, holder: Holder, backward: Backward, steps: list[Action]) -> Optimizer | None:
    """The optimizer that has all the other weights of a model, as far as it could see them when it was made."""
    reached = graph.leaves_reached(tape.guards, backward)
    for optimizer in dict.fromkeys(step.optimizer for step in steps):
        assert optimizer is not None
        visible = {it for it in holder.registered if it in reached and it.since < optimizer.time}
        if visible and visible <= {weight.history for _, weight in optimizer.weights or ()}:
            return optimizer
    return None


def _made_at(weight: History) -> Site:
    assert weight.defined is not None
    return weight.defined


def _is_hidden_on_purpose(weight: History, holder: Holder) -> bool:
    """As `self.trunk = [trunk]` hides a network that a module is handed."""
    return holder.is_single and all(site.node is not holder.site.node for site in wording.chain(_made_at(weight))[:-1])


def _hidden(weight: History, holder: Holder, optimizer: Optimizer | None, backward: Backward) -> Hazard:
    made = _made_at(weight)
    site = _assignment(made, holder)
    registered = f"{'Module' if holder.holds_layers else 'Parameter'}{'List' if holder.container == 'list' else 'Dict'}"
    words = messages.unregistered(holder.attribute, holder.container, registered)
    related = [
        *(made_here(optimizer, "so this optimizer does not get them") if optimizer else ()),
        Label("backward", f"although they take part in this {'loss' if optimizer else 'result'}", backward.site),
    ]
    hazard = lost_gradient(site or made, words, backward.guard, related)
    if site is not None and holder.holds_layers and isinstance(site.node, _DISPLAYS):
        wrapped = editing.replaced(site, site.node, f"{{torch}}.nn.{registered}({{x}})", x=site.node)
        hazard.remedy = Remedy(f"wrap it in `nn.{registered}`", (wrapped,))
    return hazard


def _assignment(made: Site, holder: Holder) -> Site | None:
    """The value that is assigned to the attribute: the one that makes the layer, or else the first but `None`."""
    making = wording.chain(made)
    methods = {site.function for site in holder.methods}
    found = []
    for site in (*reversed(making), *holder.methods):
        for node in walk(site.function) if site.function is not None else ():
            if isinstance(node, (ir.Assign, ir.Declare)) and node.value and not isinstance(node.value, ir.Const):
                target = node.targets[0] if isinstance(node, ir.Assign) else node.target
                if not isinstance(target, ir.Attribute) or target.attr != holder.attribute:
                    continue
                if site.function in methods or dotted_name(target.value) != "self":  # a layer may use the name too
                    found.append(site.at(node.value, node))
    return max(found, key=lambda site: any(it.statement is site.statement for it in making), default=None)


def _made_too_late(weights: list[Tensor], optimizer: Optimizer, backward: Backward) -> Hazard:
    assert optimizer.site is not None
    site = wording.own_part(_made_at(weights[0].history), optimizer.site)[0]
    if site.node is wording.own_part(backward.site, optimizer.site)[0].node or site.loop_pass is not None:
        site = _made_at(weights[0].history)  # made in the first forward
    related = made_here(optimizer, "the optimizer takes the weights that exist here")
    related.append(Label("backward", "and take part in this loss", backward.site))
    return lost_gradient(site, messages.made_too_late(telling.weights_named(weights)), backward.guard, related)


def _converted(weight: Tensor, backward: Backward, step: Action) -> Iterator[Hazard]:
    """A parameter that is only an operand of the expression that makes it, so that nothing can hold it."""
    made = weight.history.defined
    if made is None or weight.storage.role != "parameter" or not isinstance(made.statement, ir.Assign):
        return
    value = made.statement.value
    operands = children(value) if isinstance(value, ir.BinOp) else [telling.receiver(made.at(value))]
    if made.node in operands and isinstance(made.statement.targets[0], ir.Attribute) and step.optimizer is not None:
        site = made.at(value)
        message = (
            f"{telling.weights_named([weight])} is computed from a parameter and is none itself, so it never trains"
        )
        words = Words(message, "the result is no parameter", messages.CONVERT_FIRST)
        related = made_here(step.optimizer, "so this optimizer does not get it")
        yield lost_gradient(site, words, backward.guard, related, telling.converted_first(site))


def _of_unused_optimizer(tape: Tape, weights: list[Tensor], backward: Backward, step: Action) -> Iterator[Hazard]:
    """A model or a leaf was made anew, and the optimizer still has the old one, which no longer gets a gradient."""
    optimizer = step.optimizer
    assert optimizer is not None
    newer = [weight for weight in weights if weight.history.since >= optimizer.time]
    old = [timelines.by_weight(tape).get(weight.history) for _, weight in optimizer.weights or ()]
    since = min((weight.history.since for weight in newer), default=0)
    if not newer or not old or any(_is_alive(line, since) for line in old):
        return
    replaced = {telling.name_of(weight) for _, weight in optimizer.weights or ()}
    newer = [weight for weight in newer if telling.name_of(weight) in replaced]
    if not newer:
        return
    assert optimizer.site is not None
    help = "build the optimizer after this line" if newer[0].storage.role == "parameter" else messages.IN_PLACE
    site = wording.own_part(_made_at(newer[0].history), optimizer.site)[0]
    related = made_here(optimizer, "the optimizer takes its weights here")
    related.append(Label("read", "so this step finds no gradient", step.site))
    yield lost_gradient(site, messages.made_anew(telling.weights_named(newer), help), backward.guard, related)


def _is_alive(line: timelines.Timeline | None, since: int) -> bool:
    return line is None or any(entry.event.time > since for entry in line.events("backward", "use"))
