"""Detach what one training step hands to the next, where that takes the least from the step's own gradients."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from msgspec.structs import replace

from inplace_lint.fix.changes import Change, Insert, Remedy
from inplace_lint.fix.remedies.holders import own_names
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import from_proposal, with_method
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard, Proposal, Substitution
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import Backward, Binding, Op, Pass, Site

_TENSOR = "{}.detach()"
_TUPLE = "tuple(each.detach() for each in {})"


def detach(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    site, earlier = hazard.site, hazard.earlier_backward
    kept = {
        binding.target: (op, binding)
        for op in scene.tape.ops
        for binding in op.bindings or ()
        if binding.site.statement is site.statement and _is_carried_with(binding, site)
    }
    if not kept or earlier is None:
        return None
    if isinstance(target := next(iter(kept)), ir.Call):
        return _detach_appended(scene, hazard, target)
    ordered = sorted(kept, key=lambda node: node.at)
    found = [_detach_one(scene, *kept[node], earlier) for node in ordered]
    changes = [change for each in found for change in each]
    title = "detach " + " and ".join(map(wording.code, ordered)) + " between steps"
    return Remedy(title, False, _on_one_line_each(changes)) if all(found) else None


def _is_carried_with(binding: Binding, site: Site) -> bool:
    """`h, c = cell(x, (h, c))` carries both, whichever the finding names."""
    if (binding.site.caller, binding.site.loop_pass) != (site.caller, site.loop_pass):
        return False
    name, value = _dotted(binding.target), getattr(site.statement, "value", None)
    return binding.site is site or bool(name and value and any(_dotted(node) == name for node in walk(value)))


def _on_one_line_each(changes: list[Change]) -> tuple[Change, ...]:
    """Statements that are added at one place become one change, which fixes their order."""
    added = [change for change in changes if isinstance(change, Insert)]
    if len(added) < 2 or len({change.at for change in added}) > 1:
        return tuple(changes)
    parts = tuple(part for change in added for part in ("\n", *change.parts))[1:]
    return (*(change for change in changes if change not in added), replace(added[0], parts=parts))


def _detach_one(scene: TapeIndex, op: Op, binding: Binding, earlier: Backward) -> list[Change]:
    site, target, form = binding.site, binding.target, _detached_form(scene, binding)
    statement = site.statement
    if form is None or not isinstance(statement, (ir.Assign, ir.AugAssign, ir.Declare)) or statement.value is None:
        return []
    if _feeds(scene, binding, earlier) and _runs_before(site, earlier):
        if change := _after_backward(scene, op, binding, earlier, form):
            return [change]
        return _detach_old_value(scene, site, statement.value, target) if form == _TENSOR else []
    if isinstance(statement, ir.Assign) and statement.targets == (target,) and form == _TENSOR:
        return [with_method(scene, site.path, statement.value, "detach")]
    before, after = form.split("{}")
    return [Insert(site.path, statement.at, (target.at, f" = {before}", target.at, after), after=True)]


def _detach_old_value(scene: TapeIndex, site: Site, value: ir.Node, target: ir.Node) -> list[Change]:
    """`self.mean = 0.9 * self.mean + ...` keeps this step's gradient if only the old value is detached."""
    name = _dotted(target)
    starts_as_tensor = all(isinstance(other, (ir.Call, ir.BinOp)) for other in _assigned(scene, site.path, name))
    template = "{x}.detach()" if starts_as_tensor else "{x}.detach() if {torch}.is_tensor({x}) else {x}"
    old = tuple(Substitution(site.path, n, template, {"x": n}) for n in walk(value) if name and _dotted(n) == name)
    remedy = from_proposal(scene, Proposal("", old))
    return list(remedy.changes) if remedy else []


def _assigned(scene: TapeIndex, path: str, name: str | None) -> list[ir.Node]:
    """Every value that a file gives to a name, such as `self.net`."""
    statements = (node for node in walk(scene.module(path)) if isinstance(node, ir.Assign))
    return [node.value for node in statements if any(_dotted(target) == name for target in node.targets)]


def _feeds(scene: TapeIndex, binding: Binding, backward: Backward) -> bool:
    """Whether a backward runs through anything that a statement binds, on any pass of an inner loop."""
    reached = graph.reached(scene.tape.guards, backward)
    return any(other.site.statement is binding.site.statement for op in reached for other in op.bindings or ())


def _detached_form(scene: TapeIndex, binding: Binding) -> str | None:
    """How to detach what a target holds: one tensor, or an LSTM's pair."""
    here = (binding.target, binding.site.caller, binding.site.loop_pass)
    ops = [
        op
        for op in scene.tape.ops
        for other in op.bindings or ()
        if (other.target, other.site.caller, other.site.loop_pass) == here
    ]
    value = getattr(binding.site.statement, "value", None)
    if isinstance(value, ir.Collection) and getattr(binding.site.statement, "targets", ()) == (binding.target,):
        return _TUPLE if value.kind == "tuple" and len(ops) == len(value.items) else None
    if len(ops) == 2 and ops[0] is ops[1]:
        return _TUPLE if "LSTM" in ops[0].name else None
    guards = scene.tape.guards
    is_single = not any(guards.both(a.guard, b.guard) for i, a in enumerate(ops) for b in ops[:i])
    return _TENSOR if is_single and not isinstance(value, (ir.Comprehension, ir.DictDisplay)) else None


def _runs_before(site: Site, backward: Backward) -> bool:
    mine, theirs = wording.own_part(site, backward.site)[0], wording.own_part(backward.site, site)[0]
    return mine.function is not theirs.function or mine.statement.at <= theirs.statement.at


def _after_backward(scene: TapeIndex, op: Op, binding: Binding, backward: Backward, value: str) -> Change | None:
    tape, calls = scene.tape, wording.own_part(binding.site, backward.site)
    here = wording.own_part(backward.site, binding.site)[0]
    path = _path_from(scene, calls, binding.target)
    is_always_set = not tape.feasible(tape.guards.without(backward.guard, op.guard))
    is_simple = isinstance(here.statement, (ir.Evaluate, ir.Assign)) and not backward.assumed
    if path is None or not is_always_set or not is_simple or calls[0].function is not here.function:
        return None
    if "." not in path and path not in own_names(scene.body_of(here)):
        return None
    return Insert(here.path, here.statement.at, (f"{path} = {value.format(path)}",), after=True)


def _path_from(scene: TapeIndex, calls: list[Site], target: ir.Node) -> str | None:
    """Name a target from the first of the calls that lead to it: `model.conv.kernel` for `self.kernel`."""
    path = _dotted(target)
    for call, callee in reversed(list(pairwise(calls))):
        func = call.node.func if isinstance(call.node, ir.Call) else None
        if path is None or not path.startswith("self.") or func is None or callee.function is None:
            return None
        if isinstance(func, ir.Attribute) and func.attr == callee.function.name:
            func = func.value
        elif callee.function.name not in ("forward", "__call__") or not _holds_owner_of(scene, call, func, callee):
            return None
        owner = _dotted(func)
        path = owner and owner + path.removeprefix("self")
    return path


def _holds_owner_of(scene: TapeIndex, call: Site, holder: ir.Node, callee: Site) -> bool:
    """Whether what is called is the callee's own module, and not a `Sequential` or a wrapper around it."""
    owner = scene.parent(callee.path, callee.function) if callee.function else None
    assigned = _assigned(scene, call.path, _dotted(holder))
    return isinstance(owner, ir.ClassDef) and bool(assigned) and all(_builds(value, owner.name) for value in assigned)


def _builds(value: ir.Node, class_name: str) -> bool:
    """`Net(...)`, or `models.Net(...).to(device)`."""
    if not isinstance(value, ir.Call):
        return False
    is_constructor = (_dotted(value.func) or "").rpartition(".")[2] == class_name
    return is_constructor or (isinstance(value.func, ir.Attribute) and _builds(value.func.value, class_name))


def _dotted(node: ir.Node) -> str | None:
    if isinstance(node, ir.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ir.Name) else None


def _detach_appended(scene: TapeIndex, hazard: Hazard, call: ir.Call) -> Remedy | None:
    """A list that a step's own loss is built from has to be cleared instead."""
    assert hazard.backward is not None
    if len(call.args) != 1 or isinstance(call.args[0], (ir.Collection, ir.DictDisplay, ir.Starred)):
        return None
    passes_used: dict[ir.Node, set[Pass | None]] = defaultdict(set)
    for op in graph.reached(scene.tape.guards, hazard.backward):
        bindings = (binding for edge in op.inputs if edge.source for binding in edge.source.bindings or ())
        passes_used[op.site.node].update(binding.site.loop_pass for binding in bindings if binding.target is call)
    if _runs_before(hazard.site, hazard.backward) and any(len(passes) > 1 for passes in passes_used.values()):
        return None
    change = with_method(scene, hazard.site.path, call.args[0], "detach")
    return Remedy(f"detach {wording.code(call.args[0])} as it is kept", False, (change,))
