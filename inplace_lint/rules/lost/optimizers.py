"""Why weights that an optimizer was given are not updated."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint.ops import arithmetic
from inplace_lint.rules import messages, wording
from inplace_lint.rules.lost import cuts, telling, timelines
from inplace_lint.rules.lost.cuts import Cut
from inplace_lint.rules.lost.order import clearing_before
from inplace_lint.rules.lost.telling import lost_gradient
from inplace_lint.rules.lost.terms import losses
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import grouped, weights_of
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import dtypes
from inplace_lint.tape.conflicts import judged, passes
from inplace_lint.tape.events import (
    SUMMARY,
    UNKNOWN_CALL,
    UNKNOWN_MODULE,
    Backward,
    Gap,
    History,
    Input,
    Op,
    Site,
    Tape,
    Tensor,
)
from inplace_lint.tape.training import Action, Optimizer

_KEEPING_THE_DEVICE = ("mul", "div", "add", "sub", "rsub", "detach", "clone", "float", "normal", "uniform")


def made_here(optimizer: Optimizer, message: str = "the optimizer is made here") -> list[Label]:
    return [] if optimizer.site is None else [Label("defined", message, optimizer.site)]


def spent_generators(tape: Tape) -> Iterator[Hazard]:
    """`weights = net.parameters()` is counted, and then given to an optimizer; or is given, and then clipped."""
    for first, *others in grouped((it.iterator, it) for it in tape.training.iterations).values():
        again = next((it for it in others if _is_another_use(first.site, it.site)), None)
        if again is not None and tape.guards.implies(first.made_under, first.guard) and tape.can_hold(again.guard):
            message = "this misses the weights that its generator has already given out"
            words = Words(
                message, "a generator runs only once", "make a `list` of the parameters where they are first taken"
            )
            site = again.site
            if isinstance(site.node, ir.Comprehension) and site.statement is not first.site.statement:
                site = site.at(site.statement)
            related = [Label("read", "it gives them out here", first.site), *wording.call_sites(site, first.site)]
            yield Hazard(site, *words, again.guard, related)


def _is_another_use(first: Site, second: Site) -> bool:
    return first.node is not second.node or timelines.loop_between(first, second) is not None


def non_leaves(tape: Tape) -> Iterator[Hazard]:
    for optimizer in tape.training.optimizers:
        for edge in optimizer.non_leaves:
            if hazard := _refused(tape, optimizer, edge):
                yield hazard
        for guard, weight in optimizer.weights or ():
            site = tape.training.moved.get(weight.history) if weight.history.leaf else None
            if site is not None and _is_made_on_the_cpu(weight):
                message = (
                    f"off the CPU this move gives a copy that is no parameter, so {telling.weights_named([weight])} "
                    "does not train"
                )
                words = Words(message, "the copy is made here", messages.CONVERT_FIRST)
                related = made_here(optimizer, "and this optimizer does not get the parameter")
                yield lost_gradient(site, words, guard, related, telling.converted_first(site))


def _is_made_on_the_cpu(weight: Tensor) -> bool:
    maker = weight.made_by
    while maker is not None and maker.inputs and arithmetic.plain_name(maker.name) in _KEEPING_THE_DEVICE:
        maker = maker.inputs[0].tensor.made_by
    if maker is None:  # as from `torch.Tensor(4, 4)`
        call = weight.history.defined.node if weight.history.defined else None
        data = call.args[0] if isinstance(call, ir.Call) and call.args else None
        return isinstance(data, ir.Call) and wording.code(data.func) in ("`torch.Tensor`", "`torch.FloatTensor`")
    return not maker.inputs and "device" not in maker.args and maker.name.startswith("torch.")


def _refused(tape: Tape, optimizer: Optimizer, edge: Input) -> Hazard | None:
    op = edge.source
    line = timelines.by_weight(tape).get(edge.tensor.history)
    guard, is_certain = judged(tape, tape.guards.both(edge.guard, edge.needs_grad))
    if op is None or op.form is None or not is_certain or edge.tensor.history.leaf or (line and line.events("use")):
        return None
    is_move = _only_moves(op)
    leaves = list(timelines.origins(tape, [edge]).values())
    if is_move and not all(map(_is_made_on_the_cpu, leaves)):
        return None
    words = messages.no_leaf(telling.weights_named(leaves), "off the CPU, " if is_move else "")
    related = made_here(optimizer, "and this raises")
    hazard = lost_gradient(op.site, words, guard, related, telling.converted_first(op.site))
    hazard.level = "warning" if is_move else "error"
    return hazard


def _only_moves(op: Op) -> bool:
    """Whether an op copies only if a device or a dtype is not what the source suggests."""
    if not dtypes.is_conversion(op.name) and op.name != "Tensor.cpu":
        return False
    wanted = dtypes.requested(op)
    own = dtypes.dtype_of(op.inputs[0].tensor)
    return wanted is None or own is None or wanted == own


def never_stepped(tape: Tape) -> Iterator[Hazard]:
    """Clearing the gradients of an optimizer's weights in a loop shows that they were meant to be stepped there."""
    for optimizer in tape.training.optimizers:
        found = {timelines.by_weight(tape).get(weight.history) for _, weight in optimizer.weights or ()}
        lines = [line for line in found if line is not None]
        if not optimizer.plain or optimizer.site is None or any(line.events("step", "use") for line in lines):
            continue
        if optimizer.options.get("lr") == 0:  # it is there for its `zero_grad`
            continue
        used = [line for line in lines if line.events("backward") and line.events("zero")]
        line = min(used, key=lambda line: line.weights[0].history.since, default=None)
        if line is None:
            continue
        zero = line.events("zero")[0].event
        runs = [entry.event for entry in line.events("backward")]
        backward = next((it for it in runs if it.time > zero.time), runs[0])
        is_repeated = any(timelines.loop_between(runs[0].site, it.site) for it in runs)
        if not is_repeated or not _is_wholly_seen(tape, optimizer.site, zero.site):
            continue
        name = telling.weights_named(weight for line in used for weight in line.weights)
        related = [
            Label("backward", "its weights get gradients here", backward.site),
            Label("write", "which are only ever cleared", zero.site),
        ]
        yield lost_gradient(optimizer.site, messages.never_stepped(name), backward.guard, related)


def _is_wholly_seen(tape: Tape, made: Site, zero: Site) -> bool:
    """Whether no other entry point, and no branch that was not taken, can step an optimizer."""
    if tape.kind != "script" and wording.chain(made)[:2][-1].function is not wording.chain(zero)[:2][-1].function:
        return False
    ran = {action.site.node for action in tape.training.actions if action.kind == "step"}
    names = {
        wording.code(it)
        for it in (telling.target_of(made.statement, made.node), telling.receiver(zero))
        if it is not None
    }
    loops = [each.loop.node for each in passes(zero).values() if each.loop is not None]
    for node in (node for scope in (*loops, zero.function) if scope is not None for node in walk(scope)):
        match node:
            case ir.Call(func=ir.Attribute(value=stepped, attr="step"), args=args) if node not in ran:
                if not names.isdisjoint(map(wording.code, (stepped, *args))):
                    return False
    return True


def without_a_backward(tape: Tape) -> Iterator[Hazard]:
    """A pass of a loop clears an optimizer's gradients, computes with its weights, and steps."""
    for action in tape.training.actions:
        zero = clearing_before(tape, action) if action.kind == "step" else None
        if zero is not None and (ops := _ops_of_a_pass_with_no_backward(tape, action)):
            weights = weights_of(action)
            edges = (edge for op in ops for edge in op.inputs)
            if used := [edge.tensor for edge in edges if edge.flows and edge.tensor.history in weights]:
                name = telling.weights_named(used)
                message = f"no backward comes before this step, so the weights of {name} do not train"
                words = Words(message, "it finds no gradient", "call `backward()` on the loss before this step")
                related = [Label("write", "the gradients are cleared here", zero.site)]
                yield lost_gradient(action.site, words, action.guard, related)


def _ops_of_a_pass_with_no_backward(tape: Tape, step: Action) -> list[Op]:
    """Empty if anything may have run one: a closure, a branch that was not taken, or unknown code that took a graph."""
    this_pass = step.site.loop_pass
    events: tuple[Backward | Gap, ...] = (*tape.backwards, *tape.gaps)
    if this_pass is None or this_pass.loop is None:
        return []
    callees = [last_name(it) for it in walk(this_pass.loop.node) if isinstance(it, ir.Call)]
    has_closure = isinstance(step.site.node, ir.Call) and bool(step.site.node.args or step.site.node.keywords)
    if has_closure or any("backward" in name or name == "grad" for name in callees):
        return []
    ops = [op for op in tape.ops if op.tracked and op.time < step.time and this_pass in passes(op.site).values()]
    is_in_sight = not any(op.name in (UNKNOWN_CALL, UNKNOWN_MODULE) and SUMMARY not in op.args for op in ops)
    is_whole = bool(ops) and not any(ops[0].time <= it.time <= step.time for it in events)
    return ops if is_in_sight and is_whole else []


def behind_cuts(tape: Tape) -> Iterator[Hazard]:
    """The loss has a graph, which begins after a cut that nobody makes in order to freeze a network."""
    guessed = _reached_only_by_summaries(tape)
    idle = {
        weight.history
        for line in timelines.timelines(tape)
        if line.events("step") and not line.events("use")
        for weight in line.weights
        if weight.history.leaf and (weight.history in guessed or not line.events("backward"))
    }
    uses = (edge for op in tape.ops for edge in op.inputs if edge.tensor.history in idle)
    if not idle or not any(edge.flows or _is_bare_parameter(edge) for edge in uses):
        return
    for loss in losses(tape):
        backward = loss.backward
        if backward.assumed or len(backward.roots) != 1 or not loss.is_live(tape, backward.roots[0]):
            continue
        terms = {term.value for term in loss.terms if not term.is_live}  # those belong to IPL602
        ops = sorted(loss.live, key=lambda op: op.time)
        constants = ((it, op.time) for op in ops for it in op.inputs if not it.flows and it not in terms)
        found = cuts.ancestry(tape, loss.since, *((it, time) for it, time in constants if it.param != "target"))
        for cut in (it for it in found.cuts if cuts.is_accidental(it) or _freezes_no_network(tape, it)):
            lost = [it for weight, it in timelines.origins(tape, cut.edges).items() if weight in idle]
            if lost and all(weight.history in loss.stepped for weight in lost):
                yield _behind(tape, cut, lost, backward)


def _reached_only_by_summaries(tape: Tape) -> set[History]:
    """A summary of `probs, value = net(x)` links both results to both heads. The real call shows which has which."""
    real = [op for op in tape.ops if op.tracked and SUMMARY not in op.args]
    live = {op for loss in losses(tape) for op in loss.live}
    used = {edge.tensor.history for op in real for edge in op.inputs}
    used -= {edge.tensor.history for op in real if op in live for edge in op.inputs}
    return {edge.tensor.history for op in live if SUMMARY in op.args for edge in op.inputs} & used


def _freezes_no_network(tape: Tape, cut: Cut) -> bool:
    """`sample()`, or a function's own `with torch.no_grad():` around a bare parameter.

    That may be a moving average if any function has `weight.data = ...`, which is no write on the tape.
    """
    site = telling.cut_site(cut)
    if cut.kind != "no_grad" or last_name(site.node) == "sample":
        return cut.kind == "no_grad"
    is_own = site.function is cut.op.site.function and site.statement in getattr(site.function, "body", ())
    assigned = (op.site.function.assigned_attributes for op in tape.ops if op.site.function)
    return is_own and all(map(_is_bare_parameter, cut.edges)) and not any("data" in names for names in assigned)


def _is_bare_parameter(edge: Input) -> bool:
    """One that is in no layer, and that no write updates as it would a moving average."""
    made = edge.tensor.history.defined
    return made is not None and last_name(made.node) == "Parameter" and not edge.tensor.storage.writes


def _behind(tape: Tape, cut: Cut, weights: list[Tensor], backward: Backward) -> Hazard:
    named = f"the weights of {telling.weights_named(weights)}"
    related = [Label("backward", "so this trains only what comes after", backward.site)]
    hazard = telling.cut_off(cut, wording.root_name(backward), named, messages.NEVER_MOVED, backward.guard, related)
    hazard.remedy = telling.cut_fix(tape, cut, []) if cut.kind == "checkpoint" else None
    return hazard
