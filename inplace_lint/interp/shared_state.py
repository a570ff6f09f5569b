"""What a run has stored outside its functions: in modules, classes and the objects that they made on import."""

from __future__ import annotations

from msgspec import field

from inplace_lint.interp.values import Value
from inplace_lint.tape.record import Record

OBJECT = "<object>"


class SharedState(Record):
    stores: list[tuple[str, str]] = field(default_factory=list)  # each with its module
    values: list[Value] = field(default_factory=list)
    configured: set[str] = field(default_factory=set)  # modules whose settings have changed, not only their caches

    def note(self, path: str, name: str, value: Value, *, is_from_outside: bool) -> None:
        """`name` is that of a module's variable, OBJECT, or empty when a container of the module takes a value."""
        self.stores.append((path, name))
        self.values.append(value)
        if name == OBJECT or (name and (is_from_outside or type(value) in (bool, str))):
            self.configured.add(path)
