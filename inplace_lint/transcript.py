"""A run of the program's own ops with its own arguments, which leaves torch to decide what views, copies and saves.

Where a witness's steps ask whether a mechanism can fail, a transcript asks whether this run does.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

# The names from `torch` that an argument may be.
CONSTANTS = frozenset((
    "bfloat16", "bool", "channels_last", "complex64", "contiguous_format", "double", "float", "float16", "float32",
    "float64", "half", "int", "int8", "int16", "int32", "int64", "long", "preserve_format", "uint8",
))  # fmt: skip


class Part(Struct, frozen=True, array_like=True, tag=True):
    pass


class Result(Part, frozen=True):
    """What the instruction with this number gave. If it is `copied`, the control takes a copy."""

    number: int
    copied: bool = False


class Constant(Part, frozen=True):
    """One of `CONSTANTS`, `...`, or a number that JSON lacks: `inf`, `-inf` or `nan`."""

    name: str


class Group(Part, frozen=True):
    kind: Literal["tuple", "slice"]
    items: tuple[Argument, ...]


Argument: TypeAlias = bool | int | float | str | Result | Constant | Group | None
Keywords: TypeAlias = tuple[tuple[str, Argument], ...]


class Instruction(Struct, frozen=True, omit_defaults=True):
    """One line of the run.

    | action | what it does |
    | --- | --- |
    | call | calls the function or class `name` |
    | method, get, set | calls, reads or assigns the member `name` of the first argument |
    | same | ends the replay unless its two arguments are one tensor, as the analysis took them to be |
    | backward | runs from the tensors in the first argument |
    | step | lets the optimizer `name` update its arguments |
    """

    action: Literal["call", "method", "get", "set", "same", "backward", "step"]
    name: str = ""
    args: tuple[Argument, ...] = ()
    keywords: Keywords = ()
    no_grad: bool = False
    autocast: Literal["", "bfloat16", "float16"] = ""
    remark: str = ""


class Transcript(Struct, frozen=True, omit_defaults=True):
    """If the hazard was seen in `other_runs` too, a quiet one does not refute it."""

    instructions: tuple[Instruction, ...]
    control_retains: bool = False
    other_runs: bool = False
    meets_unknown_code: bool = False
