"""The facts of one definition."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from inplace_lint.syntax import ir

# What an expression may be, as a set of these bits. With none of the first three, it is a number, a text or a shape.
Sort: TypeAlias = int
BOX = 1  # a list, a dict or an array
FRESH = 2  # a new tensor that no op has saved and no other name holds
ANY = 4  # any tensor
GIVEN = 8  # an argument, or a view of one
DERIVED = 16  # has values that arithmetic made from an argument
WEIGHT = 32  # computed from a parameter
EPSILON = 64  # a small margin, or a sum with one
REPEATED = 128  # of a call: in a loop, or made more than once
HELD = 256  # of a name: taken as a value, or used in a closure, so that other code may call it with anything
DECORATES = 512  # of a name
TENSOR = FRESH | ANY
DATA = BOX | TENSOR

ANY_MEMBER = "<any member>"  # what `getattr` reads, if its name is computed

SuspectKind: TypeAlias = Literal[
    "write",  # x += y
    "flag",  # nn.ReLU(inplace=True)
    "unrecorded write",  # weight.data.mul_(decay)
    "store",  # self.hidden = h
    "backward",
    "step",
    "inference",  # torch.inference_mode()
    "cut",  # loss.item()
    "domain",  # x.sqrt()
    "overload",  # x.add_(0.1, y)
]


class Suspect(Struct, frozen=True, eq=False, kw_only=True):
    kind: SuspectKind
    node: ir.Node
    statement: ir.Node
    cleared: str = ""  # why its own function shows it to be harmless
    is_on_argument: bool = False  # so a caller's values bear on it
    is_opt_in: bool = False  # only rules that are off by default report it


class Facts(Struct, frozen=True, kw_only=True):
    """Each name or attribute comes with the sort of all that it is called with."""

    suspects: tuple[Suspect, ...]  # its own
    live: tuple[Suspect, ...]  # those that are not cleared, in nested functions too
    names: dict[str, Sort]  # dotted, and not local
    attributes: dict[str, Sort]  # read on any other object
    members: dict[str, Sort]  # read on `self`
    imports: tuple[ir.Import | ir.ImportFrom, ...]
    uses_tensors: bool  # by a method or an annotation that only a tensor has
    calls_a_value: bool  # such as an argument or an entry of a table
    passed_to_values: Sort
    reduces: bool  # it returns a mean, a sum or one of torch's losses
