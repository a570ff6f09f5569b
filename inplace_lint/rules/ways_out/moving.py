"""Ways out that change when something is computed or updated."""

from __future__ import annotations

from inplace_lint.rules import advice, wording
from inplace_lint.rules.queries import given_by, leaves, weights_of
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.ways_out import places, reordering
from inplace_lint.rules.ways_out.carrying import is_list
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.rules.ways_out.repeating import only_computes
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import Backward, Site

_DRAWS = frozenset(("multinomial", "bernoulli", "randint", "randperm"))
_AT_OLD_WEIGHTS = ", to take both gradients at the old weights"


def compute_again(project: Project, clash: Clash) -> Remedy:
    event = clash.last_event
    backward = clash.backward
    after, user, *made = places.side_by_side(event.site, backward.site, *(op.site for op in clash.stale))
    is_apart = all(it.statement is not after.statement for it in (user, *made))
    loss = places.loss(backward, event.site)
    if isinstance(event, Backward):
        when = f"the backward of {places.loss(event, backward.site)}"
        effect = f", so that {loss} has a graph of its own"
    else:
        are_several = len(clash.writes) > 1 and after is not event.site
        when = "the last of these steps" if are_several else wording.whole(event.site.node) or "this step"
        effect = f", to take the gradient of {loss} at the new weights"
    return _again(project, clash, made, f"after {when}", effect, after if is_apart else None)


def compute_in_loop(project: Project, clash: Clash) -> Remedy:
    assert clash.loop is not None
    old = set(clash.stale)
    users = (op.site for op in clash.ops if op not in old and any(edge.source in old for edge in op.inputs))
    first = next(users, clash.backward.site)
    loop, user, *made = places.side_by_side(clash.loop, first, *(op.site for op in clash.stale))
    is_beside = loop is clash.loop and isinstance(loop.node, (ir.For, ir.While))
    effect = f", so that each pass {'uses the weights of the pass before' if clash.writes else 'has its own graph'}"
    return _again(project, clash, made, "inside this loop", effect, user if is_beside else None, loop.node)


def _again(
    project: Project,
    clash: Clash,
    made: list[Site],
    when: str,
    effect: str,
    place: Site | None,
    loop: ir.Node | None = None,
) -> Remedy:
    """Repeat the statements that `made` the stale values at a `place`, if there is one."""
    statements = places.statements(made)
    if _draws(clash, statements):
        effect += ", and keep the samples that were drawn"
    elif place is not None and _can_repeat(clash, statements):
        title = f"compute {_names(clash, statements)} again {when}"
        if not all(only_computes(clash.tape, site.statement) for site in statements):
            effect += ", and reuse its inputs, since a call there may do more than compute"
        return Remedy(title, reordering.repeat(project, clash.tape, statements, place, loop), title + effect)
    return Remedy(help=f"compute {_inner_names(clash)} again {when}{effect}")


def compute_in_forward(clash: Clash) -> Remedy | None:
    """For `self.scale = self.log_scale.exp()` in `__init__`. Running that again would make a new model."""
    chains = (wording.own_part(op.site, clash.backward.site)[1:] for op in clash.stale)
    in_constructors = ([it for it in chain if it.function and it.function.name == "__init__"] for chain in chains)
    statements = places.statements(sites[-1] for sites in in_constructors if sites)  # the outer ones only build it
    named = [site for site in statements if any(isinstance(it, ir.Attribute) for it in places.targets(site.statement))]
    if not named:
        return None
    return Remedy(
        help=f"compute {places.values(named, (), clash.stale)} in `forward` and not in `__init__`, so that it follows "
        "the weights; or `detach()` it there, if it should keep its first value"
    )


def start_afresh(clash: Clash) -> Remedy | None:
    """For `losses[k] = loss` or `losses += [loss]`, where `losses` outlives the step and keeps the old graph."""
    used = {edge.source for op in clash.ops if op.time > clash.last_event.time for edge in op.inputs}
    old = {op for op in clash.stale if op in used and wording.when_later(clash.backward, op.site)}
    for write in (write for write in clash.tape.writes if write.op in old):
        if any(again.op in clash.ops and again.time > clash.last_event.time for again in write.tensor.storage.writes):
            return Remedy(
                help=f"make {wording.written(write)} anew for each step, since it holds the graph of all that was "
                "written to it; or `detach()` it between steps, to keep its old values as constants"
            )
    refilled = {it.target for op in clash.ops if op.time > clash.last_event.time for it in op.bindings or ()}
    lists = (it for op in clash.ops if op in old for it in op.bindings or () if it.target in refilled and is_list(it))
    return next((Remedy(help=advice.for_total(wording.kept_in(it))) for it in lists), None)


def _names(clash: Clash, statements: tuple[Site, ...]) -> str:
    users = [site for own in (clash.backward.site, *(op.site for op in clash.ops)) for site in wording.chain(own)]
    return places.values(statements, places.statements(users), clash.stale)


def _inner_names(clash: Clash) -> str:
    """Where no statement can be repeated as it is: the stale values that are used later, as they were first named."""
    old = set(clash.stale)
    edges = [*(edge for op in clash.ops if op not in old for edge in op.inputs), *clash.backward.roots]
    parts = (
        wording.own_part(edge.source.site, clash.backward.site) for edge in edges if edge.source and edge.source in old
    )
    named = (next((site for site in chain if places.targets(site.statement)), chain[0]) for chain in parts)
    return _names(clash, places.statements(named))


def _draws(clash: Clash, statements: tuple[Site, ...]) -> bool:
    """Whether the statements choose something, such as an action, that the rest of the loss may depend on."""
    calls = (call.site for call in clash.tape.guesses.library_calls if call.method == "sample")
    ops = (op.site for op in clash.tape.ops if op.name.rpartition(".")[2] in _DRAWS)
    return any(places.stands_in(site, statements) for site in (*calls, *ops))


def _can_repeat(clash: Clash, statements: tuple[Site, ...]) -> bool:
    """Not if the statements train, or make the weights, as `net, scale = build()` does."""
    weights = (edge.tensor.history for op in clash.stale for edge in op.inputs if edge.flows and edge.source is None)
    events = (
        *(it.site for it in clash.backwards(0) if not it.assumed),
        *(it.site for it in clash.actions(0) if it.kind == "step"),
        *(it.defined for it in weights if it.defined and not it.doubt),
    )
    return not any(places.stands_in(site, statements) for site in events)


def step_later(project: Project, clash: Clash) -> Remedy | None:
    """Only where the later backward adds nothing to the gradients of the stepped weights."""
    backward = clash.backward
    first = clash.writes[0].op if clash.writes else clash.backward
    actions = list(clash.actions(first.time - 2, backward.time))
    stepped = {history for action in actions if action.kind == "step" for history in weights_of(action)}
    given = given_by(backward)
    is_cleared = any(it.kind == "zero" and (it.weights is None or stepped & weights_of(it)) for it in actions)
    is_used_anew = any(edge.tensor.history in stepped for op in clash.ops if op.time > first.time for edge in op.inputs)
    if not stepped or (backward.api == "backward" and stepped & given) or is_cleared or is_used_anew or clash.freers:
        return None
    if wording.when_later(backward, first.site):
        return None
    after, *steps = places.side_by_side(backward.site, *(write.op.site for write in clash.writes))
    are_plain = all(
        site is write.op.site and not getattr(site.node, "args", True)
        for site, write in zip(steps, clash.writes, strict=True)
    )
    title = f"step after the backward of {places.loss(backward, first.site)}"
    changes = reordering.postpone(project, places.statements(steps), after) if are_plain else ()
    return Remedy(title, changes, title + _AT_OLD_WEIGHTS)


def update_later(project: Project, clash: Clash, update: Site, action: str) -> Remedy:
    """A moving average, a clipping or a load goes after the step, where it is meant to see the new weights."""
    backward = clash.backward
    steps = clash.steps_for(backward)
    own, after = places.side_by_side(update, steps[-1].site if steps else backward.site)
    is_alone = not any(places.stands_in(site, (own,)) for site in (backward.site, *(op.site for op in clash.ops)))
    can_move = (
        is_alone
        and len(wording.own_part(update, after)) <= 2
        and not backward.assumed
        and not wording.when_later(backward, update)
    )
    title = f"{action} after the backward of {places.loss(backward, update)}{' and its step' if steps else ''}"
    changes = reordering.postpone(project, [own], after) if can_move else ()
    return Remedy(title, changes, f"{title}, to take the gradient at the old values")


def swap_updates(project: Project, clash: Clash) -> Remedy | None:
    """Let the later loss have its whole update first, if that breaks nothing of the earlier one."""
    backward = clash.backward
    first = clash.writes[0].op if clash.writes else clash.backward
    earlier = next(reversed(list(clash.backwards(0, first.time))), None)
    steps = clash.steps_for(backward)
    trained = clash.trained_by(backward)
    if earlier is None or trained is None or not steps or wording.when_later(backward, first.site):
        return None
    last_step = clash.last_event.time
    theirs = {op for other in clash.backwards(earlier.time - 1, last_step) for op in clash.reached(other)}
    saved = {save.tensor.history for op in theirs for save in op.saves}
    if saved & trained or any(op.keeps and op in theirs for op in clash.ops) or clash.ops[-1].time > earlier.time:
        return None
    # What the later loss gives the other weights must be cleared before their own backward.
    clears = [it for it in clash.actions(clash.ops[-1].time, last_step) if it.kind == "zero"]
    polluted = leaves(backward.roots) & {it.tensor.history for it in clash.writes}
    if not polluted <= {history for it in clears for history in weights_of(it)}:
        return None
    own = [it.site for it in clash.actions(last_step, steps[-1].time)]
    before, *moved = places.side_by_side(clears[0].site if clears else earlier.site, backward.site, *own)
    title = f"make the whole update for {places.loss(backward, first.site)} first"
    is_apart = all(site.statement is not before.statement for site in moved)
    changes = reordering.advance(project, places.statements(moved), before) if is_apart else ()
    return Remedy(title, changes, title + _AT_OLD_WEIGHTS)
