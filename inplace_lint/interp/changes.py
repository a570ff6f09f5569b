"""What a run has changed, so that a call can be told to have left its caller's world as it was."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field

from inplace_lint.interp.values import Unknown, Value, now
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.operands import LITERALS

# As the birth of what was changed.
NOTHING = sys.maxsize
EVERYTHING = 0


class Stores:
    """When each name was assigned, and in how old an object. Times are those of `values.now`."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[tuple[int, int]]] = {}  # later entries are of younger objects

    def note(self, name: str, born: int) -> None:
        stores = self._by_name.setdefault(name, [])
        while stores and stores[-1][1] >= born:
            stores.pop()
        stores.append((now(), born))

    def has_changed(self, names: frozenset[str], since: int) -> bool:
        """Whether an object that was there at some time has since been given one of the names."""
        for name in self._by_name.keys() & names:
            stores = self._by_name[name]
            if stores[-1][0] > since and stores[bisect(stores, (since, 0))][1] < since:
                return True
        return False


@dataclass(slots=True, eq=False)
class Changes:
    attributes: Stores = field(default_factory=Stores)
    variables: Stores = field(default_factory=Stores)  # those that other functions can see
    assigned: list[str] = field(default_factory=list)  # each name in turn, even if it was given the value that it had
    oldest: int = NOTHING  # the birth of the oldest object that has taken more than a number or a text
    repeatable: list[tuple[Guard, Callable[[], Value]]] = field(default_factory=list)  # as `model.eval()` is

    @property
    def count(self) -> int:
        return len(self.assigned) + len(self.repeatable)


def is_alike(old: Value, new: Value) -> bool:
    """Whether code does the same with two values."""
    if type(old) is not type(new):
        return False
    if type(old) is Unknown and type(new) is Unknown and old.scalar and new.scalar:
        return True
    return old is new or (type(new) in LITERALS and old == new)
