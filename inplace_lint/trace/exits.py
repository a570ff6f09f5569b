"""`os._exit` ends a process without unwinding it, so the report has to come first."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def before_hard_exit(finish: Callable[[int], int]) -> Iterator[None]:
    """`finish` gets the program's status, and gives the one to exit with. Forked children exit as they please."""
    leave, process, is_pending = os._exit, os.getpid(), True

    def finish_and_leave(status: int) -> None:
        nonlocal is_pending
        try:
            if is_pending and os.getpid() == process:
                is_pending = False
                status = finish(status)
        finally:
            leave(status)

    os._exit = finish_and_leave  # type: ignore[assignment]
    try:
        yield
    finally:
        os._exit, is_pending = leave, False
