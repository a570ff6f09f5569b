"""When Python's collector runs. Left to itself, it would spend its time on trees and tapes that are still in use."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_WORTH_COLLECTING = 20_000  # objects
_NOT_WORTH_STARTING = 1_000_000  # most hooks end before that, and save a tenth of their time
_LONG_RUN = 300  # collections, after which what the late start left behind is worth freeing too

_has_started = False
_until_thaw = 0  # collections, or 0 if nothing is frozen
_tasks = 0  # a check may ask for a parse


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """Around a task. With the collector turned off, a process will soon end or `catch_up`, so there it starts late."""
    global _has_started, _tasks
    was_enabled = gc.isenabled()
    _has_started |= was_enabled
    gc.disable()
    _tasks += 1
    try:
        yield
    finally:
        _tasks -= 1
        if not _tasks and _is_due(0):  # what is still in use would count as old, and never be freed
            _collect_after_a_task()
        if was_enabled:
            gc.enable()


def _collect_after_a_task() -> None:
    global _until_thaw
    gc.collect(1)
    if _until_thaw:
        _until_thaw -= 1
        if not _until_thaw:
            gc.unfreeze()
            gc.collect()


def collect_if_worth_it() -> None:
    """Between entry points. A run's cycles are cheapest to free at once, while they are in the processor's cache."""
    if _is_due(_WORTH_COLLECTING):
        gc.collect(0)


def catch_up() -> None:
    """In a process that waits between short checks: collect now, and start late in the next one."""
    global _has_started
    _has_started = False
    gc.disable()
    gc.unfreeze()
    gc.collect()


def _is_due(threshold: int) -> bool:
    global _has_started, _until_thaw
    if not _has_started and gc.get_count()[0] > _NOT_WORTH_STARTING:
        _has_started = True
        _until_thaw = _LONG_RUN
        gc.freeze()  # these have left the processor's cache, so they would be the dearest to free
    return _has_started and gc.get_count()[0] >= threshold
