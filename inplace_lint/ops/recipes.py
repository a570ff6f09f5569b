"""How to call each form of each op in a script that needs only torch.

A recipe is the very call that was probed to make its form, so it is known to behave as the form says. Tensors are
4 by 4 wherever the op accepts that, and otherwise hold 16 elements where they can, so that `reshape` adapts them.
"""

from __future__ import annotations

from functools import cache

import msgspec
from msgspec import Struct

from inplace_lint.ops.records import lines_by_name
from inplace_lint.ops.schema import Form, Scalar

DATA_FILE = "recipes.jsonl"


class TensorSpec(Struct, frozen=True, omit_defaults=True):
    """A tensor that suits an op: values from `low` up to `high`, or exactly those of the expression `exact`."""

    shape: tuple[int, ...] = (4, 4)
    dtype: str = "float32"
    low: float = 0.1
    high: float = 0.9
    exact: str | None = None

    def source(self) -> str:
        """An expression for a new such tensor, which is no view and needs no gradient."""
        if self.exact is not None:
            return self.exact
        if self.dtype == "bool":
            return f"(torch.rand({self.shape}) < 0.5)"
        if self.dtype == "int64":
            return f"torch.randint({int(self.low)}, {int(self.high)}, {self.shape})"
        dtype = "" if self.dtype == "float32" else f", dtype=torch.{self.dtype}"
        return f"torch.empty({self.shape}{dtype}).uniform_({self.low}, {self.high})"


class Argument(Struct, frozen=True, omit_defaults=True):
    """One argument, named as in the row: the expression `literal`, or one tensor, or several in a `packing`."""

    name: str
    literal: str | None = None
    tensors: tuple[TensorSpec, ...] = ()
    packing: str | None = None  # "list", "tuple", or "star" for separate positional arguments
    keyword: bool = False

    def source(self) -> str:
        return self.literal if self.literal is not None else self.pack([spec.source() for spec in self.tensors])

    def pack(self, items: list[str]) -> str:
        """The argument's expression, given one for each of its tensors."""
        joined = ", ".join(items)
        return {"list": f"[{joined}]", "tuple": f"({joined},)"}.get(self.packing or "", joined)


class Recipe(Struct, frozen=True, omit_defaults=True):
    """A call of one form. For a layer, `options` go to the constructor and `training` is its mode.

    `outputs` has the shape and dtype of each tensor returned, flattened.
    """

    when: dict[str, Scalar] = {}
    arguments: tuple[Argument, ...] = ()
    options: tuple[Argument, ...] = ()
    training: bool = True
    outputs: tuple[TensorSpec, ...] = ()


class Recipes(Struct, frozen=True):
    """One line of the data file: a recipe for each form of a row."""

    name: str
    recipes: tuple[Recipe, ...]


def recipe(name: str, form: Form) -> Recipe | None:
    """The recipe for `form` of the row `name`, or None if there is no such form."""
    return next((each for each in _recipes(name) if each.when == form.when), None)


@cache
def _recipes(name: str) -> tuple[Recipe, ...]:
    line = lines_by_name(DATA_FILE).get(name)
    return () if line is None else msgspec.json.decode(line, type=Recipes).recipes
