"""Room to recurse. Parsing, lowering and interpreting all follow the nesting of the source."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_STACK_BYTES = 255 * 2**20  # address space, touched only as far as it is used; Windows allows less than 256 MiB
_RECURSION_LIMIT = 50_000


class _DeepThread(threading.Thread):
    pass


def on_deep_stack(function: Callable[[], T]) -> T:
    """Call `function` on a thread with a large stack, unless this is one already."""
    if isinstance(threading.current_thread(), _DeepThread):
        return function()
    results: list[T] = []
    errors: list[BaseException] = []

    def call() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    size = threading.stack_size(_STACK_BYTES)
    thread = _DeepThread(target=call, daemon=True)
    try:
        thread.start()
    finally:
        threading.stack_size(size)
    thread.join()
    sys.setrecursionlimit(limit)
    if errors:
        raise errors.pop()
    return results.pop()
