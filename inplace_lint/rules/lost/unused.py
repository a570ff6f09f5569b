"""Terms that are computed with their graph on the way to a backward, and never join its loss."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import takewhile

from inplace_lint import conventions
from inplace_lint.ops.arithmetic import kind_of
from inplace_lint.rules import wording
from inplace_lint.rules.lost import telling, timelines
from inplace_lint.rules.messages import Words
from inplace_lint.rules.queries import upstream
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import children, walk
from inplace_lint.tape import graph
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import SUMMARY, UNKNOWN_CALL, UNKNOWN_MODULE, Backward, Op, Site, Tape

_TALLYING = frozenset(
    ("add", "sub", "rsub", "neg", "mul", "div", "sum", "mean", "view", "part", "join", "copy", "cast")
)
_READING_ALL = frozenset(("locals", "globals", "vars", "eval", "exec"))


def hazards(tape: Tape, trained: Collection[Op]) -> Iterator[Hazard]:
    backwards = timelines.real_backwards(tape)
    seen: set[Site] = set()
    told: set[tuple[ir.Function | None, str]] = set()
    for op in (op for op in tape.ops if op.tracked and op not in trained) if backwards else ():
        if _is_dropped_sum(op, trained) and (backward := _backward_after(tape, op, op.site)):
            yield _hazard(op.site, op.site.node, op, backward)
        site: Site | None = op.site
        while site is not None and site not in seen:
            seen.add(site)
            if (assigned := _unread(tape, site)) and (site.function, assigned[0].id) not in told:
                told.add((site.function, assigned[0].id))
                if hazard := _of_variable(tape, site, *assigned, op, trained):
                    yield hazard
            site = site.caller


def _of_variable(
    tape: Tape, site: Site, target: ir.Name, value: ir.Node, op: Op, trained: Collection[Op]
) -> Hazard | None:
    backward = _backward_after(tape, op, site)
    if backward is None or _sums_the_passes(site, target, value, backward) or _has_another_use(tape, site):
        return None
    own = _own_ops(_last_op_of(tape, site, op), trained)
    is_penalty = bool(conventions.PENALTY.search(target.id))
    if _is_a_tally(own) or (not is_penalty and _is_another_forward(tape, own, trained, backward)):
        return None
    hazard = _hazard(site.at(value), target, op, backward)
    hazard.needs_exact_run = any(SUMMARY in it.args for it in own)
    return hazard


def _is_dropped_sum(op: Op, trained: Collection[Op]) -> bool:
    """The statement `loss + penalty`."""
    is_sum = op.site.is_statement() and kind_of(op.name) == "add" and op.form is not None and not op.form.writes
    return is_sum and any(edge.source in trained for edge in op.inputs)


def _last_op_of(tape: Tape, site: Site, first: Op) -> Op:
    """Of the run of a statement in which `first` is."""
    later = (op for op in tape.ops if op.time >= first.time)
    within = takewhile(lambda op: any(it.statement is site.statement for it in wording.chain(op.site)), later)
    return [first, *(op for op in within if op.tracked)][-1]


def _own_ops(op: Op, trained: Collection[Op]) -> list[Op]:
    """An op, and those behind it that no backward reaches."""
    behind = upstream(op.inputs, lambda edge: edge.flows and edge.source is not None and edge.source not in trained)
    return [op, *(edge.source for edge in behind if edge.source)]


def _is_a_tally(own: list[Op]) -> bool:
    """`first + second`, `-score` and `kl.mean()` only sum up what is trained on already."""
    return all((kind_of(op.name) in _TALLYING or op.name == UNKNOWN_CALL) and not _takes_weights(op) for op in own)


def _takes_weights(op: Op) -> bool:
    return any(edge.flows and edge.source is None for edge in op.inputs)


def _is_another_forward(tape: Tape, own: list[Op], trained: Collection[Op], backward: Backward) -> bool:
    """A loss on another batch, as for validation, runs the layers that train, and shares no result with them."""
    edges = [edge for op in own for edge in op.inputs if edge.flows]
    if not any(op.layer_site or op.name == UNKNOWN_MODULE for op in own) or any(it.source in trained for it in edges):
        return False
    reached = graph.leaves_reached(tape.guards, backward)
    return all(edge.tensor.history in reached for edge in edges if edge.source is None)


def _unread(tape: Tape, site: Site) -> tuple[ir.Name, ir.Node] | None:
    """Both sides of `penalty = ...` or `kl_loss += ...`, if nothing reads the variable. Other names may be metrics."""
    match site.statement:
        case (
            ir.Assign(targets=(ir.Name() as target,), value=value)
            | ir.AugAssign(target=ir.Name() as target, value=value)
        ):
            scope = site.function or (tape.training.script if site.caller is None else None)
            if scope and (conventions.PENALTY.search(target.id) or conventions.LOSS.search(target.id)):
                names = _names_read(scope)
                if target.id not in names and names.isdisjoint(_READING_ALL) and not _may_be_quoted(target, scope):
                    return target, value
    return None


def _may_be_quoted(target: ir.Name, scope: ir.Node) -> bool:
    """The IR leaves out the messages of errors, which often give a loss's value."""
    errors = (it for it in walk(scope) if isinstance(it, (ir.Raise, ir.Assert)))
    return not conventions.PENALTY.search(target.id) and any(it.at > target.at for it in errors)


@per_node
def _names_read(scope: ir.Node) -> frozenset[str]:
    """`total = total + part` does not count as a reading of `total`, and nor does a nested function's own `total`."""
    found: set[str] = set()
    pending = list(children(scope))
    for node in pending:
        match node:
            case (
                ir.Assign(targets=(ir.Name(id=name),), value=value) | ir.AugAssign(target=ir.Name(id=name), value=value)
            ):
                pending += (it for it in _operands(value) if not _is_name(it, name))
            case ir.Function():
                shared = {name for it in walk(node) if isinstance(it, ir.Outer) for name in it.names}
                found |= shared | (_names_read(node) - _names_bound(node))
            case ir.Name(id=name):
                found.add(name)
            case ir.Outer(names=names):
                found.update(names)
            case _:
                pending += children(node)
    return frozenset(found)


def _operands(node: ir.Node) -> list[ir.Node]:
    """Of `a + b + c`."""
    found: list[ir.Node] = []
    while isinstance(node, ir.BinOp):
        found.append(node.right)
        node = node.left
    return [*found, node]


def _is_name(node: ir.Node, name: str) -> bool:
    return isinstance(node, ir.Name) and node.id == name


def _names_bound(function: ir.Function) -> set[str]:
    targets = (target for it in function.body if isinstance(it, ir.Assign) for target in it.targets)
    return {it.name for it in function.params} | {it.id for it in targets if isinstance(it, ir.Name)}


def _backward_after(tape: Tape, op: Op, site: Site) -> Backward | None:
    """The next one of the same pass, if the call that computes the term runs it or has a part in its loss."""
    within = (None, *passes(op.site).values())
    later = (it for it in timelines.real_backwards(tape) if it.time > op.time and tape.guards.meet(it.guard, op.guard))
    backward = next(later, None)
    if backward is None or backward.site.loop_pass not in within:
        return None
    return backward if any(it.caller is site.caller for it in _sites_of(tape, backward)) else None


def _sums_the_passes(site: Site, target: ir.Name, value: ir.Node, backward: Backward) -> bool:
    """`epoch_loss += ...`, once for each backward, is a statistic."""
    is_growing = isinstance(site.statement, ir.AugAssign) or any(_is_name(it, target.id) for it in walk(value))
    return is_growing and site.loop_pass is backward.site.loop_pass


def _has_another_use(tape: Tape, site: Site) -> bool:
    """As `loss = self.update(batch)` has, which runs a backward of its own or keeps a term for a later one."""
    return any(part.statement is site.statement for it in tape.backwards for part in _sites_of(tape, it))


def _sites_of(tape: Tape, backward: Backward) -> Iterator[Site]:
    """Of a backward, the ops that it runs, and the calls that led to them."""
    for site in (backward.site, *(op.site for op in graph.reached(tape.guards, backward))):
        yield from wording.chain(site)


def _hazard(site: Site, term: ir.Node, op: Op, backward: Backward) -> Hazard:
    message = f"{wording.code(term)} is computed with its graph, and never joins the loss"
    words = Words(message, "this step does not use it", "add it to the loss and assign the sum, or remove it")
    related = [Label("backward", "so this trains without it", backward.site)]
    return telling.lost_gradient(site, words, op.guard, related)
