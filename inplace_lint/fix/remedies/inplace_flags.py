"""Find the `inplace=True` behind a write, as near to the guilty layer as it can be turned off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inplace_lint.fix.changes import Change, Rearrange, Replace
from inplace_lint.fix.premises import CERTAIN, NO_FORWARD_HOOKS, NO_INPLACE_SWEEP, UNPROVEN, Premises, absent
from inplace_lint.fix.remedies.callees import MOVES, gives_no_alias
from inplace_lint.fix.remedies.members import uses_of
from inplace_lint.fix.remedies.source_index import last_name
from inplace_lint.fix.remedies.tape_index import TapeIndex, grouped, remembered
from inplace_lint.fix.remedies.templates import replacement
from inplace_lint.ops import table
from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Site, Write

# A module's methods that run none of its members.
_INERT = (*MOVES, "parameters", "named_parameters", "state_dict", "load_state_dict", "zero_grad", "requires_grad_")
_TAKEN_APART = rf"(?!\s*(\(|=(?!=)|\.({'|'.join(_INERT)})\b))"


class Switch(NamedTuple):
    """A change to the call `edited`, or to an assignment, and every write on the tape that it takes out of place."""

    change: Change
    edited: ir.Call | None
    governed: list[Write]
    is_literal: bool = False  # the layer's or the function's own call says `True`


def switch_off(index: TapeIndex, write: Write) -> Switch | None:
    origin = _origin(write)
    if write.flag_site is not None:
        return _assignment_off(index, write.flag_site, write, _activations(index)[origin.node, origin.node])
    row, call = table.row(write.op.name), origin.node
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
    is_literal = any(isinstance(node, ir.Const) and node.at == change.at for node in walk(call))
    return Switch(change, edited, _activations(index)[call, edited], is_literal)


@remembered
def _activations(index: TapeIndex) -> dict[tuple[ir.Node, ir.Node], list[Write]]:
    """By where the flag is set, and by each call that led there."""
    origins = ((write, _origin(write)) for write in index.tape.writes if write.kind == "activation")
    return grouped(((site.node, part.node), write) for write, site in origins for part in wording.chain(site))


def is_fed_by_neighbour(index: TapeIndex, write: Write) -> bool:
    """Whether a member of a `Sequential(...)` writes to what a layer before it in that very call makes."""
    made, maker = write.op.layer_site, write.tensor.storage_maker
    if not write.op.chained or made is None or maker is None or maker.layer_site is None:
        return False
    sequence = index.source(made.path).parent[made.node]
    members: Sequence[ir.Node] = sequence.args if isinstance(sequence, ir.Call) else ()
    if maker.layer_site.node not in members or made.node not in members or not gives_no_alias(maker):
        return False
    between = members[members.index(maker.layer_site.node) : members.index(made.node)]
    return bool(between) and all(isinstance(n, ir.Call) and table.row(f"torch.nn.{last_name(n)}") for n in between)


def runs_nowhere_else(index: TapeIndex, switch: Switch) -> Premises:
    """That the layers which a switch governs run only where the tape has them, or as part of their `Sequential`."""
    if switch.edited is None:
        return UNPROVEN
    calls = {write.op.site.node for write in switch.governed}
    layers = {write.op.layer_site for write in switch.governed if write.op.layer_site}
    found = (_only_called_at(index, layer, switch.edited, calls) for layer in layers)
    return CERTAIN.union(*found, *[NO_FORWARD_HOOKS, NO_INPLACE_SWEEP] * bool(layers))


def _only_called_at(index: TapeIndex, site: Site, edited: ir.Call, calls: set[ir.Node]) -> Premises:
    node, is_member, is_past_edit = site.node, False, False
    while True:
        source, is_past_edit = index.source(site.path), is_past_edit or node is edited
        parent = source.parent[node]
        if isinstance(parent, ir.Call) and parent.func is node:
            return CERTAIN
        if isinstance(parent, ir.Call) and last_name(parent) == "Sequential":
            node, is_member = parent, True
        elif isinstance(parent, ir.Attribute) and parent.attr in MOVES:
            node = source.parent[parent]
        elif isinstance(parent, ir.Return) and site.caller and not is_past_edit:
            site = site.caller
            node = site.node
        elif isinstance(parent, ir.Assign) and len(parent.targets) == 1 and is_past_edit:
            break
        else:
            return UNPROVEN
    uses = uses_of(index, site.path, parent.targets[0], _TAKEN_APART if is_member else "")
    called_at = _calls_of(index, site.path, uses.mentions[0]) if uses.mentions else None
    if called_at is None or not (is_member or called_at <= calls):
        return UNPROVEN
    is_attribute = isinstance(parent.targets[0], ir.Attribute)
    return uses.premises | (absent(r"children\(|\._modules\b") if is_attribute else CERTAIN)


@remembered
def _calls_of(index: TapeIndex, path: str, first: ir.Node) -> set[ir.Node] | None:
    """The calls of a module in its own file. None if anything else is done there that could run it."""
    source, found = index.source(path), set[ir.Node]()
    for mention in uses_of(index, path, first).mentions:
        user = source.parent[mention]
        if isinstance(user, ir.Call) and user.func is mention:
            found.add(user)
        elif not (source.binder(mention) or (isinstance(user, ir.Attribute) and user.attr in _INERT)):
            return None
    return found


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
    function, caller = site.function, site.caller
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


def _assignment_off(index: TapeIndex, flag: Site, write: Write, governed: list[Write]) -> Switch | None:
    """`layer.inplace = True`, in a sweep over several kinds of layer, is narrowed to spare the guilty kind."""
    statement, made = flag.statement, write.op.layer_site
    if not (isinstance(statement, ir.Assign) and isinstance(target := statement.targets[0], ir.Attribute)):
        return None
    alike = [each for each in governed if each.op.name == write.op.name]
    constructor = made.node if made is not None and made.path == flag.path else None
    can_narrow = len(alike) < len(governed) and isinstance(statement.value, ir.Const)
    if can_narrow and isinstance(constructor, ir.Call) and last_name(constructor) == wording.op_name(write.op):
        holes = {"layer": target.value, "kind": constructor.func}
        return Switch(
            replacement(index, flag.path, statement.value, "not isinstance({layer}, {kind})", holes), None, alike
        )
    return Switch(Replace(flag.path, statement.value.at, ("False",)), None, governed)
