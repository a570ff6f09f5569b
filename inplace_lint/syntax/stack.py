"""Room to recurse. Parsing, lowering and interpreting all follow the nesting of the source."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_STACK_BYTES = 255 * 2**20  # address space, touched only as far as it is used; Windows allows less than 256 MiB
_RECURSION_LIMIT = 50_000
_ROOMY_FRAME_SLOTS = 2**17  # 1 MB


def _in_roomy_frame(function: Callable[[], None]) -> None:
    """CPython maps a new 16 kB chunk for its frames whenever a call crosses the end of one, and unmaps it on return.

    For a frame of just over 1 MB it maps 2 MB, so the calls below this one share the rest and map nothing.
    """
    function()


_in_roomy_frame.__code__ = _in_roomy_frame.__code__.replace(co_stacksize=_ROOMY_FRAME_SLOTS)


class _DeepThread(threading.Thread):
    """The recursion limit belongs to the process, so it stays raised for as long as any of these runs."""

    lock = threading.Lock()
    running = 0
    usual_limit = 0

    def run(self) -> None:
        with self.lock:
            if not _DeepThread.running:
                _DeepThread.usual_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self.usual_limit, _RECURSION_LIMIT))
            _DeepThread.running += 1
        try:
            _in_roomy_frame(super().run)
        finally:
            with self.lock:
                _DeepThread.running -= 1
                if not _DeepThread.running:
                    sys.setrecursionlimit(self.usual_limit)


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

    thread = _DeepThread(target=call, daemon=True)
    with _DeepThread.lock:
        size = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(size)
    while thread.is_alive():
        thread.join(0.2)  # on Windows, Ctrl-C cannot interrupt a wait that has no timeout
    if errors:
        raise errors.pop()
    return results.pop()
