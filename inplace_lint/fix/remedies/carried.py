"""Detach what one training step hands to the next, where that takes the least from the step's own gradients."""

from __future__ import annotations

from itertools import chain, pairwise

from msgspec.structs import replace

from inplace_lint.findings import KEPT_TOO
from inplace_lint.fix.remedies.layers import bindings_of, unmoved
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import editing, wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.remedy import Change, Insert, Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.rules.ways_out import carrying
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import dotted
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Binding, Op, Site

_TENSOR = "{}.detach()"
_TUPLE = "tuple(each.detach() for each in {})"


def detach(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    """All that carries the graph, or nothing: in `h = cell(out, h); out = head(h)`, either alone would still raise."""
    earlier = hazard.earlier_backward
    sites = [hazard.site, *(label.site for label in hazard.related if label.message == KEPT_TOO)]
    statements = [_kept_at(index, site) for site in sites]
    if not all(statements) or earlier is None:
        return None
    for kept in statements:
        if help := carrying.help_if_no_state(index.tape, hazard, [binding for _, binding in kept]):
            return Remedy(help=help)
    if carrying.is_list(first := statements[0][0][1]):
        return _detach_appended(hazard.site, first.target)
    ordered = sorted(chain(*statements), key=lambda pair: pair[1].target.at)
    found = [_detach_one(index, op, binding, earlier) for op, binding in ordered]
    names = dict.fromkeys(wording.code(binding.target) for _, binding in ordered)
    changes = list(dict.fromkeys(chain(*found)))
    return (
        Remedy(f"detach {wording.listed([*names])} between steps", _on_one_line_each(changes)) if all(found) else None
    )


def _kept_at(index: TapeIndex, site: Site) -> list[tuple[Op, Binding]]:
    """One for each target."""
    bound = _bindings(index).get(site.statement, ())
    return list({binding.target: (op, binding) for op, binding in bound if _is_carried_with(binding, site)}.values())


@remembered
def _bindings(index: TapeIndex) -> dict[ir.Node, list[tuple[Op, Binding]]]:
    return grouped((binding.site.statement, (op, binding)) for op in index.tape.ops for binding in op.bindings or ())


def _is_carried_with(binding: Binding, site: Site) -> bool:
    """`h, c = cell(x, (h, c))` carries both, whichever the finding names."""
    if (binding.site.caller, binding.site.loop_pass) != (site.caller, site.loop_pass):
        return False
    name = dotted(binding.target)
    value = getattr(site.statement, "value", None)
    return binding.site is site or bool(name and value and any(dotted(node) == name for node in walk(value)))


def _on_one_line_each(changes: list[Change]) -> tuple[Change, ...]:
    """Statements that are added at one place become one change, which fixes their order."""
    added = [change for change in changes if isinstance(change, Insert)]
    if len(added) < 2 or len({change.at for change in added}) > 1:
        return tuple(changes)
    parts = tuple(part for change in added for part in ("\n", *change.parts))[1:]
    return (*(change for change in changes if change not in added), replace(added[0], parts=parts))


def _detach_one(index: TapeIndex, op: Op, binding: Binding, earlier: Backward) -> list[Change]:
    site = binding.site
    target = binding.target
    form = _detached_form(index, binding)
    statement = site.statement
    if form is None or not isinstance(statement, (ir.Assign, ir.AugAssign, ir.Declare)) or statement.value is None:
        return []
    if _feeds(index, binding, earlier) and _runs_before(index, site, earlier):
        if change := _after_backward(index, op, binding, earlier, form):
            return [change]
        can_cut_here = form == _TENSOR and _runs_once_a_step(index, binding, earlier)
        return _detach_old_value(index, site, statement.value, target) if can_cut_here else []
    if isinstance(statement, ir.Assign) and statement.targets == (target,) and form == _TENSOR:
        return [editing.with_method(site, statement.value, "detach")]
    before, after = form.split("{}")
    return [Insert(site.path, statement.at, (target.at, f" = {before}", target.at, after), after=True)]


def _runs_once_a_step(index: TapeIndex, binding: Binding, backward: Backward) -> bool:
    """A cut in a statement that each time step runs would also stop the gradient between those."""
    reached = graph.reached(index.tape.guards, backward)
    runs = (other.site for op, other in _bindings(index)[binding.site.statement] if op in reached)
    return len({(site.caller, site.loop_pass) for site in runs}) == 1


def _detach_old_value(index: TapeIndex, site: Site, value: ir.Node, target: ir.Node) -> list[Change]:
    """`self.mean = 0.9 * self.mean + ...` keeps this step's gradient if only the old value is detached."""
    name = dotted(target)
    values = _assigned(index, site.path, target)
    starts_as_tensor = values and all(isinstance(other, (ir.Call, ir.BinOp)) for other in values)
    template = "{x}.detach()" if starts_as_tensor else "{x}.detach() if {torch}.is_tensor({x}) else {x}"
    return [editing.replaced(site, node, template, x=node) for node in walk(value) if name and dotted(node) == name]


def _assigned(index: TapeIndex, path: str, variable: ir.Node) -> list[ir.Node | None]:
    """Every value that a name, such as `self.net`, is given."""
    return [index.source(path).value_of(binding) for binding in bindings_of(index, path, variable)]


def _feeds(index: TapeIndex, binding: Binding, backward: Backward) -> bool:
    """Whether a backward runs through anything that a statement binds, on any pass of an inner loop."""
    reached = graph.reached(index.tape.guards, backward)
    return any(op in reached for op, _ in _bindings(index)[binding.site.statement])


def _detached_form(index: TapeIndex, binding: Binding) -> str | None:
    """How to detach what a target holds: one tensor, or an LSTM's pair."""
    here = (binding.target, binding.site.caller, binding.site.loop_pass)
    bound = _bindings(index)[binding.site.statement]
    ops = [op for op, other in bound if (other.target, other.site.caller, other.site.loop_pass) == here]
    value = getattr(binding.site.statement, "value", None)
    if isinstance(value, ir.Collection) and getattr(binding.site.statement, "targets", ()) == (binding.target,):
        return _TUPLE if value.kind == "tuple" and len(ops) == len(value.items) else None
    if len(ops) == 2 and ops[0] is ops[1]:
        return _TUPLE if "LSTM" in ops[0].name else None
    guards = index.tape.guards
    is_single = not any(guards.meet(a.guard, b.guard) for i, a in enumerate(ops) for b in ops[:i])
    return _TENSOR if is_single and not isinstance(value, (ir.Comprehension, ir.DictDisplay)) else None


def _runs_before(index: TapeIndex, site: Site, backward: Backward) -> bool:
    mine, theirs = wording.own_part(site, backward.site)[0], wording.own_part(backward.site, site)[0]
    if mine.function is not theirs.function or mine.path != theirs.path:
        return True
    start = index.source(mine.path).start
    return start.get(mine.statement, 0) <= start.get(theirs.statement, 0)


def _after_backward(index: TapeIndex, op: Op, binding: Binding, backward: Backward, value: str) -> Change | None:
    tape = index.tape
    calls = wording.own_part(binding.site, backward.site)
    here = wording.own_part(backward.site, binding.site)[0]
    path = _path_from(index, calls, binding.target)
    is_always_set = not tape.feasible(tape.guards.without(backward.guard, op.guard))
    is_simple = isinstance(here.statement, (ir.Evaluate, ir.Assign)) and not backward.assumed
    if path is None or not is_always_set or not is_simple or calls[0].function is not here.function:
        return None
    if "." not in path and not index.source(here.path).is_own(here.statement, path):
        return None
    return Insert(here.path, here.statement.at, (f"{path} = {value.format(path)}",), after=True)


def _path_from(index: TapeIndex, calls: list[Site], target: ir.Node) -> str | None:
    """Name a target from the first of the calls that lead to it: `model.conv.kernel` for `self.kernel`."""
    path = dotted(target)
    for call, callee in reversed(list(pairwise(calls))):
        func = call.node.func if isinstance(call.node, ir.Call) else None
        if path is None or not path.startswith("self.") or func is None or callee.function is None:
            return None
        if isinstance(func, ir.Attribute) and func.attr == callee.function.name:
            func = func.value
        elif callee.function.name not in ("forward", "__call__") or not _holds_owner_of(index, call, func, callee):
            return None
        owner = dotted(func)
        path = owner and owner + path.removeprefix("self")
    return path


def _holds_owner_of(index: TapeIndex, call: Site, called: ir.Node, callee: Site) -> bool:
    """Whether what is called is the callee's own module, and not a `Sequential` or a wrapper around it."""
    owner = index.source(callee.path).parent[callee.function] if callee.function else None
    classes = {value and last_name(unmoved(value)) for value in _assigned(index, call.path, called)}
    return isinstance(owner, ir.ClassDef) and classes == {owner.name}


def _detach_appended(site: Site, call: ir.Node) -> Remedy | None:
    if not isinstance(call, ir.Call) or len(call.args) != 1 or last_name(call) == "extend":
        return None
    if isinstance(call.args[0], (ir.Collection, ir.DictDisplay, ir.Starred)):
        return None
    change = editing.with_method(site, call.args[0], "detach")
    return Remedy(f"detach {wording.code(call.args[0])} as it is kept", (change,))
