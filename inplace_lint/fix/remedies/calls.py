"""Fixes that only change a call's arguments."""

from __future__ import annotations

from inplace_lint.fix.changes import Rearrange, Remedy
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op


def modernise_overload(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    op, call = hazard.op, hazard.site.node
    if op is None or not isinstance(call, ir.Call) or any(isinstance(arg, ir.Starred) for arg in call.args):
        return None
    keywords = _scalar_keywords(op, len(call.args))
    if keywords is None or any(keyword.name != "out" for keyword in call.keywords):
        return None
    moved = tuple((arg.at, keyword) for arg, keyword in zip(call.args, keywords, strict=True) if keyword)
    names = " and ".join(f"`{keyword}=`" for _, keyword in moved)
    return Remedy(f"pass {names} by keyword", True, (Rearrange(hazard.site.path, call.at, moved),))


def _scalar_keywords(op: Op, count: int) -> tuple[str, ...] | None:
    """For each positional argument of an old overload, the keyword that it has today. A tensor has none."""
    name = op.name.rpartition(".")[2].rstrip("_")
    subject = () if op.name.startswith("Tensor.") else ("",)
    if name in ("add", "sub"):
        overloads = [(*subject, "alpha", "")]
    elif name in ("addcmul", "addcdiv"):
        overloads = [(*subject, "value", "", "")]
    else:  # in the matrix products, a lone scalar scales the input
        overloads = [("beta", *subject, "", ""), ("beta", *subject, "alpha", "", "")]
    return next((overload for overload in overloads if len(overload) == count), None)


def drop_retain_graph(scene: TapeIndex, hazard: Hazard) -> Remedy | None:
    call = hazard.site.node
    keywords = call.keywords if isinstance(call, ir.Call) else ()
    moved = tuple((keyword.value.at, None) for keyword in keywords if keyword.name == "retain_graph")
    return Remedy("remove `retain_graph=True`", False, (Rearrange(hazard.site.path, call.at, moved),))
