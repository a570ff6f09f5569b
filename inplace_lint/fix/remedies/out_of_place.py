"""Spell a write so that it makes a new tensor. This is safe only for a tensor that was made a moment before."""

from __future__ import annotations

import re

from inplace_lint.fix.remedies import inplace_flags, unshared
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.unshared import CERTAIN, Unless
from inplace_lint.ops import table
from inplace_lint.rules import editing, wording
from inplace_lint.rules.remedy import Change, Insert, Remedy, Unaugment
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import root_name
from inplace_lint.syntax.unparse import needs_parentheses
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import Site, Write
from inplace_lint.tape.guards import ALWAYS

# Without the underscore these take other arguments, mean something else, or give another dtype.
_NO_TWIN = re.compile(
    r"(bernoulli|resize|requires_grad|detach|set|logical|float_power|less|greater|not|eq|ne|[lg][et])_"
)
# With literals for operands, these give their subject's dtype and strides, under autocast too.
_KEEPS_TYPE = re.compile(r"(add|sub|mul|div|neg|abs|clamp\w*|relu|sigmoid|tanh)_")
_SIMPLE = (ir.Evaluate, ir.Assign, ir.Declare, ir.AugAssign, ir.Return)


def out_of_place(index: TapeIndex, write: Write) -> Remedy | None:
    site = write.op.site
    runs = [each for each in index.writes_at(site.node) if each.kind not in ("step", "state")]
    if write.kind == "activation":
        return _switch_off(index, write)
    if not runs or any(map(_would_lose_graph, runs)):
        return None
    indexed = [each for each in runs if each.kind == "item"]
    if any(map(_mixes_dtypes, runs)):
        respelled = None
    elif isinstance(site.node, ir.AugAssign) and not indexed:
        respelled = _unaugment(index, write, site.node)
    else:
        respelled = _drop_underscore(index, write) if write.kind == "method" else None
    if respelled is None and not _saves_in_the_same_statement(write):
        return _clone_first(index, (indexed or runs)[0])
    return respelled


def _mixes_dtypes(write: Write) -> bool:
    """`h += wide` keeps the dtype of `h`, and `h + wide` does not."""
    known = {dtypes.dtype_of(edge.tensor) for edge in write.op.inputs}
    return len(known - {None, *dtypes.WHOLE}) > 1


def _would_lose_graph(write: Write) -> bool:
    """Under `no_grad` a write leaves the tensor its history, and a new tensor would have none."""
    return write.op.grad_mode != ALWAYS and bool(write.tensor.history.needs_grad)


def _remedy(write: Write, title: str, changes: list[Change], unless: Unless) -> Remedy:
    return Remedy(
        title=title,
        changes=tuple(dict.fromkeys(changes)),
        help=wording.out_of_place(write),
        safe=unless is not None,
        unless=unless or CERTAIN,
    )


def _is_alone(index: TapeIndex, site: Site, subject: ir.Node, *, is_rebound: bool) -> Unless:
    """That nothing but this statement can see a write to `subject`."""
    if isinstance(subject, ir.Name) and is_rebound:
        return unshared.is_unshared(index, site.path, unshared.made_just_before(index.source(site.path), subject))
    return unshared.is_unshared(index, site.path, subject)


def _keeps_type(index: TapeIndex, node: ir.Node, subject: ir.Node) -> bool:
    """Any tensor among the operands may have a wider dtype, or its axes in another order."""
    if isinstance(node, ir.Call):
        operands = [*node.args, *(keyword.value for keyword in node.keywords)]
    else:
        operands = [node.value] if isinstance(node, ir.AugAssign) else []
    names = [write.op.name.rpartition(".")[2] for write in index.writes_at(node)]
    are_literal = all(isinstance(each, ir.Const) or each is subject for each in operands)
    return are_literal and bool(names) and all(map(_KEEPS_TYPE.fullmatch, names))


def _saves_in_the_same_statement(write: Write) -> bool:
    """Such an op would save the clone."""
    site = write.op.site
    saved_at = (part for save in write.clobbers for part in wording.chain(save.op.site))
    return any((s.statement, s.caller, s.loop_pass) == (site.statement, site.caller, site.loop_pass) for s in saved_at)


def _can_assign(index: TapeIndex, site: Site, target: ir.Node | None) -> bool:
    """Whether an expression can be assigned to, and evaluated once more, without changing what it means."""
    is_assigned_already = isinstance(site.node, ir.AugAssign) and site.node.target is target
    if isinstance(target, ir.Name):
        return is_assigned_already or index.source(site.path).is_own(target)
    if not isinstance(target, (ir.Attribute, ir.Subscript)) or index.ops_at(target):  # a view, such as `x.data`
        return False
    calls = (node for node in walk(target) if isinstance(node, (ir.Call, ir.Walrus, ir.Yield)))
    is_pure = all(isinstance(call, ir.Call) and root_name(call.func) == "len" for call in calls)
    return is_pure and (is_assigned_already or _is_mutable(index, site.path, target.value))


def _is_mutable(index: TapeIndex, path: str, owner: ir.Node) -> bool:
    """Anything but `self`, or a list or a dict made here, may be a tuple or a frozen record."""
    if not isinstance(owner, ir.Name):
        return False
    source = index.source(path)
    values = [source.value_of(each) for each in source.bindings(owner)]
    kinds = {"dict" if isinstance(value, ir.DictDisplay) else getattr(value, "kind", None) for value in values}
    return owner.id == "self" or (bool(kinds) and kinds <= {"list", "dict"})


def _unaugment(index: TapeIndex, write: Write, node: ir.AugAssign) -> Remedy | None:
    site = write.op.site
    target = node.target
    if not _can_assign(index, site, target) or is_own_parameter(write, target):
        return None
    enclose = needs_parentheses(node.value, ir.BinOp(node.at, node.op, target, node.value), node.value)
    change = Unaugment(site.path, node.at, target=target.at, op=node.op, value=node.value.at, enclose=enclose)
    unless = _is_alone(index, site, target, is_rebound=True) if _keeps_type(index, node, target) else None
    return _remedy(write, f"assign a new tensor to {wording.code(target)}", [change], unless)


def _in_place_method(node: ir.Node | None) -> ir.Attribute | None:
    func = node.func if isinstance(node, ir.Call) else None
    return func if isinstance(func, ir.Attribute) and func.attr.endswith("_") and func.attr[0] != "_" else None


def _drop_underscore(index: TapeIndex, write: Write) -> Remedy | None:
    site = write.op.site
    subject = wording.written_node(write)
    if subject is None:
        return None
    # `x.mul_(a).add_(b)` is one change, wherever in the chain the hazard is.
    last = site.node
    parent = index.source(site.path).parent
    while isinstance(outer := parent[last], ir.Attribute) and _in_place_method(parent[outer]) is outer:
        last = parent[outer]
    chain = _receivers(last)
    calls = chain[: chain.index(subject)] if subject in chain else [last]  # or else `torch.relu_(x)`
    namespace = write.op.name.rpartition(".")[0]
    changes: list[Change] = []
    for func in map(_in_place_method, calls):
        if func is None or _NO_TWIN.match(func.attr) or table.row(f"{namespace}.{func.attr[:-1]}") is None:
            return None
        changes.append(editing.replaced(site, func, f"{{x}}.{func.attr[:-1]}", x=func.value))
    if site.node not in calls or any(_reads(call, subject) for call in calls[:-1]):
        return None
    title = f"call `{wording.op_name(write.op)}` without the underscore"
    is_rebound = site.is_statement(last)
    if is_rebound:
        if not _can_assign(index, site, subject) or is_own_parameter(write, subject):
            return None
        changes.append(editing.assigned(site, subject))
        title += ", and assign its result"
    elif _is_also_read_in(site.statement, subject, last):
        return None
    keeps_type = all(_keeps_type(index, call, subject) for call in calls)
    unless = _is_alone(index, site, subject, is_rebound=is_rebound) if keeps_type else None
    return _remedy(write, title, changes, unless)


def _reads(call: ir.Node, subject: ir.Node) -> bool:
    """In `x.mul_(2).add_(x)` the second call reads what the first wrote."""
    given = (*call.args, *call.keywords) if isinstance(call, ir.Call) else ()
    return any(isinstance(node, ir.Name) and node.id == root_name(subject) for each in given for node in walk(each))


def is_own_parameter(write: Write, target: ir.Node) -> bool:
    """A module refuses a plain tensor in the place of a parameter."""
    return write.tensor.storage.role == "parameter" and not isinstance(target, ir.Name)


def _receivers(node: ir.Node) -> list[ir.Node]:
    """`a.f().g()`, then `a.f()`, then `a`."""
    found = [node]
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute):
        found.append(node := node.func.value)
    return found


def _is_also_read_in(statement: ir.Node, subject: ir.Node, call: ir.Node) -> bool:
    name = root_name(subject)
    inside = set(walk(call))
    read = statement.value if isinstance(statement, (ir.Assign, ir.Return)) and statement.value else statement
    return any(isinstance(node, ir.Name) and node.id == name and node not in inside for node in walk(read))


def _viewed(write: Write, written: ir.Node) -> ir.Node:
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
    return written


def _clone_first(index: TapeIndex, write: Write) -> Remedy | None:
    site = write.op.site
    written = wording.written_node(write)
    source = index.source(site.path)
    statement = site.statement
    if written is None or not isinstance(statement, _SIMPLE) or not source.block(statement):
        return None
    if any(isinstance(each, ir.Comprehension) for each in source.ancestors(site.node)) or _writes_several(statement):
        return None
    viewed = _viewed(write, written)
    if not _names_one_tensor(write) or not _can_assign(index, site, viewed) or is_own_parameter(write, viewed):
        return None
    clone = editing.with_method(site, viewed, "clone").parts
    change = Insert(site.path, statement.at, (viewed.at, " = ", *clone))
    name = wording.code(viewed)
    return Remedy(f"write to a clone of {name}", (change,), help=f"replace {name} by its `clone()` before this write")


def _names_one_tensor(write: Write) -> bool:
    """`torch._foreach_add_` takes a list, and so does the `out=` of an op with several results."""
    op = write.op
    node = write.op.site.node
    if not isinstance(node, ir.Call):
        return True
    is_spelled_out = isinstance(node.func, ir.Attribute) and node.func.attr == op.name.rpartition(".")[2]
    return is_spelled_out and op.form is not None and op.form.outputs == 1


def _writes_several(statement: ir.Node) -> bool:
    targets = statement.targets if isinstance(statement, ir.Assign) else ()
    return len(targets) > 1 or any(isinstance(target, ir.Collection) for target in targets)


def _switch_off(index: TapeIndex, write: Write) -> Remedy | None:
    """Every run of the layers that the flag governs has to do without the write."""
    if (switch := inplace_flags.switch_off(index, write)) is None:
        return None
    changes = [switch.change]
    answers: list[Unless] = []
    for each in switch.governed:
        site = each.op.site
        call = each.op.site.node
        if each.op.chained:
            answers.append(inplace_flags.is_fed_by_neighbour(index, each, switch.edited))
        elif not isinstance(call, ir.Call) or not call.args:
            return None
        elif site.is_statement(call):
            if _would_lose_graph(each) or not _can_assign(index, site, call.args[0]):
                return None
            changes.append(editing.assigned(site, call.args[0]))
            answers.append(None)
        else:  # a layer, unlike a function's call, may also run elsewhere, for its write
            answers.append(_is_alone(index, site, call.args[0], is_rebound=False) if switch.edited is call else None)
    return _remedy(write, f"turn `inplace` off for this {wording.op_name(write.op)}", changes, unshared.all_of(answers))
