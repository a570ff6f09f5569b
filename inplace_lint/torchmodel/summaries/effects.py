"""What a run has changed and called, from which a new summary is learned."""

from __future__ import annotations

from msgspec import field

from inplace_lint.interp.values import Args, Function, Instance, Partial, Unknown, Value
from inplace_lint.tape.record import Record

_GROWING = frozenset(("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"))


class Effects(Record):
    stored_in: list[Value] = field(default_factory=list)  # each object that was changed, in order
    changed_at: dict[Instance, int] = field(default_factory=dict)  # as a length of that list
    # A trial's arguments are unknown, so only names say what it did to them.
    changed: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    called_with_grad: set[str] = field(default_factory=set)
    hooks: list[Function] = field(default_factory=list)  # what was handed to unknown code

    def note_unknown_call(self, callee: Unknown, args: Args, *, with_grad: bool) -> None:
        names = [callee.name]
        for value in (*args.positional, *args.keywords.values()) if callee.name != "apply" else ():
            function = value.function if isinstance(value, Partial) else value
            if isinstance(function, Function) and function.owner and function.scope.kind == "module":
                names.append(function.node.name)
            elif isinstance(function, Function):
                self.hooks.append(function)
        self.called.update(names)
        self.called_with_grad.update(names * with_grad)
        if callee.name in _GROWING and callee.parent is not None:
            self.changed.add(callee.parent.name)
