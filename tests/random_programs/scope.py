"""What the generator knows while it writes a body: enough to keep shapes right, and nothing about autograd."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from random import Random

SQUARE = (4, 4)

# Indexing that turns a square into each shape, as a view whatever its strides.
VIEWS_OF_SQUARE = {
    (4, 4): "",
    (): "[0, 0]",
    (1,): "[0, :1]",
    (4,): "[0]",
    (1, 4): "[:1]",
    (4, 3): "[:, :3]",
    (1, 4, 4): "[None]",
    (4, 1, 4): "[:, None]",
    (4, 4, 1): "[..., None]",
    (1, 2, 4): "[None, :2]",
    (2, 2, 4): ".unflatten(0, (2, 2))",
    (1, 1, 4, 4): "[None, None]",
    (1, 4, 2, 2): ".unflatten(1, (2, 2))[None]",
    (1, 1, 1, 4, 4): "[None, None, None]",
}
VIEWS_AS_SQUARE = {(1, 4, 4): "[0]", (1, 1, 4, 4): "[0, 0]", (1, 1, 1, 4, 4): "[0, 0, 0]"}


@dataclass(frozen=True)
class Variable:
    """A tensor in scope. Two may share storage only if their `storages` meet."""

    name: str
    storages: frozenset[str]
    shape: tuple[int, ...] = SQUARE
    dtype: str = "float32"

    @property
    def is_square(self) -> bool:
        return self.shape == SQUARE and self.dtype == "float32"

    def mean(self) -> str:
        adapter = "" if self.dtype == "float32" else ".real.float()" if "complex" in self.dtype else ".float()"
        return f"{self.name}{adapter}.mean()"


@dataclass
class Draft:
    """What the whole program shares: its random numbers, names, helper functions and environment flags."""

    random: Random
    definitions: list[list[str]] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    rows: set[str] = field(default_factory=set)
    serial: Iterator[int] = field(default_factory=itertools.count)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.serial)}"


@dataclass
class Scope:
    """A body being written.

    `setup` is where layers and weights are made, as attributes with the prefix `owner`; a helper has none.
    `conditions` are expressions that an `if` may test here, besides the program's flags.
    """

    draft: Draft
    variables: list[Variable]
    setup: list[str] | None = None
    owner: str = ""
    conditions: tuple[str, ...] = ()
    lines: list[str] = field(default_factory=list)
    depth: int = 0

    @property
    def random(self) -> Random:
        return self.draft.random

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def emit(self, line: str) -> None:
        self.lines.append(line)

    @contextmanager
    def block(self, header: str, *, keeps_names: bool = False) -> Iterator[Scope]:
        """An indented body. Its variables are forgotten afterwards, unless it always runs."""
        variables = self.variables if keeps_names else list(self.variables)
        inner = replace(self, variables=variables, lines=[], depth=self.depth + 1)
        yield inner
        self.lines += [header, *indent(inner.lines or ["pass"])]

    def bind(
        self, expression: str, *aliased: Variable, shape: tuple[int, ...] = SQUARE, dtype: str = "float32"
    ) -> Variable:
        """Assign `expression`, which may share storage with `aliased`, to a new variable."""
        name = self.draft.name("t")
        self.emit(f"{name} = {expression}")
        return self.declare(name, *aliased, shape=shape, dtype=dtype)

    def declare(
        self, name: str, *aliased: Variable, shape: tuple[int, ...] = SQUARE, dtype: str = "float32"
    ) -> Variable:
        variable = Variable(name, frozenset({name}).union(*(each.storages for each in aliased)), shape, dtype)
        self.variables.append(variable)
        return variable

    def member(self, stem: str, expression: str) -> str:
        """Make a layer or weight once, ahead of the body."""
        assert self.setup is not None
        name = self.owner + self.draft.name(stem)
        self.setup.append(f"{name} = {expression}")
        return name

    def any(self) -> Variable:
        return self._recent(self.variables)

    def square(self) -> Variable:
        return self._recent([each for each in self.variables if each.is_square])

    def square_apart_from(self, target: Variable) -> Variable:
        """An operand for a write to `target`. Torch rejects one that overlaps it, for reasons other than autograd."""
        apart = [each for each in self.variables if each.is_square and not each.storages & target.storages]
        return self._recent(apart) if apart else self.bind("torch.rand(4, 4)")

    def as_square(self, variable: Variable) -> Variable:
        """Carry a result of any shape on to later ops."""
        if variable.is_square:
            return variable
        if variable.dtype == "float32" and variable.shape in VIEWS_AS_SQUARE:
            return self.bind(variable.name + VIEWS_AS_SQUARE[variable.shape], variable)
        return self.bind(f"{self.square().name} + {variable.mean()}")

    def _recent(self, candidates: list[Variable]) -> Variable:
        """Mostly the latest, as in real code, so that ops form chains."""
        return candidates[-1 - int(self.random.expovariate(0.6)) % len(candidates)]


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]
