"""The stable forms, as edits. All change what is computed, if only by a rounding error, so all are unsafe."""

from __future__ import annotations

from collections import Counter

from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import Point
from inplace_lint.numerics.sinks import Sink
from inplace_lint.ops.precision import LIMITS
from inplace_lint.rules import editing
from inplace_lint.rules.non_finite.phrasing import argument_node, operand_nodes
from inplace_lint.rules.remedy import Remedy
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Op


def least(sink: Sink) -> str:
    """A guard against zero that survives in the sink's precision."""
    return "1e-4" if sink.term.precision == "float16" else "1e-12"


def margin(sink: Sink) -> str:
    """A guard that survives next to one."""
    return f"{LIMITS[sink.term.precision].eps:.0e}".replace("e-0", "e-")


def on_argument(sink: Sink, title: str, template: str) -> Remedy | None:
    """Wrap the sink's argument, which is `{x}` in the template."""
    node = argument_node(sink)
    edges = [edge for edge in sink.op.inputs if (edge.param == "other") == (kind_of(sink.op) == "div")]
    if node is None or not _is_editable(sink) or not (edges and edges[0].tensor.proven):  # it may be a number
        return None
    return Remedy(title, (editing.replaced(sink.op.site, node, template, x=node),))


def kept_in_domain(sink: Sink) -> Remedy | None:
    if sink.family == "division":
        return on_argument(sink, "divide by 1 where the divisor is 0", "{torch}.where({x} == 0, 1.0, {x})")
    return clamped(sink, _domain(sink))


def in_domain(sink: Sink) -> str:
    """The help that goes with `kept_in_domain`."""
    if sink.family == "division":
        return "divide by 1 where the divisor is 0: `where(x == 0, 1.0, x)`"
    return f"clamp the argument to the inside of the domain: `clamp({_domain(sink)})`"


def clamped(sink: Sink, limits: str) -> Remedy | None:
    return on_argument(sink, "clamp the argument to the inside of the domain", f"{{x}}.clamp({limits})")


def _domain(sink: Sink) -> str:
    if sink.family == "arc":
        return f"-1 + {margin(sink)}, 1 - {margin(sink)}"
    if sink.family == "exp":
        return "max=10" if sink.term.precision == "float16" else "max=80"
    return f"min=-1 + {margin(sink)}" if sink.term.kind == "log1p" else f"min={least(sink)}"


def tighter_clamp(sink: Sink, point: Point) -> Remedy | None:
    """Move the literal bounds of the clamp that lets the pole through."""
    clamps = [cause.term.op for cause in point.causes if cause.kind == "clamp" and cause.value in sink.poles]
    op = clamps[0] if len(clamps) == 1 else None
    if op is None or not isinstance(node := op.site.node, ir.Call) or op.site.function is not sink.op.site.function:
        return None
    bounds = {0: least(sink)} if sink.poles == (0,) else {-1: f"-1 + {margin(sink)}", 1: f"1 - {margin(sink)}"}
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    edits = [
        editing.replaced(op.site, each, text)
        for each in given
        for bound, text in bounds.items()
        if isinstance(each, ir.Const) and each.value == bound
    ]
    return Remedy("clamp to the inside of the domain", tuple(edits)) if edits else None


def fused(sink: Sink, inner: Op | None, name: str, template: str) -> Remedy | None:
    """Replace the sink by one stable op of `inner`'s operand `{x}`. `{rest}` stands for `inner`'s other arguments."""
    site = sink.op.site
    if inner is None or inner.layer_site or not _is_editable(sink) or not isinstance(call := inner.site.node, ir.Call):
        return None
    operands = operand_nodes(inner)
    if not operands or not (call in walk(site.node) or _means_the_same(inner, sink.op, operands)):
        return None
    rest = {f"a{place}": node for place, node in enumerate([*operands[1:], *call.keywords])}
    template = template.replace("{rest}", "".join(f", {{{hole}}}" for hole in rest))
    return Remedy(f"use `{name}`", (editing.replaced(site, site.node, template, x=operands[0], **rest),))


def _is_editable(sink: Sink) -> bool:
    return sink.term.library is None and sink.op.form is not None and not sink.op.form.writes


def _means_the_same(earlier: Op, later: Op, nodes: list[ir.Node]) -> bool:
    """Whether expressions of one statement can be repeated in a later one: plain names, each bound only once."""
    function = later.site.function
    if function is None or earlier.site.function is not function or earlier.site.caller is not later.site.caller:
        return False
    if earlier.guard != later.guard or not all(isinstance(node, (ir.Name, ir.Const)) for node in nodes):
        return False
    bindings = Counter(param.name for param in function.params)
    for node in walk(function):
        targets = node.targets if isinstance(node, ir.Assign) else [getattr(node, "target", None)]
        parts = (part for target in targets if isinstance(target, ir.Node) for part in walk(target))
        bindings.update(part.id for part in parts if isinstance(part, ir.Name))
    is_written = any(write.time > earlier.time for edge in earlier.inputs for write in edge.tensor.storage.writes)
    return not is_written and all(bindings[node.id] <= 1 for node in nodes if isinstance(node, ir.Name))
