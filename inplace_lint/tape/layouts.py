"""How a tensor lies in memory. The cache stores this with the summary of a model."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias


class Stride(NamedTuple):
    """Where an axis lies in memory. `strides.py` explains the numbers."""

    step: float
    extent: float


# Strides if the number of axes is known, and otherwise what was done to the tensor.
Layout: TypeAlias = Literal["contiguous", "sliced", "permuted"] | tuple[Stride | None, ...]
