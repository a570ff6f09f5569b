"""Ways out that stop a gradient which no optimizer is waiting for."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.ops import arithmetic
from inplace_lint.rules import editing, wording
from inplace_lint.rules.queries import grouped, leaves, upstream
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.ways_out import mixing, places
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.source_index import source_index
from inplace_lint.syntax.unparse import unparse
from inplace_lint.syntax.walk import dotted_name, last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, History, Input, Op, Site, Storage

Cut = dict[Input, Op]  # each edge, with the op that it goes into

_COMBINING = frozenset(("add", "sub", "rsub", "neg", "mul", "div"))
_KEEPING_VALUES = frozenset(("part", "view", "copy", "cast", "join"))


def spare(project: Project, clash: Clash, backward: Backward) -> Remedy | None:
    """Keep a backward out of the broken ops, if nothing that it trains lies behind them."""
    trained = clash.trained_by(backward)
    ops = clash.reached(backward)
    if trained is None:
        return None
    useful: set[Op] = set()
    for op in ops:
        if any(edge.flows and (edge.source in useful or edge.tensor.history in trained) for edge in op.inputs):
            useful.add(op)
    broken = clash.broken.intersection(ops)
    if not useful or not useful.isdisjoint(broken):
        return None
    others = _run_by_others(clash, backward)
    spared = {op for op in clash.built_on(broken, ops) if op not in useful and op.time < clash.last_event.time}
    spared = spared & others if broken <= others else spared
    cut = {edge: op for op in ops if op not in spared for edge in op.inputs if edge.flows and edge.source in spared}
    is_awaited = clash.kept_for_later(backward, leaves(cut)) and not _is_adversary(clash, backward, trained)
    if not cut or is_awaited or _makes_a_term_constant(backward, cut, trained):
        return None
    loss = places.loss(backward, clash.op.site)
    effect = ", which changes no gradient that the step after that loss uses"
    if others.isdisjoint(spared) and (constant := _constant(project, clash, cut, effect)).changes:
        return mixing.checked(clash, constant, {backward: cut})
    if others.isdisjoint(cut.values()) and (way := _detached(cut, others, loss, effect)):
        return mixing.checked(clash, way, {backward: cut})
    if backward is clash.backward and backward.targets is None:
        return mixing.checked(clash, _restricted(clash, backward, loss), {backward: cut})
    return None


def reference(project: Project, clash: Clash) -> Remedy | None:
    """Keep a value from before a loop fixed, unless a weight or a term of the loss would then be left untrained.

    There is an edit only if the loop computes the same from the same data, as PPO does its old log-probabilities.
    Computing that again would compare it with its own copy. Any other value may be a target as well as a boundary.
    """
    old = set(clash.stale)
    fresh = [op for op in clash.ops if op.time > clash.last_event.time]
    cut = {edge: op for op in fresh for edge in op.inputs if edge.flows and edge.source in old}
    lost = leaves(cut) - leaves(clash.backward.roots, cut)
    trained = clash.trained_by(clash.backward)
    by_kind = grouped((_kind(op), op) for op in fresh)
    twins = [op for op in _behind(cut) if _kind(op)[1] and _kind(op) in by_kind]
    is_of_a_part = any(edge.tensor.partial for op in twins for edge in op.inputs if not edge.flows)
    is_copy = not is_of_a_part and any(_data([op]) & _data(by_kind[_kind(op)]) for op in twins)
    starves_a_weight = bool(lost & (trained or set()))
    if not cut or (starves_a_weight and not is_copy) or _makes_a_term_constant(clash.backward, cut, trained):
        return None
    if _run_by_others(clash, clash.backward) & old:
        return Remedy(help="`detach()` what this loop takes from before it, to keep that fixed")
    is_awaited = bool(lost) and (trained is None or starves_a_weight or clash.kept_for_later(clash.backward, lost))
    if is_copy and not is_awaited:
        return _constant(project, clash, cut, ", so that it stays the fixed reference for what each pass computes anew")
    return Remedy(help=_constant(project, clash, cut, ", to keep it fixed").help)


def _kind(op: Op) -> tuple[str, frozenset[History]]:
    return op.name, frozenset(edge.tensor.history for edge in op.inputs if edge.flows and edge.source is None)


def _data(ops: list[Op]) -> set[Storage]:
    """What the operands that need no gradient were made from, by no arithmetic."""
    found: set[Storage] = set()
    edges = (edge for op in ops for edge in op.inputs if edge.source is None)
    pending = [edge.tensor for edge in edges if edge.tensor.storage.role != "parameter"]
    while pending:
        tensor = pending.pop()
        if tensor.storage not in found and tensor.storage.role != "buffer":
            found.add(tensor.storage)
            maker = tensor.storage_maker
            if maker and not maker.tracked and arithmetic.kind_of(maker.name) in _KEEPING_VALUES:
                pending += (edge.tensor for edge in maker.inputs if edge.param != "index")
    return found


def _behind(edges: Iterable[Input]) -> set[Op]:
    return {edge.source for edge in upstream(edges, lambda edge: edge.flows) if edge.source}


def _is_adversary(clash: Clash, backward: Backward, trained: set[History]) -> bool:
    """Whether the later loss runs through the network that this one trains, as a generator's does."""
    return backward is not clash.backward and not trained.isdisjoint(leaves(clash.backward.roots))


def _makes_a_term_constant(backward: Backward, cut: Cut, trained: set[History] | None) -> bool:
    """Whether a term of the loss that passes the cut would then train nothing."""
    pending = [root for root in backward.roots if root.flows]
    seen = set[Op]()
    while pending:
        edge = pending.pop()
        op = edge.source
        if op is not None and op not in seen and edge not in cut and wording.op_name(op) in _COMBINING:
            seen.add(op)
            terms = [each for each in op.inputs if each.flows]
            if wording.op_name(op) in ("mul", "div"):  # a factor that no op made is a weighting
                terms = [each for each in terms if each.source is not None]
                terms = terms if len({each.param for each in terms}) == 1 else []
            pending += terms
        elif op not in seen:
            left = leaves([edge], cut)
            passes_cut = edge in cut or not _behind([edge]).isdisjoint(cut.values())
            if passes_cut and not (left if trained is None else left & trained):
                return True
    return False


def _run_by_others(clash: Clash, backward: Backward) -> set[Op]:
    """The ops of the backwards that other lines run."""
    own = [site.node for site in wording.chain(backward.site)]
    first = min(op.time for op in clash.broken)
    others = (it for it in clash.backwards(first) if [site.node for site in wording.chain(it.site)] != own)
    return {op for other in others for op in graph.reached(clash.tape.guards, other)}


def _constant(project: Project, clash: Clash, cut: Cut, effect: str) -> Remedy:
    pairs = [places.side_by_side(edge.source.site, op.site) for edge, op in cut.items() if edge.source]
    sources = [edge.source for edge in cut if edge.source]
    made = places.statements(maker for maker, _ in pairs)
    title = f"compute {places.values(made, [user for _, user in pairs], sources)} under `torch.no_grad()`"
    # The statements must make nothing else that a backward runs.
    behind = _behind(cut)
    needed = (op for other in clash.backwards(0) for op in clash.reached(other))
    wanted = {site.statement for site in made}
    early = (op for op in needed if op not in behind and op.time <= clash.last_event.time)
    is_apart = all(maker.statement is not user.statement for maker, user in pairs)
    is_apart = is_apart and not any(places.stands_in(op.site, made) for op in early)
    blocks = editing.under_no_grad(source_index(project, made[0].path), made[0].path, wanted)
    are_simple = all(isinstance(it, (ir.Assign, ir.Declare, ir.Evaluate)) and it in blocks for it in wanted)
    return Remedy(title, tuple(dict.fromkeys(blocks.values())) if is_apart and are_simple else (), title + effect)


def _detached(cut: Cut, others: set[Op], loss: str, effect: str) -> Remedy | None:
    found: dict[ir.Node, Site] = {}
    for edge, op in cut.items():
        if edge.source is None or not (uses := _uses(edge.source, op)):
            return None
        site, nodes = uses
        sharing = (other for other in others if any(each.source is edge.source for each in other.inputs))
        if any(part.statement is site.statement for other in sharing for part in wording.chain(other.site)):
            return None
        found |= dict.fromkeys(nodes, site)
    names = wording.listed(list(dict.fromkeys(f"`{dotted_name(node)}`" for node in found)))
    title = f"`detach()` {names} where {loss} uses it"
    changes = tuple(editing.with_method(site, node, "detach") for node, site in found.items())
    return Remedy(title, changes, title + effect)


def _uses(source: Op, user: Op) -> tuple[Site, list[ir.Node]] | None:
    """The statement through which one op's result gets to another, and the mentions of that result in it."""
    made, used = wording.own_part(source.site, user.site), wording.own_part(user.site, source.site)
    depth = next((depth for depth, site in enumerate(made) if places.targets(site.statement)), None)
    if depth is None or made[0].statement is used[0].statement:
        return None
    own = places.targets(made[depth].statement)
    bound = [target for target in own if any(it.target is target for it in source.bindings or ())]
    is_unpacked = any(isinstance(it, ir.Collection) for it in getattr(made[depth].statement, "targets", ()))
    if not is_unpacked and _may_give_a_container(made[depth:]):
        return None
    for level, site in enumerate(used):
        names = [dotted_name(it) for it in bound or own if (depth, level) == (0, 0) or isinstance(it, ir.Attribute)]
        read = [nodes for name in names if (nodes := places.mentions(site.statement, name))]
        if read:
            return (site, read[0]) if len(read) == 1 else None
    return None


def _may_give_a_container(sites: list[Site]) -> bool:
    results = [getattr(sites[0].statement, "value", None)]
    bodies = (site.function for site in sites[1:] if site.function is not None)
    results += (node.value for body in bodies for node in walk(body) if isinstance(node, ir.Return))
    return any(
        isinstance(it, (ir.Collection, ir.DictDisplay, ir.Comprehension))
        or (isinstance(it, ir.Call) and last_name(it)[:1].isupper() and len(last_name(it)) > 2)
        for it in results
    )


def _restricted(clash: Clash, backward: Backward, loss: str) -> Remedy:
    optimizers = [step.optimizer.site if step.optimizer else None for step in clash.steps_for(backward)]
    weights = dict.fromkeys(_weights_of(site, backward.site) for site in optimizers)
    effect = ", which changes no gradient that the step after it uses"
    if not all(weights):
        return Remedy(help=f"pass the weights that {loss} trains as `inputs=`{effect}")
    inputs = f"[{', '.join(f'*{each}' for each in weights)}]"
    title = f"pass `inputs={inputs}` to the backward of {loss}"
    return Remedy(title, editing.with_keyword(backward.site, "inputs", inputs), title + effect)


def _weights_of(optimizer: Site | None, here: Site) -> str | None:
    """The `net.parameters()` that an optimizer was made from, if that means the same here."""
    call = optimizer.node if optimizer else None
    given = (
        (*call.args, *(it.value for it in call.keywords if it.name == "params")) if isinstance(call, ir.Call) else ()
    )
    if optimizer is None or not given or not isinstance(given[0], ir.Call) or given[0].args or given[0].keywords:
        return None
    name = dotted_name(given[0])
    is_same_scope = optimizer.function is here.function and optimizer.caller is here.caller
    is_own = (
        name.startswith("self.") and here.function is not None and any(p.name == "self" for p in here.function.params)
    )
    is_visible = optimizer.path == here.path and (is_same_scope or is_own)
    return unparse(given[0], len(name) + 2) if is_visible and name.endswith(".parameters") and name[0] != "." else None
