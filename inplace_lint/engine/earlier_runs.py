"""The runs of a file's last check. Each stands for as long as the project answers its questions as it did then."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from inplace_lint.syntax.reads import Question, Reads

T = TypeVar("T")


class _Kept(Struct, frozen=True, array_like=True):
    asked: list[int]  # places in `_Stored.questions`
    record: bytes


class _Stored(Struct, frozen=True, array_like=True):
    questions: list[Question] = []
    answers: list[Any] = []
    runs: dict[str, _Kept] = {}


class EarlierRuns:
    """`stored` is what `to_store` gave the last time, or None if nothing is to be kept."""

    def __init__(self, stored: bytes | None, answer: Callable[[Question], object]) -> None:
        self._is_wanted = stored is not None
        self._old = msgspec.msgpack.decode(zlib.decompress(stored), type=_Stored) if stored else _Stored()
        self._answer = answer
        self._confirmed: set[int] = set()
        self._places: dict[Question, int] = {}
        self._runs: dict[str, _Kept] = {}

    def recall(self, key: str, record_type: type[T], fits: Callable[[T], bool], work: Callable[[], T]) -> T:
        """The record that `work` would give. `key` and `fits` must cover all that it knows without asking."""
        old = self._old.runs.get(key)
        if old is not None and all(map(self._holds, old.asked)):
            record = msgspec.msgpack.decode(old.record, type=record_type)
            if fits(record):
                reads = Reads(self._old.questions[place] for place in old.asked)
                reads.repeat()
                self._keep(key, reads, old.record)
                return record
        with Reads() as reads:
            record = work()
        if self._is_wanted:
            with suppress(UnicodeError, OverflowError):  # MessagePack holds neither invalid Unicode nor huge numbers
                self._keep(key, reads, msgspec.msgpack.encode(record))
        return record

    def to_store(self) -> bytes:
        stored = _Stored([*self._places], [*map(self._answer, self._places)], self._runs)
        with suppress(UnicodeError, OverflowError):
            return zlib.compress(msgspec.msgpack.encode(stored), 1) if self._runs else b""
        return b""

    def _holds(self, place: int) -> bool:
        if place not in self._confirmed and self._answer(self._old.questions[place]) == self._old.answers[place]:
            self._confirmed.add(place)
        return place in self._confirmed

    def _keep(self, key: str, reads: Reads, record: bytes) -> None:
        places = self._places
        self._runs[key] = _Kept([places.setdefault(it, len(places)) for it in reads.questions()], record)
