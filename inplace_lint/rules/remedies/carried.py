"""Detach what one training step hands to the next, where that takes the least from the step's own gradients."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from inplace_lint.flow import graph
from inplace_lint.flow.tape import Backward, Binding, Op, Pass, Site
from inplace_lint.rules import wording
from inplace_lint.rules.changes import Change, Insert, Remedy
from inplace_lint.rules.remedies.holders import own_names
from inplace_lint.rules.remedies.scene import Scene
from inplace_lint.rules.remedies.templates import with_method
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk


def detach(scene: Scene, hazard: Hazard) -> Remedy | None:
    site, earlier = hazard.site, hazard.earlier_backward
    kept = [(op, binding) for op in scene.tape.ops for binding in op.bindings or () if binding.site is site]
    if not kept or earlier is None:
        return None
    op, binding = kept[0]
    target = binding.target
    if isinstance(target, ir.Call):
        return _detach_appended(scene, hazard, target)
    value = _detached_form(scene, binding)
    if value is None:
        return None
    is_needed = op in graph.reached(scene.tape.guards, earlier) and _runs_before(binding.site, earlier)
    if is_needed and (change := _after_backward(scene, op, binding, earlier, value)):
        return Remedy(f"detach {wording.code(target)} after each backward", False, (change,))
    statement = site.statement
    if not isinstance(statement, (ir.Assign, ir.AugAssign, ir.Declare)) or statement.value is None:
        return None
    if is_needed:
        return _detach_old_value(scene, site, statement.value, target) if value == _TENSOR else None
    if isinstance(statement, ir.Assign) and statement.targets == (target,) and value == _TENSOR:
        change = with_method(scene, site.path, statement.value, "detach")
    else:
        before, after = value.split("{}")
        change = Insert(site.path, statement.at, (target.at, f" = {before}", target.at, after), after=True)
    return Remedy(f"detach {wording.code(target)}", False, (change,))


_TENSOR = "{}.detach()"
_TUPLE = "tuple(each.detach() for each in {})"


def _detached_form(scene: Scene, binding: Binding) -> str | None:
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


def _after_backward(scene: Scene, op: Op, binding: Binding, backward: Backward, value: str) -> Change | None:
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


def _path_from(scene: Scene, calls: list[Site], target: ir.Node) -> str | None:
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


def _holds_owner_of(scene: Scene, call: Site, holder: ir.Node, callee: Site) -> bool:
    """Whether what is called is the callee's own module, and not a `Sequential` or a wrapper around it."""
    owner = scene.parent(callee.path, callee.function) if callee.function else None
    name = _dotted(holder)
    assigned = [
        node.value
        for node in walk(scene.module(call.path))
        if isinstance(node, ir.Assign) and any(_dotted(target) == name for target in node.targets)
    ]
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


def _detach_old_value(scene: Scene, site: Site, value: ir.Node, target: ir.Node) -> Remedy | None:
    """`self.mean = 0.9 * self.mean + ...` keeps this step's gradient if only the old value is detached."""
    name = _dotted(target)
    operands = [node for node in walk(value) if name and _dotted(node) == name]
    if not operands:
        return None
    changes = tuple(with_method(scene, site.path, node, "detach") for node in operands)
    return Remedy(f"detach the old value of {wording.code(target)}", False, changes)


def _detach_appended(scene: Scene, hazard: Hazard, call: ir.Call) -> Remedy | None:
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
