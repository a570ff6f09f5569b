"""A place in the code, before it has a line and a column."""

from msgspec import Struct


class Spot(Struct, frozen=True, array_like=True, order=True):
    """An IR node, by its file and ordinal."""

    path: str
    at: int
