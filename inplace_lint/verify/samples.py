"""Complete a call of a pattern from its op's recipe. The user's shapes are unknown, so the recipes set them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from inplace_lint.ops import recipes, table
from inplace_lint.ops.recipes import TensorSpec
from inplace_lint.verify.literals import Unreplayable, text_of
from inplace_lint.witness import Argument, Either, Group, Result, Sample, Step


class Fit(NamedTuple):
    """One way to make a call accept a tensor whose shape its recipe did not choose.

    It keeps the user's literals, but for those of the `dropped` types. The other tensors are made like that one, or if
    it `views` that one in the recipe's shape, they are the recipe's.
    """

    dropped: tuple[type, ...]
    views: bool


# From the most faithful to the least. Integers may be axes that the made-up tensor lacks.
FITS = (
    Fit((), views=False),
    Fit((), views=True),
    Fit((int, Group), views=False),
    Fit((int, Group), views=True),
    Fit((int, Group, float, str), views=True),
)
SPREADS = (None, 2, 30, 10_000)  # a clamp or a ReLU changes only some values

# Arguments that suit the call's first tensor whatever its shape. The user's suit only the user's tensors.
_SUITING = {
    ("view", "size"): "{0}.shape",
    ("reshape", "shape"): "{0}.shape",
    ("expand", "size"): "(2, *{0}.shape)",
    ("broadcast_to", "size"): "(2, *{0}.shape)",
    ("expand_as", "other"): "torch.stack([{0}, {0}]).detach()",
    ("view_as", "other"): "like({0})",
    ("__setitem__", "index"): "torch.ones_like({0}, dtype=torch.bool)",
    ("__setitem__", "value"): "{0}.new_full((), 2)",
}


class Completion:
    """`make_leaf` turns an expression into a leaf that needs a gradient, and gives its variable."""

    def __init__(self, step: Step, fit: Fit, spread: int | None, make_leaf: Callable[[str], str]) -> None:
        row = table.row(step.name)
        if row is None or step.form is None or not -len(row.forms) <= step.form < len(row.forms):
            raise Unreplayable(f"there is no recipe for {step.name}")
        form = row.forms[step.form]
        if (recipe := recipes.recipe(row.name, form)) is None:
            raise Unreplayable(f"there is no recipe for this call of {step.name}")
        self._method = row.name.rpartition(".")[2]
        self._fit = fit
        self._spread = spread
        self._make_leaf = make_leaf
        self._own = {each.name: each for each in (recipe.options if step.action == "layer" else recipe.arguments)}
        self._given = {
            name: value
            for name, value in step.keywords
            if type(value) not in fit.dropped or name in (*form.when, *row.tensors, "out")
        }
        if fit.dropped or step.action == "layer":
            self._given = dict.fromkeys(self._own, Sample()) | self._given
        self._subject = self._first_existing()

    def arguments(self) -> dict[str, str]:
        texts = {name: self._text(name, value) for name, value in self._given.items()}
        return {name: text for name, text in texts.items() if text}

    def one_tensor(self, name: str) -> str:
        return self._tensor(name, self._given[name], self._specs(name)[0])

    def _first_existing(self) -> tuple[str, str] | None:
        """The parameter and the variable of the tensor that the made-up ones must suit."""
        for name, value in self._given.items():
            given = value.hazard if isinstance(value, Either) else value
            for item in given.items if isinstance(given, Group) else ():
                if isinstance(item, Result):
                    return name, text_of(Result(item.number))
        return None

    def _specs(self, name: str) -> tuple[TensorSpec, ...]:
        return (self._own[name].tensors if name in self._own else ()) or (TensorSpec(),)

    def _text(self, name: str, value: Argument) -> str:
        own = self._own.get(name)
        if isinstance(value, Either):
            return f"({self._text(name, value.control)} if control else {self._text(name, value.hazard)})"
        if isinstance(value, Group) and value.kind == "operands":
            items = value.items
        elif name in ("size", "shape") and (suiting := self._suiting(name)):
            return suiting
        elif not isinstance(value, Sample):
            return text_of(value)
        elif own is None or not own.tensors:
            return own.source() if own else ""
        else:
            items = (value,)
        specs = self._specs(name)
        padded = (*items, *[Sample()] * len(specs))
        tensors = [self._tensor(name, item, spec) for item, spec in zip(padded, specs, strict=False)]
        return own.pack(tensors) if own else tensors[0]

    def _tensor(self, name: str, item: Argument, spec: TensorSpec) -> str:
        if not isinstance(item, Sample):
            return _viewed_as(text_of(item), spec.shape) if self._fit.views else text_of(item)
        expression = self._suiting(name) or self._like_subject(spec) or self._new(spec)
        if item.kind == "constant" or spec.dtype == "int64":  # labels stand for a soft target too
            return expression
        leaf = self._make_leaf(f"{expression}.float()" if spec.dtype == "bool" else expression)  # a mask that trains
        return leaf if item.kind == "leaf" else f"{leaf}.clone()"

    def _suiting(self, name: str) -> str:
        if self._subject is None or self._fit.views or self._subject[0] not in ("self", "input"):
            return ""
        return _SUITING.get((self._method, name), "").format(self._subject[1])

    def _like_subject(self, spec: TensorSpec) -> str:
        if self._subject is None or self._fit.views:
            return ""
        param, subject = self._subject
        model = self._specs(param)[0]
        if spec.shape != model.shape:
            return ""
        if spec.dtype in ("bool", "int64"):
            return f"torch.{'ones' if spec.dtype == 'bool' else 'zeros'}_like({subject}, dtype=torch.{spec.dtype})"
        return f"like({subject})" if spec.exact is None and spec.dtype == model.dtype else ""

    def _new(self, spec: TensorSpec) -> str:
        if spec.exact is not None or spec.dtype in ("bool", "int64"):
            return f"({spec.source()}).to(device)"
        low, high = (-self._spread, self._spread) if self._spread else (spec.low, spec.high)
        dtype = "" if spec.dtype == "float32" else f", dtype=torch.{spec.dtype}"
        return f"torch.empty({spec.shape}{dtype}, device=device).uniform_({low}, {high})"


def _viewed_as(tensor: str, shape: tuple[int, ...]) -> str:
    """A view of any tensor with enough storage. Unlike `reshape`, it never copies."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return f"{tensor}.as_strided({shape}, {strides}, 0)"
