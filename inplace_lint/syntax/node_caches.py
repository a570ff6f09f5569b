"""Answers about IR nodes. Each keeps its node in memory, so all are dropped when a worker drops its IR."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TypeVar, cast

F = TypeVar("F", bound=Callable[..., object])

_clearers: list[Callable[[], None]] = []


def per_node(function: F) -> F:
    cached = cache(function)
    _clearers.append(cached.cache_clear)
    return cast("F", cached)


def forget_all() -> None:
    for clear in _clearers:
        clear()
