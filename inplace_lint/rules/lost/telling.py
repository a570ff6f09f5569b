"""Words and fixes for what the IPL6 rules find."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.rules import editing, messages, wording
from inplace_lint.rules.lost.cuts import Cut
from inplace_lint.rules.messages import Words
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.events import Op, Site, Tape, Tensor
from inplace_lint.tape.guards import Guard


def weights_named(weights: Iterable[Tensor]) -> str:
    """By the variables that their layers were assigned to, in the order in which they were made."""
    ordered = sorted(weights, key=lambda weight: weight.history.since)
    return messages.some_of(f"`{name}`" for weight in ordered if (name := name_of(weight)))


def name_of(weight: Tensor) -> str:
    site = None if weight.history.doubt else weight.history.defined
    while site is not None:
        if (target := target_of(site.statement, site.node)) is not None:
            return wording.code(target).strip("`")
        site = site.caller
    return weight.storage.name


def target_of(statement: ir.Node, part: ir.Node | None = None) -> ir.Node | None:
    """What a statement stores its value in, or the item of its value that holds `part`."""
    match statement:
        case ir.Assign(targets=(ir.Collection(items=targets),), value=ir.Collection(items=values)) if part is not None:
            return next((target for target, value in zip(targets, values, strict=False) if part in walk(value)), None)
        case ir.Assign(targets=(ir.Attribute(value=value, attr="requires_grad"),)):
            return value
        case ir.Assign(targets=(ir.Subscript(value=target), *_)) | ir.Assign(targets=(target, *_)):
            return target
        case ir.Declare(target=target) | ir.AugAssign(target=target):
            return target
        case ir.Evaluate(value=ir.Call(func=ir.Attribute(value=target, attr="append" | "extend" | "requires_grad_"))):
            return target
    return None


def receiver(site: Site) -> ir.Node | None:
    """The `x` of `x.method()`."""
    node = site.node
    return node.func.value if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) else None


def chosen(lost: dict[Cut, list[Tensor]]) -> tuple[Cut, list[Tensor]]:
    """The cut to blame, and the weights behind those of its kind.

    Targets are often computed without gradients, so any other cut is the likelier mistake.
    """
    cut = next((cut for cut in lost if cut.kind != "no_grad"), None) or min(lost, key=lambda cut: cut.op.time)
    return cut, [weight for each in lost if each.kind == cut.kind for weight in lost[each]]


def cut_off(cut: Cut, loss: str, goal: str, outcome: str, guard: Guard, related: list[Label]) -> Hazard:
    """The story takes place at the first of the `related` labels."""
    site = cut_site(cut)
    if site is not cut.op.site:
        related = [*related, Label("via", "this is not recorded", wording.own_part(cut.op.site, site)[0])]
    words = messages.cut_off(_cut_name(cut), loss, goal, outcome, _cut_help(cut))
    return lost_gradient(site, words, guard, related + wording.call_sites(site, related[0].site))


def lost_gradient(site: Site, words: Words, guard: Guard, related: list[Label], remedy: Remedy | None = None) -> Hazard:
    return Hazard(site, *words, guard, related, remedy=remedy, needs_exact_run=True)


def on_new_leaf(site: Site, loss: str, outcome: str, guard: Guard, related: list[Label]) -> Hazard:
    """It went through code that is not followed, and came back as a leaf that is made at `site`."""
    help = "compute it with torch's own ops, from the model's output; requiring grad afterwards restores no graph"
    words = Words(f"{loss} is built on a new leaf, so {outcome}", "the graph begins here", help)
    return lost_gradient(site, words, guard, related)


def cut_site(cut: Cut) -> Site:
    return (cut.op.switch if cut.kind == "no_grad" else None) or cut.op.site


def _cut_name(cut: Cut) -> str:
    node = cut_site(cut).node
    if cut.kind in messages.CUT_NAMES:
        return messages.CUT_NAMES[cut.kind]
    if isinstance(node, ir.Compare):
        return f"the comparison `{node.ops[0]}`"
    if isinstance(node, ir.Call) and not cut.op.chained:
        return f"`{node.func.attr}`" if isinstance(node.func, ir.Attribute) else wording.code(node.func)
    return "`no_grad`" if cut.kind == "no_grad" else f"`{wording.op_name(cut.op)}`"


def _cut_help(cut: Cut) -> str:
    if (callee := last_name(cut_site(cut).node)) in messages.ATTACHED_TWINS:
        return messages.ATTACHED_TWINS[callee]
    if cut.kind in ("detach", "data", "item") and not cut.alone:
        return "compute this with torch's own ops, on the tensor with its graph; a tensor made anew has none"
    return messages.CUT_HELP[cut.kind]


def cut_fix(tape: Tape, cut: Cut, runs: list[Op]) -> Remedy | None:
    """`runs` are the ops that are known to be mistakes. The line must not serve any other purpose."""
    site = cut.op.site
    node = cut.op.site.node
    if cut.kind == "checkpoint":
        return _with_keyword(site, "use_reentrant", "False")
    last = max((op.time for op in runs), default=cut.op.time)
    others = (op for op in tape.ops if op.site.node is node and op.name == cut.op.name and op.time < last)
    if not cut.alone or any(op not in runs and op.grad_mode for op in others):
        return None
    if cut.kind == "grad":
        return _with_keyword(site, "create_graph", "True")
    match node:
        case ir.Call(func=ir.Attribute(value=kept, attr="detach" | "item" as name), args=()):
            return Remedy(f"remove `.{name}()`", (editing.replaced(site, node, "{x}", x=kept),))
        case ir.Attribute(value=kept, attr="data"):
            return Remedy("remove `.data`", (editing.replaced(site, node, "{x}", x=kept),))
    return None


def _with_keyword(site: Site, name: str, value: str) -> Remedy | None:
    changes = editing.with_keyword(site, name, value)
    return Remedy(f"pass `{name}={value}`", changes) if changes else None


def converted_first(site: Site) -> Remedy | None:
    """Turn `Parameter(data).to(device)` into `Parameter(data.to(device))`, and likewise for a product."""
    match site.node:
        case ir.Call(func=ir.Attribute(value=ir.Call(args=(data,), keywords=()) as made, attr=method), args=args) if (
            last_name(made) == "Parameter" and len(args) < 2 and not site.node.keywords
        ):
            holes = {"make": made.func, "data": data, **dict(zip(["to"], args, strict=False))}
            template = f"{{make}}({{data}}.{method}({'{to}' if args else ''}))"
        case ir.BinOp(op=symbol, left=ir.Call(args=(data,), keywords=()) as made, right=ir.Const() as factor) if (
            last_name(made) == "Parameter"
        ):
            holes = {"make": made.func, "data": data, "by": factor}
            template = f"{{make}}({{data}} {symbol} {{by}})"
        case _:
            return None
    return Remedy("make the parameter last", (editing.replaced(site, site.node, template, **holes),))
