"""Find the `inplace=True` behind a write, as near to the guilty layer as it can be turned off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inplace_lint.fix.remedies import unshared
from inplace_lint.fix.remedies.layers import layers_of
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.ops import table
from inplace_lint.rules import editing, wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.remedy import Change, Rearrange, Replace
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape.events import Site, Write


class Switch(NamedTuple):
    """A change to the call `edited`, or to an assignment, and every write on the tape that it takes out of place."""

    change: Change
    edited: ir.Call | None
    governed: list[Write]


def switch_off(index: TapeIndex, write: Write) -> Switch | None:
    origin = _origin(write)
    if write.flag_site is not None:
        return _assignment_off(write.flag_site, write, _activations(index)[origin.node, origin.node])
    row = table.row(write.op.name)
    call = origin.node
    if row is None or not isinstance(call, ir.Call):
        return None
    is_named = last_name(call) == wording.op_name(write.op) or (
        isinstance(call.func, ir.Name) and row.layer is not None
    )
    if not is_named and all(keyword.name != "inplace" for keyword in call.keywords):
        return None
    found = _argument_off(origin, "inplace", row.params if row.layer is None else row.layer.options)
    if found is None:
        return None
    change, edited = found
    return Switch(change, edited, _activations(index)[call, edited])


@remembered
def _activations(index: TapeIndex) -> dict[tuple[ir.Node, ir.Node], list[Write]]:
    """By where the flag is set, and by each call that led there."""
    origins = ((write, _origin(write)) for write in index.tape.writes if write.kind == "activation")
    return grouped(((site.node, part.node), write) for write, site in origins for part in wording.chain(site))


def is_fed_by_neighbour(index: TapeIndex, write: Write, edited: ir.Call | None) -> unshared.Unless:
    """That the edited layer of a `Sequential(...)` only ever writes to what a layer before it in that call makes."""
    site = write.op.site
    layers = layers_of(index, site.path, site.node.func) if isinstance(site.node, ir.Call) else None
    if layers is None or edited is None:
        return None
    for row in layers.options:
        if edited in row and unshared.ends_in_new(row[: row.index(edited)]):
            return layers.unless | layers.taken_apart
    return None


def _origin(write: Write) -> Site:
    return write.flag_site or write.op.layer_site or write.op.site


def _argument_off(site: Site, name: str, positional: Sequence[str]) -> tuple[Change, ir.Call] | None:
    """Pass False as `name`. A helper that only hands the flag on is left as it is, for its other callers."""
    call = site.node
    if not isinstance(call, ir.Call):
        return None
    value = next((keyword.value for keyword in call.keywords if keyword.name == name), None)
    if value is None:
        if any(isinstance(arg, ir.Starred) for arg in call.args) or any(k.name is None for k in call.keywords):
            return None
        if name not in positional[: len(call.args)]:  # a default, or a `partial`, turned it on
            return Rearrange(site.path, call.at, added=(f"{name}=False",)), call
        value = call.args[positional.index(name)]
    return _in_the_caller(site, value) or (Replace(site.path, value.at, ("False",)), call)


def _in_the_caller(site: Site, value: ir.Node) -> tuple[Change, ir.Call] | None:
    function = site.function
    caller = site.caller
    if function is None or caller is None or not isinstance(value, ir.Name) or not isinstance(caller.node, ir.Call):
        return None
    params = [param for param in function.params if param.name not in ("self", "cls")]
    is_direct = function.name in (last_name(caller.node), "__init__") and not _passes_self(caller.node)
    uses = sum(isinstance(node, ir.Name) and node.id == value.id for node in walk(function))
    if not is_direct or uses > 1 or all(param.name != value.id for param in params):
        return None
    return _argument_off(caller, value.id, [param.name for param in params if param.kind == "positional"])


def _passes_self(call: ir.Call) -> bool:
    return any(isinstance(arg, ir.Name) and arg.id == "self" for arg in call.args[:1])


def _assignment_off(flag: Site, write: Write, governed: list[Write]) -> Switch | None:
    """`layer.inplace = True`, in a sweep over several kinds of layer, is narrowed to spare the guilty kind."""
    statement = flag.statement
    made = write.op.layer_site
    if not (isinstance(statement, ir.Assign) and isinstance(target := statement.targets[0], ir.Attribute)):
        return None
    alike = [each for each in governed if each.op.name == write.op.name]
    constructor = made.node if made is not None and made.path == flag.path else None
    can_narrow = len(alike) < len(governed) and isinstance(statement.value, ir.Const)
    if can_narrow and isinstance(constructor, ir.Call) and last_name(constructor) == wording.op_name(write.op):
        template = "not isinstance({layer}, {kind})"
        change = editing.replaced(flag, statement.value, template, layer=target.value, kind=constructor.func)
        return Switch(change, None, alike)
    return Switch(Replace(flag.path, statement.value.at, ("False",)), None, governed)
