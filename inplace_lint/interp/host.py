"""What the interpreter asks of the library that it runs programs against."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from inplace_lint.interp.values import Args, Class, Function, Instance, Seq, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Storage
from inplace_lint.tape.guards import Guard

if TYPE_CHECKING:
    from inplace_lint.interp.machine import Frame

# What leaving a call could cost. It is given a "model" or a graph; it may "build" or train one; or it has only "data".
Stakes: TypeAlias = Literal["model", "build", "data"]


class Host(Protocol):
    """`m` is the host's own subclass of `Machine`. A method gives ABSENT, or False, to leave a case to Python."""

    def owns(self, value: Value) -> bool:
        """Whether a value is one of the host's objects, on some path at least."""

    def carries(self, value: Unknown) -> bool:
        """Whether the host has learned anything about an unknown."""

    def is_computed(self, value: Value) -> bool:
        """Whether a value holds on to the work that made it."""

    def tracks(self, m: Any) -> bool:
        """Whether the running code may be adding to a graph."""

    def attribute(self, m: Any, owner: Value, name: str) -> Value: ...

    def assign_attribute(self, m: Any, owner: Value, name: str, value: Value) -> bool: ...

    def operate(self, m: Any, operation: str, *operands: Value) -> Value:
        """An operator as it is written, or a builtin or special method by its name, such as `len` or `getitem`."""

    def truth(self, m: Any, value: Value) -> Guard:
        """When a value that Python has no rule for is true."""

    def later_result(self, m: Any, whole: Unknown, part: Unknown) -> None:
        """An unknown has been unpacked, and `part` is not its first element."""

    def external(self, m: Any, name: str) -> Value:
        """What a dotted name from outside the project stands for."""

    def members(self, m: Any, module: str) -> Value:
        """The `__dict__` of a module from outside the project."""

    def is_modelled(self, name: str) -> bool: ...

    def prefers_model(self, name: str) -> bool:
        """Whether to use the host's model of a name even if the project holds its source."""

    def call(self, m: Any, callee: Value, args: Args) -> Value:
        """Call an external or an unknown."""

    def call_function(self, m: Any, function: Function, args: Args) -> Value:
        """Inline a function, or apply its summary."""

    def is_transparent(self, m: Any, decorator: Value) -> bool:
        """Whether a decorator, or what makes one, can be taken to leave a function as it is."""

    def is_helper(self, m: Any, value: Value) -> bool:
        """Whether a value is a function of another file that shows no sign of building or training a model."""

    def stakes_of(self, m: Any, frame: Frame) -> Stakes: ...

    def leads_to_training(self, m: Any, function: Function) -> bool: ...

    def has_trained_since(self, m: Any, time: int) -> bool: ...

    def has_an_optimizer(self, m: Any) -> bool: ...

    def left_call(self, m: Any, frame: Frame, held: Args) -> Value:
        """The result of a call that was left while it held some values."""

    def opaque_call(self, m: Any, args: Args, function: ir.Function | None = None) -> Unknown:
        """The result of code that is not interpreted."""

    def instantiate(self, m: Any, cls: Class, args: Args) -> Value:
        """Build an instance of a managed class."""

    def implied_base(self, cls: Class) -> Class | None:
        """A known class that an unknown base must derive from."""

    def inherit(self, owner: Unknown | Instance, part: Unknown) -> None:
        """Pass on what is known of an owner to an attribute or an item that has just been guessed."""

    def leave_unregistered(self, owner: Instance, name: str) -> None:
        """An attribute is about to be set behind the back of the object's own `__setattr__`."""

    def adopt(self, m: Any, owner: Instance, name: str, value: Value) -> None:
        """A managed instance is about to be given something to hold."""

    def note_binding(self, m: Any, value: Value, target: ir.Node, *, stored: bool) -> None: ...

    def note_append(self, m: Any, owner: Seq, value: Value) -> None: ...

    def matters(self, m: Any, value: Value, *, much: bool = False) -> bool:
        """Whether forgetting a value could lose an event. With `much`, a new tensor counts only if an op saved it."""

    def blend(self, m: Any, options: list[tuple[Guard, Value]]) -> Unknown:
        """One unknown for several options."""

    def behaviour(self, m: Any, value: Value) -> object:
        """Equal for two entries of a table only if one can stand for both."""

    def storages(self, m: Any, values: list[Value]) -> frozenset[Storage]:
        """All that code could reach from some values."""
