"""A mapping that forgets what was used longest ago."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Holds values up to a total weight of `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: str, value: T, weight: int) -> None:
        with self._lock:
            if key in self._entries:
                self._room += self._entries.pop(key)[1]
            self._entries[key] = (value, weight)
            self._room -= weight
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
