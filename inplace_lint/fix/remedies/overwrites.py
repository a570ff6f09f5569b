"""Choose among the ways to fix a write."""

from __future__ import annotations

from itertools import groupby

from msgspec.structs import replace

from inplace_lint.fix.changes import Enclose, Remedy
from inplace_lint.fix.remedies.out_of_place import candidates, first_safe, out_of_place
from inplace_lint.fix.remedies.saved_copy import broken_saves, clone_saved
from inplace_lint.fix.remedies.source_index import source_of
from inplace_lint.fix.remedies.tape_index import TapeIndex, remembered
from inplace_lint.fix.remedies.templates import replacement, spelling, with_method
from inplace_lint.fix.remedies.ways import first_that_fits
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import BROADCAST, Write


def for_rejected(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    """A write, or the save of an inference tensor, that torch raises for."""
    write = hazard.write
    if write is None:
        copied = clone_saved(index, [hazard.save]) if hazard.save else None
        return copied and first_safe([copied], copied.remedy)
    if hazard.save is not None:
        return _for_overwritten(index, write)
    if write.tensor.protection == "expanded":
        return _for_expanded(index, write)
    if index.tape.guards.both(write.leaf, write.op.grad_mode):
        return _for_leaf(index, write)
    return out_of_place(index, write) or _index_rows(index, write)


def for_state(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    if hazard.write and BROADCAST in hazard.write.op.args:
        return None
    copied = clone_saved(index, broken_saves(index, hazard.write)) if hazard.write else None
    return copied.remedy if copied else first_that_fits(index, hazard)


def for_unchecked(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    write = hazard.write
    remedy = None if write is None or write.kind == "step" else _unsafe(_for_overwritten(index, write))
    return remedy or first_that_fits(index, hazard)


def for_clobbered(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    return _unsafe(out_of_place(index, hazard.write)) if hazard.write else None


def _unsafe(remedy: Remedy | None) -> Remedy | None:
    return remedy and replace(remedy, safe=False, premises=(), otherwise=None)


def _for_overwritten(index: TapeIndex, write: Write) -> Remedy | None:
    role = write.tensor.storage.role
    copied = clone_saved(index, broken_saves(index, write))
    if role in ("parameter", "buffer"):
        return copied and copied.remedy
    rewrites = candidates(index, write)
    used = [each for each in rewrites if each.is_used]
    unseen = [each for each in used if each.premises is not None]
    # A write to an argument is better gone, even though a caller that is out of sight may count on it. So is one
    # that nothing in sight counts on, if the other way is a clone at each of its victims.
    is_argument = role == "foreign" and write.tensor.storage_maker is None
    if used and (copied is None or is_argument or (unseen and len(copied.remedy.changes) > 1)):
        return first_safe(rewrites, (unseen or used)[0].remedy)
    if copied is None:
        return first_safe(rewrites, None)
    if write.kind != "item":
        help = f"other code may count on this write, so {copied.remedy.title}; if none does, "
        copied = copied._replace(remedy=replace(copied.remedy, help=help + wording.out_of_place(write)))
    return first_safe([*rewrites, copied], (unseen or [copied])[0].remedy)


def _for_expanded(index: TapeIndex, write: Write) -> Remedy | None:
    """Give each element its own memory, from the start. The base then no longer sees the write."""
    maker = write.tensor.protected_by
    if maker is None or not isinstance(call := maker.site.node, ir.Call) or not isinstance(call.func, ir.Attribute):
        return None
    if call.func.attr != wording.op_name(maker) or maker.form is None or maker.form.outputs != 1:
        return out_of_place(index, write)
    change = with_method(index, maker.site.path, call, "clone")
    help = f"`clone()` what `{call.func.attr}` returns, so that each element has memory of its own"
    return Remedy(f"clone the result of `{call.func.attr}`", False, (change,), help)


def _for_leaf(index: TapeIndex, write: Write) -> Remedy | None:
    """A write that computes with a leaf gets a new tensor. One that sets or updates it goes under `no_grad`."""
    op, site = write.op, write.op.site
    is_update = any(isinstance(node, ir.Attribute) and node.attr == "grad" for node in walk(site.statement))
    takes_gradients = any(edge.flows and edge.tensor.storage is not write.tensor.storage for edge in op.inputs)
    is_in_forward = any(part.function and part.function.name == "forward" for part in wording.chain(site))
    if write.kind == "activation" or (not is_update and (takes_gradients or is_in_forward)):
        respelled = out_of_place(index, write)
        if respelled is not None or is_in_forward or write.tensor.storage.role != "parameter":
            return _unsafe(respelled)
    return _without_grad(index, write)


def _without_grad(index: TapeIndex, write: Write) -> Remedy | None:
    site, setters = write.op.site, _leaf_setters(index)
    owner, torch = index.source(site.path).parent.get(site.statement), spelling(index, site.path, "torch")
    if (
        torch is None
        or site.statement not in setters
        or owner is None
        or site.statement not in _neighbours(index, owner)
    ):
        return None
    first, last = _neighbours(index, owner)[site.statement]
    change = Enclose(site.path, first.at, last.at, f"with {torch[0]}.no_grad():")
    return Remedy("set the values under `torch.no_grad()`", False, (*torch[1], change))


@remembered
def _leaf_setters(index: TapeIndex) -> set[ir.Node]:
    both = index.tape.guards.both
    writes = (each for each in index.tape.writes if each.discarded or each.kind == "augmented")
    return {each.op.site.statement for each in writes if both(each.leaf, each.op.grad_mode)}


@remembered
def _neighbours(index: TapeIndex, owner: ir.Node) -> dict[ir.Node, tuple[ir.Node, ir.Node]]:
    """The first and last of the writes around each statement. They share one block, so their fixes are the same."""
    blocks = (getattr(owner, name, ()) for name in ("body", "orelse", "final"))
    runs = (list(run) for block in blocks for _, run in groupby(block, _leaf_setters(index).__contains__))
    return {statement: (run[0], run[-1]) for run in runs for statement in run}


def _index_rows(index: TapeIndex, write: Write) -> Remedy | None:
    """A loop that changes the rows of a tensor may do so if it gets them by indexing."""
    maker = write.tensor.protected_by
    loops = (n for n in index.source(write.op.site.path).ancestors(write.op.site.node) if isinstance(n, ir.For))
    written = wording.written_node(write)
    if maker is None or write.tensor.protection != "iteration" or not isinstance(written, ir.Name):
        return None
    for loop in loops:
        if isinstance(rows := source_of(written, loop.target, loop.iterable), ir.Name):
            counter = "j" if rows.id == "i" else "i"
            template = f"[{{x}}[{counter}] for {counter} in range(len({{x}}))]"
            change = replacement(index, write.op.site.path, rows, template, {"x": rows})
            help = f"to change {wording.code(rows)}, index it; or compute new rows, and `torch.stack` them"
            return Remedy(f"get the rows of {wording.code(rows)} by indexing", False, (change,), help)
    return None
