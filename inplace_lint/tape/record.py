"""The base of the records that a run makes by the thousand."""

from __future__ import annotations

from msgspec import Struct


class Record(Struct, eq=False):
    """It is made three times as fast as a dataclass. `isinstance` is slower on it, so values do not derive from it."""

    __repr__ = object.__repr__  # records share their parts, so printing one could take gigabytes
