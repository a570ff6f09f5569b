"""Whether anything would miss a write if it made a new tensor instead."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from inplace_lint.fix.remedies.holders import Question, Sharing, sharing
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import wording
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Input, Site, Tensor, Write


@dataclass(frozen=True, slots=True)
class Dependence:
    """`is_private` says that only the write's result is used, and `is_used` that it is used at all.

    `is_seen` says that other code is known to see the write. Code may also be neither: it is out of sight.
    """

    is_private: bool
    is_used: bool
    is_seen: bool


def dependence(scene: TapeIndex, write: Write, handle: Tensor, written: ir.Node | None, heir: str | None) -> Dependence:
    """`written` is the expression for `handle`, whose copy would take the write and go to the variable `heir`."""
    site = write.op.site
    given = () if written is None or _is_made_during(handle, site) else (written,)
    found = _sharing_at(scene, site, handle, given, heir)
    updates = {later.op.site.statement for later in handle.storage.writes if later.discarded or heir}
    is_used = heir is None or not found.readers <= updates
    later_uses = _later_uses(scene, write)
    is_seen = found.is_read or not all(_follows(write, handle, edge, at, found.readers) for edge, at in later_uses)
    is_private = not (is_seen or found.escapes or handle.storage.role in ("parameter", "buffer")) and (
        not found.arguments or (is_used and _callers_let_go(scene, site, handle, found.arguments))
    )
    return Dependence(is_private, is_used, is_seen)


def _sharing_at(
    scene: TapeIndex, site: Site, tensor: Tensor, written: tuple[ir.Node, ...], heir: str | None
) -> Sharing:
    makers = frozenset(call.node for call in _making(tensor))
    return sharing(scene.body_of(site), scene.invocation(site), Question(site.node, written, heir, makers))


def _lineage(tensor: Tensor) -> list[Tensor]:
    """A handle and those that it was taken from."""
    found = [tensor]
    while found[-1].base is not None:
        found.append(found[-1].base)
    return found


def _making(tensor: Tensor) -> list[Site]:
    """The op that made a tensor's storage, and the calls that led to it."""
    maker = tensor.storage_maker
    return wording.chain(maker.site) if maker else []


def _is_made_during(tensor: Tensor, call: Site) -> bool:
    return any((s.node, s.caller, s.loop_pass) == (call.node, call.caller, call.loop_pass) for s in _making(tensor))


def _later_uses(scene: TapeIndex, write: Write) -> Iterator[tuple[Input, Site]]:
    tape, storage = scene.tape, write.tensor.storage
    uses = [(op.time, op.site, op.guard, edge) for op, edge in scene.uses(storage)]
    uses += [(b.time, b.site, b.guard, edge) for b in tape.backwards for edge in b.roots]
    for time, site, guard, edge in uses:
        is_affected = edge.tensor.storage is storage and not _are_other_pieces(edge.tensor, write.tensor)
        if time > write.time and is_affected and tape.feasible(tape.guards.all_of(write.guard, guard, edge.guard)):
            yield edge, site


def _are_other_pieces(first: Tensor, second: Tensor) -> bool:
    """The outputs of one `chunk` share a version, but no elements."""
    outputs = {t.made_by: t.output for t in _lineage(first) if t.made_by and t.partial}
    return any(outputs.get(t.made_by, t.output) != t.output for t in _lineage(second) if t.made_by)


def _follows(write: Write, handle: Tensor, edge: Input, site: Site, readers: set[ir.Node]) -> bool:
    """Whether a later use gets its tensor from the write's result."""
    ancestry = _lineage(edge.tensor)
    if write.result is not None and write.result is not write.tensor:
        return write.result in ancestry
    if handle not in ancestry:
        return False
    if any(view.made_by is None or view.made_by.time < write.time for view in ancestry[: ancestry.index(handle)]):
        return False
    # The write kept its handle, which other variables may hold too.
    here = write.op.site
    own = next((s for s in wording.chain(site) if s.caller is here.caller and s.function is here.function), None)
    return own is None or own.statement is here.statement or own.statement in readers


def _callers_let_go(scene: TapeIndex, site: Site, tensor: Tensor, arguments: set[str]) -> bool:
    """Whether the callers, up to the one that made a tensor, never look at what they passed."""
    call, function = site.caller, site.function
    if call is None or function is None or not isinstance(call.node, ir.Call) or not _making(tensor):
        return False
    if function.name != "forward" and not _has_no_other_callers(scene, function, {site.path, call.path}):
        return False
    if _is_made_during(tensor, call):
        return True
    given = _given_for(call.node, function, arguments)
    found = _sharing_at(scene, call, tensor, tuple(given), None)
    if found.is_read or found.escapes or not given:
        return False
    return not found.arguments or _callers_let_go(scene, call, tensor, found.arguments)


def _has_no_other_callers(scene: TapeIndex, function: ir.Function, paths: set[str]) -> bool:
    """A function that returns nothing is called for its writes, and one that does may be too, off this tape."""
    if not any(isinstance(node, ir.Return) and node.value is not None for node in walk(function)):
        return False
    calls = (call for path in paths for call in _calls_in(scene.module(path)))
    named = (call for call in calls if function.name in (getattr(call.func, "id", 0), getattr(call.func, "attr", 0)))
    return all(map(scene.calls_user_code, named))


@lru_cache(maxsize=16)
def _calls_in(module: ir.Module) -> list[ir.Call]:
    return [node for node in walk(module) if isinstance(node, ir.Call)]


def _given_for(call: ir.Call, function: ir.Function, arguments: set[str]) -> list[ir.Node]:
    names = [param.name for param in function.params if param.name not in ("self", "cls")]
    given: dict[str | None, ir.Node] = dict(zip(names, call.args, strict=False))
    given.update((keyword.name, keyword.value) for keyword in call.keywords)
    is_plain = all(param.kind != "star" for param in function.params) and arguments <= given.keys()
    if is_plain and not any(isinstance(arg, ir.Starred) for arg in call.args):
        return [given[name] for name in arguments]
    return [*call.args, *(keyword.value for keyword in call.keywords)]
