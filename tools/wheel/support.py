"""What the rewritten modules need. It is compiled with them."""

from __future__ import annotations

import dataclasses
from typing import Any, Final, TypeVar, cast

import msgspec

T = TypeVar("T")

_MAX_DEPTH: Final = 20_000


class Depth:
    """Of the running functions that can call themselves."""

    def __init__(self) -> None:
        self._count = 0

    def enter(self) -> None:
        if self._count > _MAX_DEPTH:
            raise RecursionError
        self._count += 1

    def leave(self) -> None:
        self._count -= 1


DEPTH: Final = Depth()


def replace(record: T, /, **changes: object) -> T:
    old: Any = record
    if isinstance(old, msgspec.Struct):
        return cast(T, msgspec.structs.replace(old, **changes))
    if hasattr(old, "__dataclass_fields__"):
        return cast(T, dataclasses.replace(old, **changes))
    new = old.__copy__()
    for name, value in changes.items():
        setattr(new, name, value)
    return cast(T, new)
