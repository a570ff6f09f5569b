"""What the summaries in a run have left out, and every way in which the program can come to depend on it."""

from __future__ import annotations

from msgspec import field

from inplace_lint.interp.values import Instance, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op, Site, Storage, Tensor, Write
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel.summaries.records import FunctionKey

MERGED = "the functions of a large table"
SHARED = "modules that were built alike"
WORN = "the later calls of a costly helper"


class Depended(Exception):
    """The run must start again without some summaries: those of procedures or classes, or a sort named above."""

    def __init__(self, *summaries: object) -> None:
        self.summaries = summaries


class Omissions(Record):
    ops: dict[Op | None, object] = field(default_factory=dict)  # each stands for a whole call, by some summary
    repeats: dict[Op | None, object] = field(default_factory=dict)  # likewise, for a call that this run has made before
    seen: set[Op] = field(default_factory=set)  # those whose links the real call was seen to have
    aliased: dict[Storage, object] = field(default_factory=dict)  # arguments that such a call may have returned
    results: set[Storage] = field(default_factory=set)  # its results that alias nothing
    shared: set[object] = field(default_factory=set)  # modules that stand for several, their parts and their weights
    merged: set[ir.Function] = field(default_factory=set)  # those of a large table, of which one stands for all
    stateful: set[Instance] = field(default_factory=set)  # modules that keep state, and were summarised once
    worn_since: int | None = None  # when the first such call was left
    may_thaw: FunctionKey | None = None  # a procedure that sets `requires_grad`

    def check_write(self, write: Write) -> None:
        """`block(x).add_(1)`: only the block's own code can say who else holds that memory."""
        tensor = write.tensor
        maker = tensor.storage_maker
        if maker in self.ops and tensor.storage not in self.results:
            raise Depended(self.ops[maker])
        if tensor.storage in self.aliased:
            raise Depended(self.aliased[tensor.storage])
        if self.ops and not tensor.proven and (write.clobbers or tensor.protection):  # the real code may prove it
            raise Depended(next(reversed(self.ops.values())))
        if maker is not None and self._is_merged(maker.site) and not self._is_merged(write.op.site):
            raise Depended(MERGED)

    def check_unknown_write(self, target: Unknown) -> None:
        """`block(x)["logits"] += 1`"""
        if target.origin in self.ops:
            raise Depended(self.ops[target.origin])

    def check_sources(self, sources: list[Tensor]) -> None:
        """`block(x).log()`: a summary does not say what values a call gives."""
        if sources:
            raise Depended(*(self.ops[source.made_by] for source in sources))

    def check_second_call(self, module: Instance) -> None:
        if module in self.stateful:
            raise Depended(module.cls.node)

    def check_change(self, module: Instance) -> None:
        """`self.blocks[9].act.inplace = True`"""
        if module in self.shared:
            raise Depended(SHARED)

    def check_freezing(self, tensor: Tensor, *, is_by_a_library: bool) -> None:
        """`self.blocks[0].requires_grad_(False)`. A library freezes whole networks, so like modules stay alike."""
        if tensor.storage in self.shared and not is_by_a_library:
            raise Depended(SHARED)
        if self.may_thaw and tensor.made_by is None and tensor.storage.role == "parameter":
            raise Depended(self.may_thaw)

    def _is_merged(self, site: Site | None) -> bool:
        while site is not None and site.function not in self.merged:
            site = site.caller
        return site is not None
