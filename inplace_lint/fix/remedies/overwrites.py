"""Choose among the ways to fix a write."""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.fix.changes import Enclose, Remedy
from inplace_lint.fix.remedies.out_of_place import out_of_place
from inplace_lint.fix.remedies.saved_copy import broken_saves, clone_saved
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.fix.remedies.templates import replacement, spelling, with_method
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Write


def for_rejected(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    """A write, or the save of an inference tensor, that torch raises for."""
    write = hazard.write
    if write is None:
        return clone_saved(scene, [hazard.save], safe=True) if hazard.save else None
    if hazard.save is not None:
        return _for_overwritten(scene, write)
    if write.tensor.protection == "expanded":
        return _for_expanded(scene, write)
    if scene.tape.guards.both(write.leaf, write.op.grad_mode):
        return _for_leaf(scene, write)
    return out_of_place(scene, write) or _index_rows(scene, write)


def for_state(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    return clone_saved(scene, broken_saves(scene, hazard.write), safe=False) if hazard.write else None


def for_unchecked(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    write = hazard.write
    if write is None or write.kind == "step":
        return None
    return _unsafe(_for_overwritten(scene, write))


def for_clobbered(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    return _unsafe(out_of_place(scene, hazard.write)) if hazard.write else None


def _unsafe(remedy: Remedy | None) -> Remedy | None:
    return remedy and replace(remedy, safe=False)


def _for_overwritten(scene: TapeIndex, write: Write) -> Remedy | None:
    role = write.tensor.storage.role
    is_state = role in ("parameter", "buffer")
    respelled = None if is_state else out_of_place(scene, write)
    # A write to an argument is better gone, even though a caller that is out of sight may count on it.
    if respelled is not None and (respelled.safe or role == "foreign"):
        return respelled
    saves = broken_saves(scene, write)
    # A clone inside a layer or a helper would tax all its other users, so that takes a reason.
    if respelled and any(len(wording.own_part(save.op.site, write.op.site)) > 1 for save in saves):
        unseen = out_of_place(scene, write, even_if_seen=False)
        if unseen is not None:
            return unseen
    copied = clone_saved(scene, saves, safe=not is_state)
    if copied is None or is_state or write.kind == "item":
        return copied or respelled
    help = f"other code may count on this write, so {copied.title}; if none does, {wording.out_of_place(write)}"
    return replace(copied, help=help)


def _for_expanded(scene: TapeIndex, write: Write) -> Remedy | None:
    """Give each element its own memory, from the start. The base then no longer sees the write."""
    maker = write.tensor.protected_by
    if maker is None or not isinstance(call := maker.site.node, ir.Call) or not isinstance(call.func, ir.Attribute):
        return None
    if call.func.attr != wording.op_name(maker) or maker.form is None or maker.form.outputs != 1:
        return out_of_place(scene, write)
    # Where torch lets the write pass, it reaches every element that shares memory, so a copy changes values.
    is_refused = write.op.form is not None and not write.op.form.allows_overlap
    respelled = out_of_place(scene, write) if is_refused else None
    if respelled is not None and respelled.safe:
        return respelled
    change = with_method(scene, maker.site.path, call, "clone")
    help = f"`clone()` what `{call.func.attr}` returns, so that each element has memory of its own"
    return Remedy(f"clone the result of `{call.func.attr}`", False, (change,), help)


def _for_leaf(scene: TapeIndex, write: Write) -> Remedy | None:
    """A write that computes with a leaf gets a new tensor. One that sets or updates it goes under `no_grad`."""
    op, site = write.op, write.op.site
    is_update = any(isinstance(node, ir.Attribute) and node.attr == "grad" for node in walk(site.statement))
    takes_gradients = any(edge.flows and edge.tensor.storage is not write.tensor.storage for edge in op.inputs)
    is_in_forward = any(part.function and part.function.name == "forward" for part in wording.chain(site))
    if write.kind == "activation" or (not is_update and (takes_gradients or is_in_forward)):
        respelled = out_of_place(scene, write)
        if respelled is not None or is_in_forward or write.tensor.storage.role != "parameter":
            return _unsafe(respelled)
    return _without_grad(scene, write)


def _without_grad(scene: TapeIndex, write: Write) -> Remedy | None:
    site, guards = write.op.site, scene.tape.guards
    setters = {
        each.op.site.statement
        for each in scene.tape.writes
        if guards.both(each.leaf, each.op.grad_mode) and (each.discarded or each.kind == "augmented")
    }
    owner, torch = scene.parent(site.path, site.statement), spelling(scene, site.path, "torch")
    blocks = (getattr(owner, name, ()) for name in ("body", "orelse", "final"))
    block = next((block for block in blocks if site.statement in block), None)
    if block is None or torch is None or site.statement not in setters:
        return None
    # Neighbouring writes share one block, so their fixes are one and the same.
    first = last = block.index(site.statement)
    while first > 0 and block[first - 1] in setters:
        first -= 1
    while last + 1 < len(block) and block[last + 1] in setters:
        last += 1
    change = Enclose(site.path, block[first].at, block[last].at, f"with {torch[0]}.no_grad():")
    return Remedy("set the values under `torch.no_grad()`", False, (*torch[1], change))


def _index_rows(scene: TapeIndex, write: Write) -> Remedy | None:
    """A loop that changes the rows of a tensor may do so if it gets them by indexing."""
    maker = write.tensor.protected_by
    loops = (n for n in scene.ancestors(write.op.site.path, write.op.site.node) if isinstance(n, ir.For))
    written = wording.written_node(write)
    if maker is None or write.tensor.protection != "iteration" or not isinstance(written, ir.Name):
        return None
    for loop in loops:
        if isinstance(rows := _source_of(written.id, loop.target, loop.iterable), ir.Name):
            index = "j" if rows.id == "i" else "i"
            template = f"[{{x}}[{index}] for {index} in range(len({{x}}))]"
            change = replacement(scene, write.op.site.path, rows, template, {"x": rows})
            help = f"to change {wording.code(rows)}, index it; or compute new rows, and `torch.stack` them"
            return Remedy(f"get the rows of {wording.code(rows)} by indexing", False, (change,), help)
    return None


def _source_of(name: str, target: ir.Node, iterable: ir.Node) -> ir.Node | None:
    """What a loop's variable ranges over, seen through `zip` and `enumerate`."""
    match target, iterable:
        case ir.Name(), _:
            return iterable if isinstance(target, ir.Name) and target.id == name else None
        case ir.Collection(items=(_, item)), ir.Call(func=ir.Name(id="enumerate"), args=(inner, *_)):
            return _source_of(name, item, inner)
        case ir.Collection(items=items), ir.Call(func=ir.Name(id="zip"), args=args) if len(items) == len(args):
            return next(filter(None, (_source_of(name, *pair) for pair in zip(items, args, strict=True))), None)
    return None
