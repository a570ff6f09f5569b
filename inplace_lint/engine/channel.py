"""The messages between the engine and a worker process, and their framing."""

from __future__ import annotations

import marshal
from typing import IO, Any, TypeVar

import msgspec

from inplace_lint.engine.tasks import WorkerError

T = TypeVar("T")

_LENGTH_BYTES = 8


class Channel:
    """A message is a verb and some values. Both ends are this program, on a private pipe.

    marshal carries them rather than MessagePack because a path need not be valid Unicode.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def send(self, verb: str, *values: object) -> None:
        data = marshal.dumps((verb, msgspec.to_builtins(values, builtin_types=[bytes])))
        self._outgoing.write(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
        self._outgoing.flush()

    def receive(self) -> tuple[str, tuple[Any, ...]]:
        """Raises `EOFError` when the other end has gone."""
        length = int.from_bytes(self._incoming.read(_LENGTH_BYTES), "little")
        verb, values = marshal.loads(self._incoming.read(length))
        return verb, values


def restore(value: object, record_type: type[T]) -> T:
    """The record that was sent as `value`."""
    try:
        return msgspec.convert(value, record_type, builtin_types=[bytes])
    except msgspec.ValidationError as error:
        raise WorkerError(f"malformed {record_type.__name__}: {error}") from None
