"""The body of a script while it is being written, and the choices that it is written under.

All text that becomes code comes from this package, from the op table, or from `literal`.
"""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from inplace_lint.witness import Mode, Place, Source, Value, Witness

MODES: dict[Mode, str] = {
    "no_grad": "torch.no_grad()",
    "inference": "torch.inference_mode()",
    "saved_tensors_hooks": "torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)",
}
RESERVED = frozenset({"torch", "copy", "device", "control", "replay", "ctx", "checkpoint", "saved"})


class Unreplayable(Exception):
    """No script can be written for a witness. The message says why."""


class Adaptation(Struct, frozen=True):
    """One way to make a call accept tensors whose shapes its recipe did not choose.

    `literals` says which of the user's it keeps: all, all but integers, which may be dimensions, or none.
    `operands` are made "like" the tensor that is already there, as "ones" of its dtype, or as in the "recipe", to
    whose shape that tensor is then viewed.
    """

    literals: Literal["all", "shapeless", "none"]
    operands: Literal["like", "ones", "recipe"]


# From the most faithful to the least.
ADAPTATIONS = tuple(
    Adaptation(literals, operands)
    for literals in ("all", "shapeless", "none")
    for operands in ("like", "ones", "recipe")
)


class Plan(Struct, frozen=True):
    """What a witness leaves open: whose recipe sets the `shape`, how each step adapts, and how far values `spread`."""

    shape: int = 0
    adaptations: tuple[int, ...] = ()
    spread: int = 0


@dataclass(frozen=True)
class Line:
    """A line of code from step number `step`, or a comment about `place`."""

    depth: int
    step: int
    code: str = ""
    place: Place | None = None
    remark: str = ""


@dataclass
class Program:
    """`names` has the variable of each tensor that exists so far. A source waits in `pending` until it is used."""

    witness: Witness
    plan: Plan
    lines: list[Line] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    leaves: dict[int, str] = field(default_factory=dict)
    pending: dict[int, Source] = field(default_factory=dict)
    layers: dict[object, str] = field(default_factory=dict)
    imports: set[str] = field(default_factory=set)
    replaced: list[str] = field(default_factory=list)  # ops that lost some of the user's literals
    step: int = -1
    depth: int = 1
    outside: int | None = None  # within a checkpoint, where the lines that must run only once go
    _taken: set[str] = field(default_factory=lambda: set(RESERVED))

    @property
    def adaptation(self) -> Adaptation:
        return ADAPTATIONS[self.plan.adaptations[self.step] if self.step < len(self.plan.adaptations) else 0]

    def variable(self, hint: str) -> str:
        hint = hint if re.fullmatch(r"[A-Za-z]\w*", hint, re.ASCII) and not keyword.iskeyword(hint) else "x"
        name, count = hint, 1
        while name in self._taken:
            count += 1
            name = f"{hint}{count}"
        self._taken.add(name)
        return name

    def emit(self, code: str) -> None:
        self.lines.append(Line(self.depth, self.step, code))

    def assign(self, hint: str, expression: str) -> str:
        name = self.variable(hint)
        self.emit(f"{name} = {expression}")
        return name

    def comment(self, place: Place | None, remark: str) -> None:
        if place or remark:
            self.lines.append(Line(self.depth, self.step, place=place, remark=remark))

    @contextmanager
    def block(self, opening: str | None) -> Iterator[None]:
        if opening:
            self.emit(f"{opening}:")
        self.depth += bool(opening)
        yield
        self.depth -= bool(opening)

    @contextmanager
    def mode(self, mode: Mode) -> Iterator[None]:
        with self.block(f"with {MODES[mode]}" if mode in MODES else None):
            yield

    @contextmanager
    def setup(self) -> Iterator[None]:
        """Lines that make weights, which a checkpoint must not make again when it recomputes."""
        if self.outside is None:
            yield
            return
        inner, depth = self.lines[self.outside :], self.depth
        del self.lines[self.outside :]
        self.depth = inner[0].depth
        yield
        self.outside, self.depth = len(self.lines), depth
        self.lines += inner


def literal(value: Value) -> str:
    """The only way from a value of the checked code into a script."""
    if isinstance(value, tuple):
        items = [literal(item) for item in value]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if value in ("inf", "-inf", "nan") or (type(value) is float and not math.isfinite(value)):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    if type(value) is str and re.fullmatch(r"[a-z0-9_-]{1,24}", value):
        return f'"{value}"'
    raise Unreplayable("an argument is not a plain literal")
