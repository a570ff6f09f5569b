"""Ways out that change how a backward is called, and no value."""

from __future__ import annotations

from inplace_lint.rules import editing, wording
from inplace_lint.rules.remedy import Move, Remedy
from inplace_lint.rules.ways_out import places
from inplace_lint.rules.ways_out.clash import Clash
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.source_index import source_index
from inplace_lint.tape.events import GRADIENT, Backward, Input, Op, Site

_FLAT = frozenset(("sign", "sgn", "round", "floor", "ceil"))


def not_reentrant(clash: Clash, earlier: Backward) -> Remedy | None:
    inner = next((each for each in (clash.backward, earlier) if each.nested), None)
    if inner is None:
        return None
    title = "pass `use_reentrant=False` to `checkpoint`"
    help = f"{title}, which runs one backward for all; or pass `checkpoint` what its function captures as an argument"
    return Remedy(title, editing.with_keyword(inner.site, "use_reentrant", "False"), help)


def create_graph(clash: Clash, earlier: Backward) -> Remedy | None:
    """Where the loss is made from the gradient, every other way would leave that gradient a constant."""
    if earlier.api != "grad" or not _is_made_from_gradient(clash.backward.roots, earlier.time, earlier.site.node):
        return None
    title = "pass `create_graph=True` to `autograd.grad`"
    loss = places.loss(clash.backward, earlier.site)
    help = f"{title}, which keeps the graph and lets {loss} train through that gradient"
    return Remedy(title, editing.with_keyword(earlier.site, "create_graph", "True"), help)


def _is_made_from_gradient(roots: list[Input], since: int, call: ir.Node) -> bool:
    """Whether gradients would flow to a call of `autograd.grad`, if its result had a graph."""
    seen: set[Op] = set()
    pending = roots[:]
    while pending:
        edge = pending.pop()
        op = edge.source or edge.tensor.made_by
        if op is None or op in seen or op.time < since or not op.grad_mode or wording.op_name(op) in _FLAT:
            continue
        if op.name == GRADIENT and op.site.node is call:
            return True
        seen.add(op)
        pending += (each for each in op.inputs if op.form is None or each.param in op.form.differentiable)
    return False


def once(project: Project, clash: Clash, earlier: Backward) -> Remedy | None:
    backward = clash.backward
    is_same = {root.tensor for root in earlier.roots} == {root.tensor for root in backward.roots}
    is_plain = earlier.targets is None and backward.targets is None and not backward.assumed
    if not is_same or not is_plain or clash.loop or any(clash.actions(earlier.time, backward.time)):
        return None
    site = places.side_by_side(backward.site, earlier.site)[0]
    always_first = clash.tape.guards.implies(backward.guard, earlier.guard)
    has_neighbours = len(source_index(project, site.path).block(site.statement)) > 1
    can_drop = always_first and site.is_statement() and has_neighbours and _only_backpropagates(site, backward.site)
    changes = (Move(site.path, site.statement.at, taken=(site.statement.at,)),) if can_drop else ()
    title = f"call `backward` on {places.loss(backward, earlier.site)} only once"
    return Remedy(title, changes, help=f"{title}: twice would double its gradient")


def _only_backpropagates(call: Site, backward: Site) -> bool:
    """Whether each function between a call and a backward has that one statement."""
    sites = wording.own_part(backward, call)
    return all(site.function is not None and len(site.function.body) == 1 for site in sites[1:])


def retain_graph(clash: Clash, earlier: Backward) -> Remedy | None:
    backward = clash.backward
    between = list(clash.actions(earlier.time, backward.time))
    if clash.writes or any(action.kind == "step" and action.weights is None for action in between):
        return None
    title = f"pass `retain_graph=True` to the backward of {places.loss(earlier, backward.site)}"
    effect = ", since nothing changes that graph in between"
    if earlier.api == backward.api == "backward" and not between:
        effect = ", so that the two gradients add up, as they would for one backward of the sum"
    is_shared = earlier.site.node is backward.site.node
    changes = () if is_shared else editing.with_keyword(earlier.site, "retain_graph", "True")
    return Remedy(title, changes, title + effect)
