"""What some work has read of a project, so that its result can be reused until one of those things changes.

Whatever hands out code calls `note`. Whatever keeps an answer for later work is `Remembered`, since work that is
spared the reading still depends on it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Generic, TypeAlias, TypeVar

K = TypeVar("K")
V = TypeVar("V")

Question: TypeAlias = tuple[str | int, ...]  # its kind, and then what it is about

_current: ContextVar[Reads | None] = ContextVar("reads", default=None)


class Reads:
    """Collects the questions that are asked in a `with` block. They count for the blocks around it too."""

    __slots__ = ("_inner", "_outer", "_own")

    def __init__(self, questions: Iterable[Question] = ()) -> None:
        self._own = set(questions)
        self._inner: set[Reads] = set()
        self._outer: Reads | None = None

    def __enter__(self) -> Reads:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.set(self._outer)
        self._outer = None
        if self._own or self._inner:
            self.repeat()

    def repeat(self) -> None:
        """Count these for the current block."""
        if (current := _current.get()) is not None:
            current._inner.add(self)

    def questions(self) -> set[Question]:
        """While its block is open, with those of the blocks around it."""
        found: set[Question] = set() if self._outer is None else self._outer.questions()
        seen: set[Reads] = set()
        ring = {self}
        while ring:
            seen |= ring
            found.update(*[reads._own for reads in ring])
            ring = set[Reads]().union(*[reads._inner for reads in ring]) - seen
        return found


def note(question: Question) -> None:
    if (current := _current.get()) is not None:
        current._own.add(question)


def asked_so_far() -> set[Question]:
    current = _current.get()
    return set() if current is None else current.questions()


class Remembered(Generic[K, V]):
    """A table of answers, each with what was read to work it out."""

    def __init__(self) -> None:
        self._known: dict[K, tuple[V, Reads | None]] = {}
        self.clear = self._known.clear

    def get(self, work: Callable[[K], V], key: K) -> V:
        if (known := self._known.get(key)) is None:
            with Reads() as reads:
                answer = work(key)
            self._known[key] = answer, reads if reads._own or reads._inner else None
            return answer
        if known[1] is not None and (current := _current.get()) is not None:
            current._inner.add(known[1])
        return known[0]

    def assume(self, key: K, answer: V) -> None:
        """For work that may lead back to its own key: the answer until it has ended."""
        self._known[key] = answer, _current.get()
