"""A file's IR as it is stored, and as a worker holds it."""

from __future__ import annotations

import zlib
from functools import cache, cached_property

import msgspec

from inplace_lint.engine.tasks import Lowered
from inplace_lint.syntax import ir, parts


def encode(module: ir.Module) -> Lowered:
    return Lowered(zlib.compress(msgspec.msgpack.encode(module), 1), parts.digests_of(module))


class Decoded:
    """To test a cached run takes only the digests."""

    def __init__(self, path: str, lowered: Lowered) -> None:
        self.digests = lowered.digests
        self._path = path
        self._encoded = lowered.ir

    @cached_property
    def module(self) -> ir.Module | None:
        if not self._encoded:
            return None
        module = _decoder().decode(zlib.decompress(self._encoded))
        parts.watch(module, self._path)
        return module


@cache
def _decoder() -> msgspec.msgpack.Decoder[ir.Module]:
    return msgspec.msgpack.Decoder(ir.Module)
