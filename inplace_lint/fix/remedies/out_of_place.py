"""Spell a write so that it makes a new tensor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from inplace_lint.fix.changes import Assign, Change, Insert, Remedy, Unaugment
from inplace_lint.fix.remedies.dependence import dependence
from inplace_lint.fix.remedies.holders import own_names, root_name
from inplace_lint.fix.remedies.inplace_flags import switch_off
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import replacement, with_method
from inplace_lint.ops import table
from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import needs_parentheses
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Site, Tensor, Write
from inplace_lint.tape.guards import ALWAYS

# Without the underscore these take other arguments, mean something else, or give another dtype.
_NO_TWIN = re.compile(
    r"(bernoulli|resize|requires_grad|detach|set|logical|float_power|less|greater|not|eq|ne|[lg][et])_"
)
_SIMPLE = (ir.Evaluate, ir.Assign, ir.Declare, ir.AugAssign, ir.Return)


@dataclass(frozen=True, slots=True)
class _Run:
    """One run of a write: the handle that is copied, its expression, and the variable that gets the copy."""

    write: Write
    handle: Tensor
    written: ir.Node | None
    heir: str | None


_Spelling: TypeAlias = tuple[str, list[Change], list[_Run]]  # with its title


def out_of_place(scene: TapeIndex, write: Write, *, even_if_seen: bool = True) -> Remedy | None:
    """The plainest safe spelling, or else one whose result is at least used."""
    unsafe = None
    for title, changes, runs in _spellings(scene, write):
        if not all(map(_keeps_the_graph, runs)):
            continue
        found = [dependence(scene, run.write, run.handle, run.written, run.heir) for run in runs]
        if all(each.is_private for each in found):
            return Remedy(title, True, tuple(changes))
        if unsafe is None and all(each.is_used and (even_if_seen or not each.is_seen) for each in found):
            unsafe = Remedy(title, False, tuple(changes))
    return unsafe


def _keeps_the_graph(run: _Run) -> bool:
    """Under `no_grad` a write leaves the tensor its history, and a new tensor would have none."""
    op = run.write.op
    needs_grad = run.handle.history.needs_grad
    return op.grad_mode == ALWAYS or not needs_grad or (run.write.kind == "activation" and run.heir is None)


def _spellings(scene: TapeIndex, write: Write) -> Iterator[_Spelling]:
    site = write.op.site
    writes = [each for each in scene.writes_at(site.node) if each.kind not in ("step", "state")]
    indexed = [each for each in writes if each.kind == "item"]
    if write.kind == "activation":
        yield from _switch_off(scene, write)
    elif isinstance(site.node, ir.AugAssign) and not indexed:
        yield from _unaugment(scene, site, site.node, writes)
    elif write.kind == "method":
        yield from _drop_underscore(scene, write)
    if writes and write.kind != "activation" and not _saves_in_the_same_statement(write):
        yield from _clone_first(scene, site, indexed or writes)


def _saves_in_the_same_statement(write: Write) -> bool:
    """Such an op would save the clone."""
    site = write.op.site
    saved_at = (part for save in write.clobbers for part in wording.chain(save.op.site))
    return any((s.statement, s.caller, s.loop_pass) == (site.statement, site.caller, site.loop_pass) for s in saved_at)


def _can_assign(scene: TapeIndex, site: Site, target: ir.Node | None) -> bool:
    """Whether an expression can be assigned to, and evaluated once more, without changing what it means."""
    is_assigned_already = isinstance(site.node, ir.AugAssign) and site.node.target is target
    if isinstance(target, ir.Name):
        return is_assigned_already or target.id in own_names(scene.body_of(site))
    if not isinstance(target, (ir.Attribute, ir.Subscript)) or scene.ops_at(target):  # a view, such as `x.data`
        return False
    calls = (node for node in walk(target) if isinstance(node, (ir.Call, ir.Walrus, ir.Yield)))
    is_pure = all(isinstance(call, ir.Call) and root_name(call.func) == "len" for call in calls)
    return is_pure and (is_assigned_already or _is_mutable(scene.body_of(site), target.value))


def _is_mutable(body: ir.Node, owner: ir.Node) -> bool:
    """Anything but `self`, or a list or a dict made here, may be a tuple or a frozen record."""
    if not isinstance(owner, ir.Name):
        return False
    values = [
        node.value
        for node in walk(body)
        if isinstance(node, ir.Assign) and any(isinstance(t, ir.Name) and t.id == owner.id for t in node.targets)
    ]
    kinds = {"dict" if isinstance(value, ir.DictDisplay) else getattr(value, "kind", None) for value in values}
    return owner.id == "self" or (bool(kinds) and kinds <= {"list", "dict"})


def _unaugment(scene: TapeIndex, site: Site, node: ir.AugAssign, writes: list[Write]) -> Iterator[_Spelling]:
    target = node.target
    if _can_assign(scene, site, target) and not _is_own_parameter(writes[0], target):
        enclose = needs_parentheses(node.value, ir.BinOp(node.at, node.op, target, node.value), node.value)
        change = Unaugment(site.path, node.at, target.at, node.op, node.value.at, enclose)
        runs = [_Run(write, write.tensor, target, root_name(target)) for write in writes]
        yield f"assign a new tensor to {wording.code(target)}", [change], runs


def _in_place_method(node: ir.Node | None) -> ir.Attribute | None:
    func = node.func if isinstance(node, ir.Call) else None
    return func if isinstance(func, ir.Attribute) and func.attr.endswith("_") and func.attr[0] != "_" else None


def _drop_underscore(scene: TapeIndex, write: Write) -> Iterator[_Spelling]:
    site, subject = write.op.site, wording.written_node(write)
    if subject is None:
        return
    # `x.mul_(a).add_(b)` is one change, wherever in the chain the hazard is.
    last = site.node
    while isinstance(outer := scene.parent(site.path, last), ir.Attribute):
        call = scene.parent(site.path, outer)
        if call is None or _in_place_method(call) is not outer:
            break
        last = call
    chain = _receivers(last)
    calls = chain[: chain.index(subject)] if subject in chain else [last]  # or else `torch.relu_(x)`
    namespace = write.op.name.rpartition(".")[0]
    changes: list[Change] = []
    for func in map(_in_place_method, calls):
        if func is None or _NO_TWIN.match(func.attr) or table.row(f"{namespace}.{func.attr[:-1]}") is None:
            return
        changes.append(replacement(scene, site.path, func, f"{{x}}.{func.attr[:-1]}", {"x": func.value}))
    if site.node not in calls:
        return
    writes = scene.writes_at(calls[-1])
    title = f"call `{wording.op_name(write.op)}` without the underscore"
    if not _is_statement(site, last):
        if not _is_also_read_in(site.statement, subject, last):
            yield title, changes, [_Run(each, each.tensor, subject, None) for each in writes]
    elif _can_assign(scene, site, subject) and not _is_own_parameter(write, subject):
        changes.append(Assign(site.path, site.statement.at, subject.at))
        runs = [_Run(each, each.tensor, subject, root_name(subject)) for each in writes]
        yield f"{title}, and assign its result", changes, runs


def _is_own_parameter(write: Write, target: ir.Node) -> bool:
    """A module refuses a plain tensor in the place of a parameter."""
    return write.tensor.storage.role == "parameter" and not isinstance(target, ir.Name)


def _receivers(node: ir.Node) -> list[ir.Node]:
    """`a.f().g()`, then `a.f()`, then `a`."""
    found = [node]
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute):
        found.append(node := node.func.value)
    return found


def _is_statement(site: Site, node: ir.Node) -> bool:
    return isinstance(site.statement, ir.Evaluate) and site.statement.value is node


def _is_also_read_in(statement: ir.Node, subject: ir.Node, call: ir.Node) -> bool:
    name, inside = root_name(subject), set(walk(call))
    read = statement.value if isinstance(statement, (ir.Assign, ir.Return)) and statement.value else statement
    return any(isinstance(node, ir.Name) and node.id == name and node not in inside for node in walk(read))


def _holder(write: Write, written: ir.Node) -> tuple[Tensor, ir.Node]:
    """Go from `x[0].t()` back to `x`, as far as the expression takes views."""
    tensor = write.tensor
    while tensor.base is not None and tensor.made_by is not None:
        is_made_here = tensor.made_by.site.node in (written, write.op.site.statement)
        if not is_made_here or tensor.made_by.site.statement is not write.op.site.statement:
            break
        if isinstance(written, (ir.Attribute, ir.Subscript)):
            written = written.value
        elif isinstance(written, ir.Call) and len(receivers := _receivers(written)) > 1:
            written = receivers[1]
        else:
            break
        tensor = tensor.base
    return tensor, written


def _clone_first(scene: TapeIndex, site: Site, writes: list[Write]) -> Iterator[_Spelling]:
    written, statement = wording.written_node(writes[0]), site.statement
    if written is None:
        return
    holder = _holder(writes[0], written)[1]
    around = scene.ancestors(site.path, site.node)
    is_nested = any(
        isinstance(n, ir.Comprehension) for n in around[: around.index(statement) if statement in around else 0]
    )
    is_lambda = site.function is not None and site.function.name == "<lambda>"
    if not isinstance(statement, _SIMPLE) or is_nested or is_lambda or _writes_several(statement):
        return
    if _names_one_tensor(writes[0]) and _can_assign(scene, site, holder) and not _is_own_parameter(writes[0], holder):
        clone = with_method(scene, site.path, holder, "clone").parts
        runs = [_Run(write, _holder(write, written)[0], holder, root_name(holder)) for write in writes]
        change = Insert(site.path, statement.at, (holder.at, " = ", *clone))
        yield f"write to a clone of {wording.code(holder)}", [change], runs


def _names_one_tensor(write: Write) -> bool:
    """`torch._foreach_add_` takes a list, and so does the `out=` of an op with several results."""
    op, node = write.op, write.op.site.node
    if not isinstance(node, ir.Call):
        return True
    is_spelled_out = isinstance(node.func, ir.Attribute) and node.func.attr == op.name.rpartition(".")[2]
    return is_spelled_out and op.form is not None and op.form.outputs == 1


def _writes_several(statement: ir.Node) -> bool:
    targets = statement.targets if isinstance(statement, ir.Assign) else ()
    return len(targets) > 1 or any(isinstance(target, ir.Collection) for target in targets)


def _switch_off(scene: TapeIndex, write: Write) -> Iterator[_Spelling]:
    """Every run of the layers that the flag governs has to do without the write."""
    if (switch := switch_off(scene, write)) is None:
        return
    op, (change, governed) = write.op, switch
    changes, runs = [change], []
    for each in governed:
        site = each.op.site
        written = site.node.args[0] if isinstance(site.node, ir.Call) and site.node.args else None
        heir = None
        if written is None:
            return
        if _is_statement(site, site.node) and not each.op.chained:
            if not _can_assign(scene, site, written):
                return
            changes.append(Assign(site.path, site.statement.at, written.at))
            heir = root_name(written)
        runs.append(_Run(each, each.tensor, written, heir))
    yield f"turn `inplace` off for this {wording.op_name(op)}", list(dict.fromkeys(changes)), runs
