"""Describe events in the user's own words."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.findings import REACHED_THROUGH
from inplace_lint.ops import table
from inplace_lint.ops.schema import RESULT
from inplace_lint.rules import advice
from inplace_lint.rules.rule import Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import needs_parentheses, unparse
from inplace_lint.syntax.walk import dotted_name, last_name
from inplace_lint.tape.conflicts import passes
from inplace_lint.tape.events import CUSTOM_FUNCTION, UNKNOWN_MODULE, Backward, Binding, Op, Save, Site, Write

MAX_CALL_SITES = 4
MAX_QUOTED = 72  # characters of an expression in a help


def code(node: ir.Node) -> str:
    return f"`{unparse(node)}`"


def whole(node: ir.Node) -> str | None:
    """For a help, where an expression that is cut short could not be typed. None if it is too long."""
    text = unparse(node, 2 * MAX_QUOTED)
    return f"`{text}`" if len(text) <= MAX_QUOTED else None


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def op_name(op: Op) -> str:
    if op.name == CUSTOM_FUNCTION:
        return str(op.args["name"])
    if op.name == UNKNOWN_MODULE:
        return "this module"
    name = op.name.rpartition(".")[2]
    if op.library:
        return op.library
    if name == "sin" and last_name(op.site.node) != name and op.inputs[0].tensor.storage.role == "parameter":
        return "the weight's normalisation"  # its model uses `sin`
    return {"__getitem__": "indexing", "__setitem__": "indexed assignment"}.get(name, name.strip("_<>"))


def written_node(write: Write) -> ir.Node | None:
    """The expression for what a write changes, if the source has one."""
    node = write.op.site.node
    if isinstance(node, (ir.AugAssign, ir.Declare)):
        return node.target.value if isinstance(node.target, ir.Subscript) and write.kind == "item" else node.target
    if isinstance(node, ir.Assign):
        targets = [part for t in node.targets for part in (t.items if isinstance(t, ir.Collection) else (t,))]
        return next((target.value for target in targets if isinstance(target, (ir.Subscript, ir.Attribute))), None)
    if not isinstance(node, ir.Call) or write.op.chained:
        return None
    if write.kind == "out":
        return next((keyword.value for keyword in node.keywords if keyword.name == "out"), None)
    if isinstance(node.func, ir.Attribute) and write.op.name == f"Tensor.{node.func.attr}":
        subject = node.func.value
        while isinstance(subject, ir.Call) and isinstance(subject.func, ir.Attribute) and subject.func.attr[-1] == "_":
            subject = subject.func.value
        return subject
    # `reduce(iadd, parts)` is a call too, and its first argument is not what is written.
    is_direct = (
        write.kind == "activation"
        or write.op.layer_site
        or last_name(node).endswith("_")
        or last_name(node) == op_name(write.op)
    )
    return node.args[0] if node.args and is_direct and write.kind != "state" else None


def written(write: Write) -> str:
    node = written_node(write)
    if node is not None and dotted_name(node) != "_":
        return code(node)
    unnamed = "its input" if write.kind == "activation" or write.op.layer_site else "a tensor"
    return f"`{write.tensor.storage.name}`" if write.tensor.storage.name else unnamed


def writer(write: Write) -> str:
    node = write.op.site.node
    if isinstance(node, ir.AugAssign):
        return f"`{node.op}=`"
    if write.kind == "activation":
        return f"in-place {op_name(write.op)}"
    if write.kind == "out":
        return "`out=`"
    return "this assignment" if isinstance(node, (ir.Assign, ir.Declare)) else f"`{_callee(node, write.op)}`"


def _callee(node: ir.Node, op: Op) -> str:
    if isinstance(node, ir.Call):
        return node.func.attr if isinstance(node.func, ir.Attribute) else unparse(node.func)
    return op_name(op)


def out_of_place(write: Write) -> str:
    """How to spell a write so that it makes a new tensor."""
    node = write.op.site.node
    if write.kind == "activation":
        return advice.INPLACE_OFF
    if isinstance(node, ir.AugAssign) and not (isinstance(node.target, ir.Subscript) and write.tensor.partial):
        target, operand = whole(node.target), whole(node.value)
        if target is None or operand is None:
            return f"use `=` and `{node.op}` in place of `{node.op}=`, which makes a new tensor"
        name, operand = target.strip("`"), operand.strip("`")
        is_simple = not needs_parentheses(node.value, ir.BinOp(node.at, node.op, node.target, node.value), node.value)
        return f"write `{name} = {name} {node.op} {operand if is_simple else f'({operand})'}`, which makes a new tensor"
    if write.kind == "method" and not write.tensor.partial and table.row(write.op.name.removesuffix("_")):
        return f"call `{op_name(write.op)}` without the underscore, and use its result"
    if write.kind == "out":
        return "drop `out=`, and use the result"
    return "write to a `clone()` instead, or build the new tensor with `torch.where`, `torch.cat` or `torch.stack`"


def kept_in(binding: Binding) -> str:
    target = binding.target
    if isinstance(target, ir.Call) and isinstance(target.func, ir.Attribute):  # `history.append(x)`
        target = target.func.value
    return "this value" if dotted_name(target) == "_" else whole(target) or "this value"


def module_of(site: Site) -> ir.Node | None:
    """The callee of the outermost call below the loop or function where a story takes place."""
    return site.node.func if isinstance(site.node, ir.Call) else None


def saved_thing(save: Save) -> str:
    if save.slot.startswith(RESULT):
        return "its result"
    if save.tensor.storage.role == "parameter":
        return "its weights" if save.op.layer_site or save.op.name == UNKNOWN_MODULE else "the weights"
    name = save.tensor.storage.name
    return f"`{name}`" if save.tensor.storage.role == "buffer" and name else "its input"


def chain(site: Site) -> list[Site]:
    """A site and the calls that led to it, outermost first."""
    sites = [site]
    while sites[-1].caller is not None:
        sites.append(sites[-1].caller)
    return sites[::-1]


def own_part(site: Site, *others: Site) -> list[Site]:
    """The end of a site's chain, from the innermost function that also leads to all the others."""
    mine = chain(site)
    shared = len(mine) - 1
    for other in others:
        theirs = chain(other)
        shared = min(
            shared, next((k for k, (a, b) in enumerate(zip(mine, theirs, strict=False)) if a is not b), shared)
        )
    return [part for part in mine[shared:] if not isinstance(part.node, (ir.Function, ir.ClassDef))] or [site]


def call_sites(site: Site, *others: Site, message: str = REACHED_THROUGH) -> list[Label]:
    """The calls between the place of the story and an event inside a helper."""
    calls = own_part(site, *others)[:-1]
    calls = calls if len(calls) <= MAX_CALL_SITES else calls[:2] + calls[-2:]
    return [Label("via", message, call) for call in calls]


def layer_labels(op: Op) -> list[Label]:
    return [Label("defined", f"the {op_name(op)} is made here", op.layer_site)] if op.layer_site else []


def write_site(write: Write) -> tuple[Site, list[Label]]:
    """The line to change, and the other places that belong to a write."""
    op = write.op
    site = write.flag_site or (op.layer_site if op.chained else None)
    if site is None:
        return op.site, layer_labels(op)
    return site, [Label("write", "the layer runs in this call", op.site), *layer_labels(op)]


def save_labels(save: Save, write_at: Site) -> list[Label]:
    """Name the op that saved a tensor. Weights are saved deep inside a network, so its call is named first."""
    op = save.saver
    parts = own_part(save.op.site, write_at)
    saves = f"{op_name(op)} saves {saved_thing(save)}"
    if (
        save.tensor.storage.role == "parameter"
        and (callee := module_of(parts[0]))
        and (parts[1:] or op.chained or save.seen_in)
    ):
        inner = Label("via", f"{saves} here", op.layer_site if op.chained and op.layer_site else op.site)
        return [Label("saved", f"{code(callee)} saves the weights here", parts[0]), inner]
    labels = [Label("saved", f"{saves} here", op.site)]
    if op.chained:
        labels += layer_labels(op)
    return labels + ([Label("via", "saved during this call", parts[0])] if parts[1:] else [])


def when_later(event: Backward | Op, earlier: Site) -> str:
    now, then = passes(event.site), passes(earlier)
    run = next((run for run in then if run in now and then[run].index < now[run].index), None)
    if run is None:
        return ""
    return ", on the loop's next pass" if now[run].loop is not None else ", on the next call"


def backward_label(backward: Backward, earlier: Site) -> Label:
    if backward.assumed:
        return Label("backward", "and needed by any backward through this result", backward.site)
    return Label("backward", f"and needed here{when_later(backward, earlier)}", backward.site)


def root_name(backward: Backward) -> str:
    """A call such as `trainer.fit(model)` runs a backward too, and does not name its loss."""
    node = backward.site.node
    if isinstance(node, ir.Call):
        is_direct = any(word in last_name(node).lower() for word in ("backward", "grad"))
        if node.args and backward.roots and not _is_own_method(node):
            is_loss = is_direct or conventions.LOSS.search(unparse(node.args[0]).partition("(")[0])
            return (whole(node.args[0]) if is_loss else None) or "the loss"
        if is_direct and isinstance(node.func, ir.Attribute):
            return whole(node.func.value) or "the loss"
    return "the loss"


def _is_own_method(node: ir.Call) -> bool:
    func = node.func
    return isinstance(func, ir.Attribute) and func.attr == "backward" and "loss" in unparse(func.value).lower()
