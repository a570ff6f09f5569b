"""Spread jobs over worker processes, when there is enough work to pay for starting them."""

from __future__ import annotations

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TypeVar

from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.local_worker import LocalWorker
from inplace_lint.engine.tasks import Setup, Worker, WorkerError

T = TypeVar("T")

BYTES_PER_WORKER = 250_000  # about what can be parsed in the time that a worker takes to start
HEAD_START_SECONDS = 0.5
_TICK_SECONDS = 0.1


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self, setup: Setup, resolver: Resolver, jobs: int | None) -> None:
        self._setup = setup
        self._jobs = jobs or _cores()
        self._local = LocalWorker(setup, resolver)

    def run(
        self, job: Callable[[str, Worker], T], sizes: Mapping[str, int], *, may_be_quick: bool = False
    ) -> Generator[tuple[str, T], None, None]:
        """Do `job` for each path of `sizes`, in no fixed order. Closing the iterator ends the processes.

        Where the cache may have done most of each job, sizes say little, so this process has a head start.
        """
        pending = deque(sorted(sizes))
        start = time.monotonic()
        while may_be_quick and pending and time.monotonic() - start < HEAD_START_SECONDS:
            path = pending.popleft()
            yield path, job(path, self._local)
        count = min(self._jobs, len(pending), sum(sizes[path] for path in pending) // BYTES_PER_WORKER)
        if count > 1:
            pending = deque(sorted(pending, key=lambda path: -sizes[path]))  # so that no large file is left for last
            yield from self._run_remotely(job, pending, count)
        for path in pending:  # all of them, where processes cannot be started
            yield path, job(path, self._local)

    def _run_remotely(
        self, job: Callable[[str, Worker], T], pending: deque[str], count: int
    ) -> Iterator[tuple[str, T]]:
        from inplace_lint.engine.remote_worker import RemoteWorker

        finished: queue.SimpleQueue[tuple[str, T] | BaseException | None] = queue.SimpleQueue()

        def drive(worker: RemoteWorker) -> None:
            try:
                while pending:
                    try:
                        worker.start()
                        path = pending.popleft()
                    except (WorkerError, IndexError):
                        break
                    finished.put((path, job(path, worker)))
            except BaseException as error:
                finished.put(error)
            finally:
                worker.close()
                finished.put(None)

        workers = [RemoteWorker(self._setup) for _ in range(count)]
        threads = []
        try:
            for worker in workers:
                thread = threading.Thread(target=drive, args=(worker,), daemon=True)
                thread.start()
                threads.append(thread)
            while count:
                try:
                    item = finished.get(timeout=_TICK_SECONDS)
                except queue.Empty:  # on Windows, Ctrl-C cannot interrupt a wait that has no timeout
                    continue
                if item is None:
                    count -= 1
                elif isinstance(item, BaseException):
                    raise item
                else:
                    yield item
        finally:
            for worker in workers:
                worker.stop()
            for thread in threads:
                thread.join()
