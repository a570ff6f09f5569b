"""Find the user's own words for a term, and say at which input something happens."""

from __future__ import annotations

from inplace_lint.numerics.lifting import kind_of, row_name
from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Sink
from inplace_lint.numerics.terms import Term
from inplace_lint.rules import wording
from inplace_lint.rules.rule import Label
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op

_ORIGINS = {
    "square": "this square can be 0",
    "abs": "this can be 0",
    "relu": "this can be 0",
    "norm": "this norm can be 0",
    "clamp": "this clamp lets the bound itself through",
    "sigmoid": "this sigmoid can round to 0 or 1",
    "softmax": "this softmax can round to 0 or 1",
    "tanh": "this tanh can round to -1 or 1",
    "cosine": "this cosine can be -1 or 1",
    "var": "this is 0 for equal elements",
    "std": "this is 0 for equal elements",
    "spread": "this is 0 for equal elements",
    "mask": "this mask is made here",
    "network": "nothing bounds this output",
}


def operand_nodes(op: Op) -> list[ir.Node]:
    """An op's operands as written, in order. A layer in a `Sequential` has none."""
    node = op.site.node
    if isinstance(node, ir.BinOp):
        return [node.left, node.right]
    if isinstance(node, ir.AugAssign):
        return [node.target, node.value]
    if not isinstance(node, ir.Call) or op.chained or any(isinstance(each, ir.Starred) for each in node.args):
        return []
    if op.name.startswith("Tensor."):
        return [node.func.value, *node.args] if isinstance(node.func, ir.Attribute) else []
    return list(node.args[op.name == "torch.einsum" :])


def argument_node(sink: Sink) -> ir.Node | None:
    nodes = operand_nodes(sink.op)
    place = int(kind_of(sink.op) in ("div", "rdiv"))
    return nodes[place] if place < len(nodes) and sink.term.kind != "hypot" else None


def subject_node(cause: Cause) -> ir.Node | None:
    op = cause.term.op
    is_operand = cause.kind == "clamp" or cause.subject in cause.term.operands
    if op is None or not is_operand or kind_of(op) in ("mse", "sub"):
        return None
    return next(iter(operand_nodes(op)), None)


def sink_name(sink: Sink) -> str:
    if sink.family == "division":
        return "this division"
    return "this power" if sink.term.kind == "pow" else f"`{row_name(sink.op).rpartition('.')[2].strip('_').lower()}`"


def argument_name(sink: Sink) -> str:
    node = argument_node(sink)
    return "its argument" if node is None else wording.code(node)


def term_name(term: Term) -> str:
    if term.tensor is not None and term.tensor.storage.name:
        return f"`{term.tensor.storage.name}`"
    if term.op is not None and not isinstance(term.op.site.node, (ir.Assign, ir.AugAssign, ir.Function)):
        return "the error" if kind_of(term.op) == "mse" else wording.code(term.op.site.node)
    return "the input"


def where_it_happens(sink: Sink, point: Point) -> str:
    """Such as "where `x` and `y` are 0"."""
    first = point.causes[0]
    alike = [cause for cause in point.causes if (cause.kind, cause.value) == (first.kind, first.value)]
    names = list(dict.fromkeys(_subject_name(sink, point, cause) for cause in alike))[:3]
    subject = " and ".join(names)
    value = f"{first.value:g}"
    if first.kind in ("var", "std", "spread"):
        return f"where the elements of {subject} are equal"
    if first.kind == "single":
        return f"where {subject} has one element"
    if first.kind == "softmax":
        side = "below the largest" if first.value < 0 else "above the others"
        return f"where an element of {subject} is {abs(first.value):g} {side}"
    if first.kind in ("sigmoid", "tanh", "overflow"):
        value += " or less" if first.value < 0 else " or more"
    elif first.kind == "mask":
        value = "true throughout" if first.value else "false throughout"
    elif not {"sum", "mean", "norm"}.isdisjoint(term.kind for term in point.through) and first.value == 0:
        value = "all 0"
    return f"where {subject} {'are' if len(names) > 1 else 'is'} {value}"


def _subject_name(sink: Sink, point: Point, cause: Cause) -> str:
    node = argument_node(sink) if cause.subject is sink.argument else subject_node(cause)
    user = next((term for term in point.through if term.operands == (cause.subject,)), None)
    if node is None and user is not None and user.op is not None and user.kind in ("sum", "mean"):
        node = next(iter(operand_nodes(user.op)), None)
    return term_name(cause.subject) if node is None else wording.code(node)


def origin_labels(sink: Sink, point: Point) -> list[Label]:
    """The places elsewhere that make the value, and the calls from there to the sink."""
    site = sink.op.site
    labels = []
    for cause in point.causes[:2]:
        op = cause.term.op
        if op is not None and cause.kind in _ORIGINS and op.site.statement is not site.statement:
            labels.append(
                Label("defined", _ORIGINS[cause.kind], op.layer_site if op.chained and op.layer_site else op.site)
            )
            labels += wording.call_sites(site, op.site)
    return labels
