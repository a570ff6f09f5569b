"""What a summary keeps of a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from inplace_lint.tape.events import Layout
from inplace_lint.tape.operands import Value

# How a procedure is tried. A method is called through its decorators.
Use: TypeAlias = Literal["body", "method", "method without grad", "with tensors"]
FunctionKey: TypeAlias = tuple[str, int, Use]  # with a file and an ordinal
ANY_SUBMODULE = "<any submodule>"  # an attribute of the module that a procedure is tried on
ANY_NAME = "<any name>"
SWITCHES = frozenset(("inplace", "training", "forward"))  # attributes that change what a layer does


@dataclass(frozen=True, slots=True)
class Argument:
    """The value of a procedure's parameter."""

    name: str


SCALAR: Value = object()  # some number, flag or text
DATA: Value = object()  # plain data about which nothing is known
OTHER: Value = object()


@dataclass(frozen=True, slots=True)
class Output:
    """A tensor that a module returned. An `entangled` one shares memory with something else, or is protected."""

    layout: Layout
    needs_grad: bool
    is_saved: bool
    is_entangled: bool


@dataclass(frozen=True, slots=True)
class Ran:
    """A call of a module that changed nothing of its caller's or its own. `result` has `Output`s for tensors."""

    result: Value
    saves_inputs: bool
    aliases_inputs: bool


@dataclass(frozen=True, slots=True)
class Inert:
    """What a procedure did with arguments about which nothing was known: it built no layer, and kept no tensor.

    `result` and the `attributes` that it gave its receiver are literals, `Argument`s or the marks above. `changed` and
    `called` name all else that it assigned or called, any of which may be more than an unknown to a real caller.
    """

    result: Value
    attributes: dict[str, Value]
    changed: frozenset[str]
    called: frozenset[str]
    called_with_grad: frozenset[str]
    functions: frozenset[tuple[str, int]]
    globals: frozenset[tuple[str, str]]
    ran: Ran | None  # of one that was tried with tensors
    steps: int
    paths: frozenset[str]


@dataclass(frozen=True, slots=True)
class Model:
    """What a module did as an entry point. Each parameter has the literal that it was given, or else OTHER."""

    ran: Ran
    keeps_state: bool
    constructor: dict[str, Value]
    forward: dict[str, Value]
