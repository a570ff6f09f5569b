"""The language of replays: a short straight-line program, which also runs as a control that lacks the hazard.

It is data, not code, since it is kept in a cache that the checked project could tamper with. It holds no positions,
so equal mechanisms give equal steps and one replay serves them all.
"""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from msgspec import Struct

Dtype = Literal["float16", "bfloat16", "float32", "float64"]
Mode = Literal["grad", "no_grad", "inference", "inference_unless_control", "saved_tensors_hooks"]
Expectation = Literal[
    "write_error",  # autograd rejects the write, or the backward that follows it
    "freed_error",  # a backward needs what an earlier one freed
    "difference",  # what is observed is not what the control gives
    "non_finite",  # what is observed is not finite, and the control's is
    "deprecation",  # torch warns that the overload is deprecated
]

BACKWARD = "torch.autograd.backward"
# Remarks.
THE_SAVE = "the save"
THE_WRITE = "the write"
# The names from `torch` that an argument may be.
TORCH_CONSTANTS = frozenset((
    "bfloat16", "bool", "channels_last", "complex64", "contiguous_format", "double", "float", "float16", "float32",
    "float64", "half", "int", "int8", "int16", "int32", "int64", "long", "preserve_format", "uint8",
))  # fmt: skip


class Part(Struct, frozen=True, array_like=True, tag=True):
    pass


class Result(Part, frozen=True):
    """What the step with this number gave. If it is `copied`, the control takes a copy."""

    number: int
    copied: bool = False


class Constant(Part, frozen=True):
    """One of `TORCH_CONSTANTS`, a class of `torch.optim`, `device`, `...`, or a number that JSON lacks."""

    name: str


class Sample(Part, frozen=True):
    """An argument that the op's recipe makes up. A "computed" tensor needs a gradient and is no leaf."""

    kind: Literal["constant", "leaf", "computed"] = "constant"


class Group(Part, frozen=True):
    """Of "operands", the tensors for one parameter, the recipe says how many it takes and in what container."""

    kind: Literal["tuple", "slice", "operands"]
    items: tuple[Argument, ...]


class Either(Part, frozen=True):
    hazard: Argument
    control: Argument


Argument: TypeAlias = bool | int | float | str | Result | Constant | Sample | Group | Either | None


class Place(Struct, frozen=True, array_like=True):
    """The finding's related location number `nth` with this role. The role "primary" is its own location."""

    role: str
    nth: int = 0


class Step(Struct, frozen=True, omit_defaults=True):
    """One line of a replay. With a `form` of the row `name`, that form's recipe supplies what is made up.

    | action | what it does |
    | --- | --- |
    | call | calls a row of the op table, a library or one of the script's helpers; a layer is its first argument |
    | layer | builds a layer |
    | sample | makes up a tensor that suits its one keyword |
    | method, get | calls or reads the member `name` of the first argument |
    | leaf | makes its argument need a gradient |
    | arithmetic | one elementwise op or reduction of a non-finite expression |
    | define, end | enclose a function; the first gives its parameter, and the second the function |
    | observe | ends the replay with a "value", or with the "gradient" of every leaf |
    """

    action: Literal["call", "layer", "sample", "method", "get", "leaf", "arithmetic", "define", "end", "observe"]
    name: str = ""
    args: tuple[Argument, ...] = ()
    keywords: tuple[tuple[str, Argument], ...] = ()
    form: int | None = None
    mode: Mode = "grad"
    autocast: Literal["", "bfloat16", "float16"] = ""
    skipped_by_control: bool = False
    place: Place | None = None
    remark: str = ""


Steps: TypeAlias = tuple[Step, ...]


class Witness(Struct, frozen=True, omit_defaults=True):
    """What torch can be asked about one finding, unless there is an `obstacle`.

    The `pattern` has only the hazard's own events, on made-up tensors, and `notes` name its stand-ins. There is a `run`
    too if the source shows every op and size that leads to them. With a `doubt`, a quiet run refutes nothing.
    """

    pattern: Steps = ()
    expects: Expectation = "write_error"
    notes: tuple[str, ...] = ()
    needs_gpu: bool = False
    run: Steps = ()
    doubt: str = ""
    meets_unknown_code: bool = False  # which may change what the program's ops do, and is not in the run
    obstacle: str = ""


OTHER_RUNS = "this code has other runs"  # a doubt


def number(value: float) -> Argument:
    return value if isinstance(value, int) or math.isfinite(value) else Constant(str(value))


def sequence(*items: Argument) -> Group:
    return Group("tuple", items)


def operands(*tensors: Argument) -> Group:
    return Group("operands", tensors)
