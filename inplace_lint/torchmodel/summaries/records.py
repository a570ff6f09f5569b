"""What a summary keeps of a call."""

from __future__ import annotations

from typing import Final, Literal, TypeAlias

from msgspec import Struct

from inplace_lint.tape.layouts import Layout
from inplace_lint.tape.operands import Plain

# How a procedure is tried. A method is called through its decorators.
Use: TypeAlias = Literal["body", "body without grad", "method", "method without grad", "with tensors"]
FunctionKey: TypeAlias = tuple[str, int, Use]  # with a file and an ordinal
ANY_SUBMODULE = "<any submodule>"  # an attribute of the module that a procedure is tried on
ANY_NAME = "<any name>"
SWITCHES = frozenset(("inplace", "training", "forward"))  # attributes that change what a layer does


class _Part(Struct, frozen=True, array_like=True, tag=True):
    """Of an outline. The cache stores those of models."""


class Argument(_Part, frozen=True):
    """The value of a procedure's parameter."""

    name: str


class Mark(_Part, frozen=True):
    name: str


SCALAR: Final = Mark("some number, flag or text")
DATA: Final = Mark("plain data about which nothing is known")
OTHER: Final = Mark("anything")
COMPUTED: Final = Mark("a default that is no literal")


class Output(_Part, frozen=True):
    """A tensor that a module returned. An `entangled` one shares memory with something else, or is protected."""

    layout: Layout
    needs_grad: bool
    is_saved: bool
    is_entangled: bool


class Outputs(_Part, frozen=True):
    kind: Literal["list", "tuple", "set"]
    items: tuple[Outline, ...]
    fields: tuple[str, ...]


Outline: TypeAlias = Plain | Argument | Mark | Output | Outputs


class Ran(Struct, frozen=True):
    """A call of a module that changed nothing of its caller's or its own."""

    result: Outline
    saves_inputs: bool
    aliases_inputs: bool
    has_true_links: bool = False  # it gives one tensor, whose gradient reaches every argument that can take one
    # Weights by their places among the module's tensors. The others may be saved.
    always_saves: frozenset[int] = frozenset()
    never_saves: frozenset[int] = frozenset()


class Inert(Struct, frozen=True):
    """What a procedure did with arguments about which nothing was known: it built no layer, and kept no tensor.

    `result` and the `attributes` that it gave its receiver are literals, `Argument`s or the marks above. `changed` and
    `called` name all else that it assigned or called, any of which may be more than an unknown to a real caller.
    """

    result: Outline
    attributes: dict[str, Outline]
    changed: frozenset[str]
    called: frozenset[str]
    called_with_grad: frozenset[str]
    functions: frozenset[tuple[str, int]]
    globals: frozenset[tuple[str, str]]
    ran: Ran | None  # of one that was tried with tensors
    steps: int
    paths: frozenset[str]


class Model(Struct, frozen=True):
    """What a module did as an entry point. Each parameter has the literal that it was given, or else OTHER."""

    ran: Ran
    keeps_state: bool
    constructor: dict[str, Outline]
    forward: dict[str, Outline]
