"""Choose among the ways to fix a write."""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.fix.remedies import saved_copy
from inplace_lint.fix.remedies.onlookers import is_seen_elsewhere
from inplace_lint.fix.remedies.out_of_place import is_own_parameter, out_of_place
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import editing, ways_out, wording
from inplace_lint.rules.queries import remembered
from inplace_lint.rules.remedy import Enclose, Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import source_of
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import BROADCAST, Tensor, Write

MAX_CLONES = 3  # past this, one edit at the write is plainer


def for_rejected(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    """A write, or the save of an inference tensor, that torch raises for."""
    write = hazard.write
    if write is None:
        copied = saved_copy.clone_saved(index, [hazard.save]) if hazard.save else None
        return copied and replace(copied, help="")
    if hazard.save is not None:
        return for_state(index, hazard) if _is_update(write) else _for_overwritten(index, write)
    if write.tensor.protection == "expanded":
        return _for_expanded(index, write)
    if index.tape.guards.meet(write.leaf, write.op.grad_mode):
        return _for_leaf(index, write)
    if not is_seen_elsewhere(index, write):
        return out_of_place(index, write) or _index_rows(index, write)
    return _index_rows(index, write) or _for_shared_view(write)


def for_state(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    write = hazard.write
    if write is None or BROADCAST in write.op.args:
        return None
    copied = saved_copy.clone_saved(index, saved_copy.broken_saves(index, write))
    if write.op.args.get("max_norm") is not None:
        return copied and replace(copied, help="")
    later = ways_out.for_update(index.tape, index.project, hazard)
    return later if copied is None else replace(copied, help=f"{copied.help}; or {later.help}")


def for_unchecked(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    """The program runs today, so any fix changes its gradients."""
    write = hazard.write
    assert write is not None
    if write.kind == "step":
        return ways_out.for_step(index.tape, index.project, hazard)
    remedy = for_state(index, hazard) if _is_update(write) else _for_overwritten(index, write)
    if remedy and write.unchecked == "data" and not _is_update(write):
        remedy = replace(remedy, help=f"{remedy.help}; or {hazard.help}")
    return remedy and replace(remedy, safe=False)


def for_clobbered(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    respelled = out_of_place(index, hazard.write) if hazard.write else None
    return respelled and replace(respelled, safe=False, help="")


def _is_update(write: Write) -> bool:
    return write.kind == "state" or write.tensor.storage.role in ("parameter", "buffer")


def _for_overwritten(index: TapeIndex, write: Write) -> Remedy:
    saves = saved_copy.broken_saves(index, write)
    copied = saved_copy.clone_saved(index, saves)
    rewritten = out_of_place(index, write)
    if rewritten is not None and rewritten.safe:
        return rewritten
    if rewritten is None or is_seen_elsewhere(index, write):
        return copied or Remedy(help=saved_copy.help_for(saves) if saves else "")
    # A write to an argument is better gone, since it also changes the tensors of callers that are out of sight.
    is_argument = write.tensor.storage.role == "foreign" and write.tensor.storage_maker is None
    if copied is None or not copied.safe or is_argument or len(copied.changes) > MAX_CLONES:
        return rewritten
    return replace(copied, help=f"{copied.help}; or, if no other code counts on the write, {rewritten.help}")


def _for_shared_view(write: Write) -> Remedy:
    """In `xy, wh = out.chunk(2); xy += 1; return out`, a new tensor for `xy` would drop the write."""
    if write.tensor.protection in ("multi_output", "iteration"):
        return Remedy(help="later code counts on this write, so take the part by indexing, which may be written to")
    return Remedy(help="later code counts on this write, so `clone()` the view where it is made, and use only that")


def _for_expanded(index: TapeIndex, write: Write) -> Remedy | None:
    """Give each element its own memory, from the start. The base then no longer sees the write."""
    maker = write.tensor.protected_by
    if maker is None or not isinstance(call := maker.site.node, ir.Call) or not isinstance(call.func, ir.Attribute):
        return None
    if call.func.attr != wording.op_name(maker) or maker.form is None or maker.form.outputs != 1:
        return out_of_place(index, write)
    change = editing.with_method(maker.site, call, "clone")
    help = f"`clone()` what `{call.func.attr}` returns, so that each element has memory of its own"
    return Remedy(f"clone the result of `{call.func.attr}`", (change,), help)


def _for_leaf(index: TapeIndex, write: Write) -> Remedy | None:
    """A write that computes with a leaf gets a new tensor. One that sets or updates it goes under `no_grad`."""
    op = write.op
    site = write.op.site
    is_update = any(isinstance(node, ir.Attribute) and node.attr == "grad" for node in walk(site.statement))
    takes_gradients = any(edge.flows and edge.tensor.storage is not write.tensor.storage for edge in op.inputs)
    is_in_forward = any(part.function and part.function.name == "forward" for part in wording.chain(site))
    written = wording.written_node(write)
    if is_in_forward and not is_update and written is not None and is_own_parameter(write, written):
        return None  # it may be meant for this call alone, or for good
    if write.kind == "activation" or (not is_update and (takes_gradients or is_in_forward or _is_output(write.tensor))):
        respelled = out_of_place(index, write)
        if respelled is not None or is_in_forward or write.tensor.storage.role != "parameter":
            return respelled and replace(respelled, safe=False, help="")
    block = _leaf_setters(index, site.path).get(site.statement)
    # The rule's help also offers `p = p - lr * p.grad`, which would leave the weight as it was.
    help = "make this update under `torch.no_grad()`" if is_update else ""
    return Remedy("set the values under `torch.no_grad()`", (block,) if block else (), help)


def _is_output(leaf: Tensor) -> bool:
    """`enable_input_require_grads()` makes a leaf of what an embedding returns."""
    maker = leaf.storage_maker
    defined = leaf.history.defined
    if maker is None or defined is None or leaf.storage.role == "parameter":
        return False
    return defined.node is maker.site.node and (maker.form is None or maker.layer_site is not None)


@remembered
def _leaf_setters(index: TapeIndex, path: str) -> dict[ir.Node, Enclose]:
    """Neighbours share one block, so their fixes are the same."""
    both = index.tape.guards.both
    writes = (each for each in index.tape.writes if each.discarded or each.kind == "augmented")
    sites = (each.op.site for each in writes if both(each.leaf, each.op.grad_mode))
    return editing.under_no_grad(index.source(path), path, {site.statement for site in sites if site.path == path})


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
            change = editing.replaced(maker.site, rows, template, x=rows)
            help = f"to change {wording.code(rows)}, index it; or compute new rows, and `torch.stack` them"
            return Remedy(f"get the rows of {wording.code(rows)} by indexing", (change,), help)
    return None
