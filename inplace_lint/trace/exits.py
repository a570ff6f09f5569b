"""End a process early: for `--steps`, or by `os._exit`, which does not unwind it, so the report has to come first."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def before_hard_exit(finish: Callable[[int], int]) -> Iterator[None]:
    """`finish` gets the program's status, and gives the one to exit with. Forked children exit as they please."""
    leave = os._exit
    process = os.getpid()
    is_pending = True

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
        os._exit = leave
        is_pending = False


def exit_with_workers(status: int) -> NoReturn:
    """The program never told its threads and processes to stop, so Python would wait for them forever."""
    for worker in multiprocessing.active_children():
        if not worker.daemon:
            worker.terminate()
    atexit._run_exitfuncs()
    for each in gc.get_objects():
        with contextlib.suppress(OSError, ValueError):
            if issubclass(type(each), subprocess.Popen):  # such as the other ranks, which Lightning starts itself
                each.kill()
            elif type(each) in (io.TextIOWrapper, io.BufferedWriter) and each.writable():
                each.flush()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    os._exit(status)
