"""Whether the tape or the function shows code that counts on a write, and would miss it if it made a new tensor."""

from __future__ import annotations

from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.rules import wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.source_index import root_name
from inplace_lint.tape.events import Input, Site, Storage, Tensor, Write


def is_seen_elsewhere(index: TapeIndex, write: Write) -> bool:
    runs = [run for run in index.writes_at(write.op.site.node) if run.op.name == write.op.name]
    return _is_left_to_others(index, write) or any(_is_read_by_an_alias(index, run) for run in runs)


def _is_left_to_others(index: TapeIndex, write: Write) -> bool:
    """`def shift(x): x += 1` never reads `x` again, so the write is for its caller."""
    site = write.op.site
    subject = wording.written_node(write)
    while isinstance(subject, ir.Subscript) and index.ops_at(subject):
        subject = subject.value
    if not isinstance(subject, ir.Name) or not (write.discarded or write.kind in ("augmented", "item")):
        return False
    source = index.source(site.path)
    loops = [each for each in source.ancestors(subject) if isinstance(each, (ir.For, ir.While))]
    start = source.start[loops[-1]] if loops else source.end[site.statement]
    for mention in reversed(source.mentions(subject)):
        if source.start[mention] < start:
            break
        statement = source.statement(mention)
        writes = index.writes_at(statement.value if isinstance(statement, ir.Evaluate) else statement)
        is_update = any(root_name(wording.written_node(each) or statement) == subject.id for each in writes[:1])
        if not is_update and not source.binder(mention):
            return False
    return True


def _is_read_by_an_alias(index: TapeIndex, write: Write) -> bool:
    """In `row = h[0]; h += 1; row.sum()` the sum reads a handle that was not made from the written one."""
    handle = _whole(write)
    for time, site, edge in reversed(_reads(index).get(handle.storage, ())):
        if time <= write.time:
            break
        is_own = site.statement is write.op.site.statement and site.loop_pass is write.op.site.loop_pass
        is_other = not _follows(edge.tensor, write, handle) and not _are_siblings(edge.tensor, handle)
        if is_other and not is_own and index.tape.guards.meet(edge.guard, write.guard):
            return True
    return False


def _whole(write: Write) -> Tensor:
    """The `x` of `x[0].t().add_(1)`."""
    tensor = write.tensor
    while tensor.base and tensor.made_by and tensor.made_by.site.statement is write.op.site.statement:
        tensor = tensor.base
    return tensor


def _follows(tensor: Tensor | None, write: Write, handle: Tensor) -> bool:
    """Whether a handle is the write's result, or was made from it afterwards."""
    keeps_handle = write.result is None or write.discarded or handle is not write.tensor
    while tensor is not None:
        if tensor is write.result or (keeps_handle and tensor is handle):
            return True
        maker = tensor.made_by
        if maker is None or maker.time < write.op.time:
            return False
        tensor = tensor.base or next((it.tensor for it in maker.inputs if it.tensor.storage is handle.storage), None)
    return False


def _are_siblings(tensor: Tensor | None, handle: Tensor) -> bool:
    """Whether two handles come from different outputs of one `chunk` or the like."""
    while tensor is not None and handle.protected_by is not None:
        if tensor.made_by is handle.protected_by:
            own: Tensor | None = handle
            while own is not None and own is not tensor:
                own = own.base
            return own is None
        tensor = tensor.base
    return False


@remembered
def _reads(index: TapeIndex) -> dict[Storage, list[tuple[int, Site, Input]]]:
    uses = [(op.time, op.site, edge) for op in index.tape.ops for edge in op.inputs]
    uses += [(each.time, each.site, root) for each in index.tape.backwards for root in each.roots]
    return grouped((use[2].tensor.storage, use) for use in sorted(uses, key=lambda use: use[0]))
