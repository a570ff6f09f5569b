"""Fixes that only change a call's arguments."""

from __future__ import annotations

from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import wording
from inplace_lint.rules.remedy import Rearrange, Remedy
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Op

_SCALARS = ("alpha", "beta", "value")
_FACTORS = {
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "addr": ("vec1", "vec2"),
    "addbmm": ("batch1", "batch2"),
    "baddbmm": ("batch1", "batch2"),
}


def modernise_overload(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    op, call = hazard.op, hazard.site.node
    if op is None or not isinstance(call, ir.Call) or any(isinstance(arg, ir.Starred) for arg in call.args):
        return None
    names = _parameters(op, len(call.args))
    if names is None or any(keyword.name != "out" for keyword in call.keywords):
        return None
    first = next(place for place, name in enumerate(names) if name in _SCALARS)
    moved = list(zip(call.args, names, strict=True))[first:]
    scalars = [(arg, name) for arg, name in moved if name in _SCALARS]
    # In `x.add_(draw(), torch.randn(2))` the order counts, so all the arguments keep their places and get keywords.
    has_effects = any(isinstance(node, (ir.Call, ir.Walrus, ir.Yield)) for arg, _ in moved for node in walk(arg))
    if not has_effects or all(isinstance(arg, ir.Const) for arg, _ in scalars):
        moved = scalars
    title = f"pass {wording.listed([f'`{name}=`' for _, name in moved])} by keyword"
    change = Rearrange(hazard.site.path, call.at, moved=tuple((arg.at, name) for arg, name in moved))
    return Remedy(title, (change,), help=title, safe=True)


def _parameters(op: Op, count: int) -> tuple[str, ...] | None:
    """Today's names for the positional arguments of an old overload."""
    name = op.name.rpartition(".")[2].rstrip("_")
    subject = () if op.name.startswith("Tensor.") else ("input",)
    if name in ("add", "sub"):
        overloads = [(*subject, "alpha", "other")]
    elif name in ("addcmul", "addcdiv"):
        overloads = [(*subject, "value", "tensor1", "tensor2")]
    else:  # in the matrix products, a lone scalar scales the input
        overloads = [("beta", *subject, *_FACTORS[name]), ("beta", *subject, "alpha", *_FACTORS[name])]
    return next((overload for overload in overloads if len(overload) == count), None)


def drop_retain_graph(index: TapeIndex, hazard: Hazard) -> Remedy | None:
    call = hazard.site.node
    keywords = call.keywords if isinstance(call, ir.Call) else ()
    moved = tuple((keyword.value.at, None) for keyword in keywords if keyword.name == "retain_graph")
    return Remedy("remove `retain_graph=True`", (Rearrange(hazard.site.path, call.at, moved),))
