"""What has happened to each storage. A history dies with its storage, and holds no tensor."""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch
from msgspec import Struct

from inplace_lint.trace.numerics import Lineage, Taint
from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.tensors import LARGEST_INSPECTED, digest_of, storage_of

_MAX_WRITE_SITES = 32
_MAX_DIGESTS = 4
_ALWAYS_DIGESTED = 1 << 16  # bytes


class Region(Struct, frozen=True):
    """The elements of a storage that a tensor covers."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Region | None:
        if tensor.is_nested:
            return None
        return Region(int(tensor.storage_offset()), tensor.shape, tensor.stride(), tensor.element_size())

    @property
    def end(self) -> int:
        return self.offset + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)) + 1

    @property
    def is_expanded(self) -> bool:
        return any(size > 1 and step == 0 for size, step in zip(self.shape, self.strides, strict=True))

    def overlaps(self, other: Region) -> bool:
        if 0 in self.shape or 0 in other.shape:
            return False
        if self.end * self.item_size <= other.offset * other.item_size:
            return False
        if other.end * other.item_size <= self.offset * self.item_size:
            return False
        start = min(self.offset, other.offset)
        end = max(self.end, other.end)
        if self == other or self.item_size != other.item_size or end - start > LARGEST_INSPECTED:
            return True
        covered = torch.zeros(end - start, dtype=torch.bool, device="cpu")  # columns interleave without touching
        covered.as_strided(self.shape, self.strides, self.offset - start).fill_(True)
        return bool(covered.as_strided(other.shape, other.strides, other.offset - start).any())


@dataclass(frozen=True, slots=True)
class Layer:
    """The module whose `inplace=True` or `max_norm` made a write. `made` is its constructor's stack, if seen."""

    name: str
    made: Stack | None


class Write(Struct, eq=False):
    """`region` is None for all of the storage. `rebound` identifies the tensor in `tensor.data = ...`."""

    clock: int
    stack: Stack
    op: str
    region: Region | None
    by_flag: bool = False
    layer: Layer | None = None
    rebound: int | None = None
    to_parameter: bool = False
    in_graph: bool = False  # autograd recorded it, so it updates no weight or buffer

    @property
    def is_fused(self) -> bool:
        return self.op.startswith("_fused_")


class History:
    """`exposed` means that `.data` was taken, so a write can go unnoticed by torch.

    `digests` sum up the contents just before the first write after a forward. They show a write that changed nothing,
    or that was undone in time. A large storage gets only a few, unless they turn out to be of use.
    """

    __slots__ = ("digests", "digests_left", "exposed", "latest", "lineage", "origin", "taint", "writes")

    def __init__(self) -> None:
        self.writes: dict[tuple[int, ...], Write] = {}  # the last one from each site, oldest first
        self.latest = 0
        self.exposed = False
        self.digests: deque[tuple[int, torch.Tensor | None]] | None = None
        self.digests_left = _MAX_DIGESTS
        self.origin: Stack | None = None  # of an inference tensor or an expanded view
        self.lineage: Lineage | None = None
        self.taint: Taint | None = None

    def add(self, write: Write, last_forward: int) -> None:
        if self.exposed and self.latest <= last_forward:
            self.add_digest(write.clock, None)
        earlier = self.writes.pop(write.stack.offsets, None)
        if earlier is not None and earlier.clock > last_forward and earlier.region != write.region:
            write.region = None  # a loop over the parts of one tensor
        self.writes[write.stack.offsets] = write
        self.latest = write.clock
        if len(self.writes) > _MAX_WRITE_SITES:
            self.writes.pop(next(iter(self.writes)), None)

    def add_digest(self, clock: int, tensor: torch.Tensor | None) -> None:
        if self.digests is None:
            self.digests = deque(maxlen=_MAX_DIGESTS)
        if self.digests and self.digests[-1][0] == clock:
            return
        digest = None
        if tensor is not None and self.digests_left > 0 and (digest := digest_of(tensor)) is not None:
            self.digests_left -= tensor.untyped_storage().nbytes() > _ALWAYS_DIGESTED
        self.digests.append((clock, digest))

    def writes_after(self, clock: int) -> list[Write]:
        return [write for write in list(self.writes.values()) if write.clock > clock]

    def is_as_it_was(self, clock: int, tensor: torch.Tensor) -> bool:
        """Whether the storage is known to hold what it held at `clock`."""
        later = [digest for taken, digest in self.digests or () if taken > clock]
        if not 0 < len(later) < _MAX_DIGESTS or later[0] is None or (now := digest_of(tensor)) is None:
            return False
        self.digests_left = _MAX_DIGESTS
        return torch.equal(later[0].to(now.device), now)


class Histories:
    def __init__(self) -> None:
        self._of: weakref.WeakKeyDictionary[Any, History] = weakref.WeakKeyDictionary()

    def find(self, tensor: torch.Tensor) -> History | None:
        storage = storage_of(tensor)
        return None if storage is None else self._of.get(storage)

    def get(self, tensor: torch.Tensor) -> History:
        """A tensor without a storage, such as a sparse one, gets a history that nothing will find again."""
        storage = storage_of(tensor)
        if storage is None:
            return History()
        history = self._of.get(storage)
        if history is None:
            history = self._of[storage] = History()
        return history

    def clear(self) -> None:
        self._of.clear()
