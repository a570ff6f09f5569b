"""Spell a write so that it makes a new tensor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inplace_lint.fix.changes import AssignResult, Change, Insert, Remedy, Unaugment
from inplace_lint.fix.premises import CERTAIN, UNPROVEN, Premises, safe_if
from inplace_lint.fix.remedies.callees import callee
from inplace_lint.fix.remedies.inplace_flags import is_fed_by_neighbour, runs_nowhere_else, switch_off
from inplace_lint.fix.remedies.members import uses_of
from inplace_lint.fix.remedies.operands import is_always_tensor, keeps_dtype
from inplace_lint.fix.remedies.ownership import MAX_STEPS, sole_owner
from inplace_lint.fix.remedies.source_index import LOOPS, root_name
from inplace_lint.fix.remedies.tape_index import TapeIndex, remembered
from inplace_lint.fix.remedies.templates import replacement, with_method
from inplace_lint.ops import table
from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import needs_parentheses
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Site, Storage, Tensor, Write
from inplace_lint.tape.guards import ALWAYS

# Without the underscore these take other arguments, mean something else, or give another dtype.
_NO_TWIN = re.compile(
    r"(bernoulli|resize|requires_grad|detach|set|logical|float_power|less|greater|not|eq|ne|[lg][et])_"
)
_SIMPLE = (ir.Evaluate, ir.Assign, ir.Declare, ir.AugAssign, ir.Return)


class Candidate(NamedTuple):
    """An unsafe remedy, and the premises on which it is safe. They are None if something may see the write."""

    remedy: Remedy
    premises: Premises | None
    is_used: bool = True  # False if the new tensor would be dropped


class _WriteRun(NamedTuple):
    """One run of a write: the handle that is copied, its expression, and whether that is assigned the copy."""

    write: Write
    handle: Tensor
    written: ir.Node | None
    is_rebound: bool


class _Rewrite(NamedTuple):
    title: str
    changes: list[Change]
    runs: list[_WriteRun]
    premises: Premises


def out_of_place(index: TapeIndex, write: Write) -> Remedy | None:
    """The plainest safe spelling, or else one whose result is at least used."""
    found = candidates(index, write)
    return first_safe(found, next((each.remedy for each in found if each.is_used), None))


def first_safe(found: Sequence[Candidate], otherwise: Remedy | None) -> Remedy | None:
    for each in reversed(found):
        otherwise = otherwise if each.premises is None else safe_if(each.premises, each.remedy, otherwise)
    return otherwise


def candidates(index: TapeIndex, write: Write) -> list[Candidate]:
    """Plainest first."""
    found = []
    for title, changes, runs, premises in _rewrites(index, write):
        if all(map(_keeps_the_graph, runs)):
            places = {(run.write.op.site.path, run.written, run.is_rebound) for run in runs if run.written}
            owners = [sole_owner(index, path, node, is_rebound=is_rebound) for path, node, is_rebound in places]
            proofs = [each for each in owners if each is not None]
            is_sole = len(proofs) == len(owners) and not any(_shows_elsewhere(index, run.handle) for run in runs)
            is_used = all(_is_used(index, path, node) for path, node, is_rebound in places if is_rebound)
            remedy = Remedy(title, False, tuple(changes))
            found.append(Candidate(remedy, premises.union(*proofs) if is_sole else None, is_used))
    return found


def _shows_elsewhere(index: TapeIndex, handle: Tensor) -> bool:
    """A new tensor is contiguous where a slice was not, so a `reshape` that copied the slice would now alias it."""
    is_reshaped = handle.layout != "contiguous" and handle.storage in _copied_and_written(index)
    return is_reshaped or handle.storage.role in ("parameter", "buffer")


@remembered
def _copied_and_written(index: TapeIndex) -> set[Storage]:
    makers = {write.tensor.storage: write.tensor for write in index.tape.writes}.values()
    copies = (tensor.storage_maker for tensor in makers)
    return {op.inputs[0].tensor.storage for op in copies if op and op.inputs and op.form and op.form.result != "fresh"}


def _is_used(index: TapeIndex, path: str, name: ir.Node) -> bool:
    """Whether a variable is read after a write for more than another write."""
    if not isinstance(name, ir.Name):
        return True
    source = index.source(path)
    around = list(source.ancestors(name))
    loops = [each for each in around if isinstance(each, LOOPS)]
    start = source.start[loops[-1]] if loops else source.start[name]
    for place in source.between(name, start, source.end[source.scope[name]])[:MAX_STEPS]:
        mention = source.mentions(name)[place]
        outer = [each for each in source.ancestors(mention) if isinstance(each, _SIMPLE)][:1]
        writes = index.writes_at(outer[0].value if isinstance(outer[0], ir.Evaluate) else outer[0]) if outer else []
        is_update = any(root_name(wording.written_node(write) or source.module) == name.id for write in writes[:1])
        if not is_update and not source.binder(mention):
            return True
    return False


def _keeps_the_graph(run: _WriteRun) -> bool:
    """Under `no_grad` a write leaves the tensor its history, and a new tensor would have none."""
    op = run.write.op
    needs_grad = run.handle.history.needs_grad
    return op.grad_mode == ALWAYS or not needs_grad or (run.write.kind == "activation" and not run.is_rebound)


def _one_dtype(index: TapeIndex, writes: Sequence[Write]) -> Premises:
    return CERTAIN.union(*(keeps_dtype(index, write) for write in writes))


def _rewrites(index: TapeIndex, write: Write) -> Iterator[_Rewrite]:
    site = write.op.site
    writes = [each for each in index.writes_at(site.node) if each.kind not in ("step", "state")]
    indexed = [each for each in writes if each.kind == "item"]
    if write.kind == "activation":
        yield from _switch_off(index, write)
    elif isinstance(site.node, ir.AugAssign) and not indexed:
        yield from _unaugment(index, site, site.node, writes)
    elif write.kind == "method":
        yield from _drop_underscore(index, write)
    if writes and write.kind != "activation" and not _saves_in_the_same_statement(write):
        yield from _clone_first(index, site, indexed or writes)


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
    values = [index.source(path).value_of(each) for each in uses_of(index, path, owner).bindings[:MAX_STEPS]]
    kinds = {"dict" if isinstance(value, ir.DictDisplay) else getattr(value, "kind", None) for value in values}
    return owner.id == "self" or (bool(kinds) and kinds <= {"list", "dict"})


def _unaugment(index: TapeIndex, site: Site, node: ir.AugAssign, writes: list[Write]) -> Iterator[_Rewrite]:
    target = node.target
    if _can_assign(index, site, target) and not _is_own_parameter(writes[0], target):
        enclose = needs_parentheses(node.value, ir.BinOp(node.at, node.op, target, node.value), node.value)
        change = Unaugment(site.path, node.at, target.at, node.op, node.value.at, enclose)
        runs = [_WriteRun(write, write.tensor, target, True) for write in writes]
        yield _Rewrite(f"assign a new tensor to {wording.code(target)}", [change], runs, _one_dtype(index, writes))


def _in_place_method(node: ir.Node | None) -> ir.Attribute | None:
    func = node.func if isinstance(node, ir.Call) else None
    return func if isinstance(func, ir.Attribute) and func.attr.endswith("_") and func.attr[0] != "_" else None


def _drop_underscore(index: TapeIndex, write: Write) -> Iterator[_Rewrite]:
    site, subject = write.op.site, wording.written_node(write)
    if subject is None:
        return
    # `x.mul_(a).add_(b)` is one change, wherever in the chain the hazard is.
    last, parent = site.node, index.source(site.path).parent
    while isinstance(outer := parent[last], ir.Attribute) and _in_place_method(parent[outer]) is outer:
        last = parent[outer]
    chain = _receivers(last)
    calls = chain[: chain.index(subject)] if subject in chain else [last]  # or else `torch.relu_(x)`
    namespace = write.op.name.rpartition(".")[0]
    changes: list[Change] = []
    for func in map(_in_place_method, calls):
        if func is None or _NO_TWIN.match(func.attr) or table.row(f"{namespace}.{func.attr[:-1]}") is None:
            return
        changes.append(replacement(index, site.path, func, f"{{x}}.{func.attr[:-1]}", {"x": func.value}))
    if site.node not in calls or any(_reads(call, subject) for call in calls[:-1]):
        return
    writes = index.writes_at(calls[-1])
    premises = _one_dtype(index, [each for call in calls for each in index.writes_at(call)])
    title = f"call `{wording.op_name(write.op)}` without the underscore"
    if not _is_statement(site, last):
        if not _is_also_read_in(site.statement, subject, last):
            runs = [_WriteRun(each, each.tensor, subject, False) for each in writes]
            yield _Rewrite(title, changes, runs, premises)
            clone = with_method(index, site.path, subject, "clone")
            yield _Rewrite(f"write to a clone of {wording.code(subject)}", [clone], runs, CERTAIN)
    elif _can_assign(index, site, subject) and not _is_own_parameter(write, subject):
        changes.append(AssignResult(site.path, site.statement.at, subject.at))
        runs = [_WriteRun(each, each.tensor, subject, True) for each in writes]
        yield _Rewrite(f"{title}, and assign its result", changes, runs, premises)


def _reads(call: ir.Node, subject: ir.Node) -> bool:
    """In `x.mul_(2).add_(x)` the second call reads what the first wrote."""
    given = (*call.args, *call.keywords) if isinstance(call, ir.Call) else ()
    return any(isinstance(node, ir.Name) and node.id == root_name(subject) for each in given for node in walk(each))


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


def _viewed(write: Write, written: ir.Node) -> tuple[Tensor, ir.Node]:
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


def _clone_first(index: TapeIndex, site: Site, writes: list[Write]) -> Iterator[_Rewrite]:
    written, statement = wording.written_node(writes[0]), site.statement
    if written is None:
        return
    viewed = _viewed(writes[0], written)[1]
    source = index.source(site.path)
    is_nested = any(isinstance(each, ir.Comprehension) for each in source.ancestors(site.node))
    is_lambda = site.function is not None and site.function.name == "<lambda>"
    if not isinstance(statement, _SIMPLE) or is_nested or is_lambda or _writes_several(statement):
        return
    if _names_one_tensor(writes[0]) and _can_assign(index, site, viewed) and not _is_own_parameter(writes[0], viewed):
        clone = with_method(index, site.path, viewed, "clone").parts
        runs = [_WriteRun(write, _viewed(write, written)[0], viewed, True) for write in writes]
        change = Insert(site.path, statement.at, (viewed.at, " = ", *clone))
        is_method = writes[0].kind == "method" and writes[0].op.name.startswith("Tensor.")
        premises = CERTAIN if is_method else is_always_tensor(index, site.path, viewed)
        yield _Rewrite(f"write to a clone of {wording.code(viewed)}", [change], runs, premises)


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


def _switch_off(index: TapeIndex, write: Write) -> Iterator[_Rewrite]:
    """Every run of the layers that the flag governs has to do without the write."""
    if (switch := switch_off(index, write)) is None:
        return
    changes, runs, premises = [switch.change], [], runs_nowhere_else(index, switch)
    for each in switch.governed:
        site = each.op.site
        if not isinstance(site.node, ir.Call) or not site.node.args:
            return
        written = None if is_fed_by_neighbour(index, each) else site.node.args[0]
        is_rebound = _is_statement(site, site.node) and not each.op.chained
        if is_rebound:
            if not _can_assign(index, site, written):
                return
            changes.append(AssignResult(site.path, site.statement.at, site.node.args[0].at))
            # Where the flag is off already, the statement does nothing, and it must not start to.
            is_always_on = switch.is_literal
            called = callee(index, site.path, site.node)
            premises |= called.premises if called and is_always_on else UNPROVEN
        elif written and each.op.chained:
            premises |= UNPROVEN
            written = written if _precedes(each.tensor, site) else None
        runs.append(_WriteRun(each, each.tensor, written, is_rebound))
    title = f"turn `inplace` off for this {wording.op_name(write.op)}"
    yield _Rewrite(title, list(dict.fromkeys(changes)), runs, premises)


def _precedes(tensor: Tensor, call: Site) -> bool:
    """Whether a tensor's memory is older than a call."""
    maker = tensor.storage_maker
    return maker is None or all(part.node is not call.node for part in wording.chain(maker.site))
