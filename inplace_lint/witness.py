"""The slice of a tape that a replay needs."""

from __future__ import annotations

from msgspec import Struct


class Witness(Struct, frozen=True):
    """The ops, aliases, write and backward of one finding."""
