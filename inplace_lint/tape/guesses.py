"""Where the interpreter had to guess. No rule reads these; they tell what a hazard rests on, and how to replay it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import field

from inplace_lint.tape.record import Record

if TYPE_CHECKING:
    from inplace_lint.tape.events import Op, Site
    from inplace_lint.tape.guards import Guard
    from inplace_lint.tape.operands import Operand


class OpenTest(Record):
    """A test that could go either way, and is true under `guard`."""

    site: Site
    guard: Guard


class Failure(Record):
    """The body of a `try` fails under `guard`: for want of a `module`, or for a reason that is out of sight."""

    site: Site
    guard: Guard
    module: str


class Escape(Record):
    """Unknown code was handed an object with these `attributes`, or a `callback` that assigns them."""

    time: int
    site: Site
    attributes: Collection[str]
    callback: str = ""


class LibraryCall(Record):
    """A call that a model of a library stood in for. The ops between its two times are the model's.

    `name` is a function, or a class and its `method`, whose calls on one object have one `receiver`.
    """

    start: int
    end: int
    site: Site
    guard: Guard
    grad_mode: Guard
    name: str
    method: str
    receiver: object
    args: tuple[Operand, ...]
    keywords: dict[str, Operand]
    result: Operand

    @property
    def title(self) -> str:
        return self.name if self.method in ("", "__init__") else f"{self.name}.{self.method}"


class Guesses(Record):
    tests: list[OpenTest] = field(default_factory=list)
    picks: list[tuple[Site, dict[object, Guard]]] = field(default_factory=list)  # of a tensor, by an unknown key
    loops: set[object] = field(default_factory=set)  # the runs of loops that may have no pass
    failures: list[Failure] = field(default_factory=list)
    for_inference: set[Guard] = field(default_factory=set)  # the defaults that only inference is likely to change
    lack_values: set[Op] = field(default_factory=set)  # a summary hides those of their operands
    after_copies: set[Op] = field(default_factory=set)  # writes in a mode that saves copies, and so breaks no save
    escapes: list[Escape] = field(default_factory=list)
    ignores_a_wrapper: bool = False  # such as an unknown decorator or context manager, which may change what ops do
    library_calls: list[LibraryCall] = field(default_factory=list)  # in the order in which they end

    def call_around(self, op: Op) -> LibraryCall | None:
        """The call whose model made an op."""
        place = bisect_left(self.library_calls, op.time, key=lambda call: call.end)
        return next((call for call in self.library_calls[place : place + 1] if call.start < op.time), None)
