"""The IR of each file, parsed once however many workers ask for it."""

from __future__ import annotations

import threading

from cachetools import LRUCache, cached

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.files import Files
from inplace_lint.engine.tasks import Lowered, Problem, Worker, WorkerError
from inplace_lint.sources.source import SourceError

_KEPT_BYTES = 64 * 2**20


class Modules:
    def __init__(self, files: Files, cache: Cache) -> None:
        self.parsed: set[str] = set()
        self.problems: dict[str, Problem] = {}
        self._files = files
        self._cache = cache
        kept: LRUCache[str, Lowered] = LRUCache(_KEPT_BYTES, lambda lowered: len(lowered.ir))
        self._kept = cached(kept, key=lambda path, _: path, lock=threading.Lock())(self._load)
        self._locks: dict[str, threading.Lock] = {}

    def fetch(self, path: str, worker: Worker) -> Lowered:
        """`worker` parses the file, unless it has been parsed or another is parsing it."""
        with self._locks.setdefault(path, threading.Lock()):
            lowered = self._kept(path, worker) if path not in self.problems else Lowered(problem=self.problems[path])
            if lowered.problem:
                self.problems[path] = lowered.problem
            return lowered

    def _load(self, path: str, worker: Worker) -> Lowered:
        return self._cache.read("ir", path, self._files.digest(path), Lowered) or self._lower(path, worker)

    def _lower(self, path: str, worker: Worker) -> Lowered:
        try:
            text = self._files.source(path).text
            self.parsed.add(path)
            lowered = worker.lower(text)
        except SourceError as error:
            return Lowered(problem=Problem(error.message, error.line, lasting=self._files.is_unchanged(path)))
        except WorkerError as error:
            return Lowered(problem=Problem(f"cannot parse: {error}", internal=True, lasting=False))
        if path not in self._files.overlay:
            self._cache.write("ir", path, self._files.digest(path), lowered)
        return lowered
