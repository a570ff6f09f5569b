"""How the analysis of a suspect ended. These records cross processes and go into the cache."""

from __future__ import annotations

from msgspec import Struct


class Fate(Struct, frozen=True, array_like=True, kw_only=True):
    """The suspect with the ordinal `at` is safe for a `reason`, unless a finding says otherwise.

    With the kind of a `gap` it is open, and `reason` says what was in the way.
    """

    at: int
    holder: int  # the ordinal of its function
    kind: str
    reason: str
    gap: str = ""
    runs: tuple[str, ...] = ()  # the entry points of its file that reached it
    is_cleared: bool = False  # by the syntax of its own function
    written: tuple[str, ...] = ()  # of the tensors that its statement wrote to: their roles, and the ops that made them
