"""Write a recipe as an expression, to probe it or to put it in a test's program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from inplace_lint.ops.recipes import Argument, Recipe


def layer_source(recipe: Recipe, name: str) -> str:
    """An expression that builds the layer `name` in the recipe's mode."""
    return f"{name}({', '.join(_written(recipe.options, {}))}){'' if recipe.training else '.eval()'}"


def call_source(recipe: Recipe, callee: str, operands: Mapping[str, str]) -> str:
    """The call. `callee` is the row's name, or a built layer; `operands` replace arguments with expressions."""
    written = list(_written(recipe.arguments, operands))
    if callee.startswith("Tensor."):
        callee = written.pop(0) + callee.removeprefix("Tensor")
    return f"{callee}({', '.join(written)})"


def _written(arguments: tuple[Argument, ...], operands: Mapping[str, str]) -> Iterator[str]:
    for argument in arguments:
        text = operands.get(argument.name) or argument.source()
        yield f"{argument.name}={text}" if argument.keyword else text
