"""What an op's arguments can be on the tape, besides literals and tensors. The interpreter's values extend these."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from types import EllipsisType
from typing import Any, Final, Generic, TypeAlias, TypeVar

from inplace_lint.ops.spellings import Spelling
from inplace_lint.tape.events import Op, Tensor
from inplace_lint.tape.guards import Guard

V = TypeVar("V", covariant=True)


class Absent(Enum):
    """No value: a name that is not bound, or a question that has no answer."""

    ABSENT = auto()


ABSENT: Final = Absent.ABSENT
LITERALS: Final = (bool, int, float, str, type(None))
Plain: TypeAlias = bool | int | float | str | None


@dataclass(slots=True, eq=False, repr=False)
class Choice(Generic[V]):
    """One of several values. The guards exclude each other, and where none holds the value is unbound."""

    options: list[tuple[Guard, V]]
    narrowed: tuple[Guard, list[tuple[Guard, V]]] | None = None  # the path on which it was last read, and its options


@dataclass(slots=True, eq=False, repr=False)
class Symbol:
    """A value that is not known. It keeps its identity, and gets a `tensor` when it is first used as one.

    Gradients reach `origin` through it. A `scalar` is known not to be a tensor. `default` is what it is unless the
    user says otherwise, as for a command-line flag. It `describes` a tensor if it is that tensor's "shape", its
    "dtype", or the size of the axis with a number.
    """

    name: str = ""
    scalar: bool = False
    default: Any = ABSENT
    origin: Op | None = None
    maybe_needs_grad: bool = False
    tensor: Tensor | None = None
    cut: Op | None = None  # the op, such as `item`, at which its value left the graph
    describes: tuple[Tensor, str | int] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Items:
    """A list or a tuple, as it was when the op ran. An `open` one had more elements."""

    items: tuple[Operand, ...]
    open: bool = False


@dataclass(slots=True, eq=False, repr=False)
class SliceValue(Generic[V]):
    lower: V
    upper: V
    step: V


@dataclass(frozen=True, slots=True)
class External:
    """A dotted name from outside the project."""

    name: str


Atom: TypeAlias = Plain | Absent | EllipsisType | Tensor | External | Spelling
Operand: TypeAlias = Atom | Symbol | Items | Choice["Operand"] | SliceValue["Operand"]
