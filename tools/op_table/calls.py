"""The notation in which the catalog says how to call an op. What a call does is left to the probe."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from inplace_lint.ops.recipes import TensorSpec


@dataclass(frozen=True)
class Code:
    """A value that has no literal, as an expression."""

    text: str


@dataclass(frozen=True)
class Star:
    """Tensors passed as separate positional arguments."""

    tensors: tuple[TensorSpec, ...]


@dataclass(frozen=True)
class Number:
    """In a condition, stands for any number."""

    value: float


@dataclass(frozen=True)
class Given:
    """In a condition, stands for any value but None."""

    value: object


@dataclass(frozen=True)
class If:
    """An argument that is a condition of its call's form. A tensor stands for any tensor."""

    value: object


class Either:
    """An argument to try several ways: the usual one, and others that each become a condition."""

    def __init__(self, usual: object, *others: object) -> None:
        self.choices = (usual, *map(If, others))


ABSENT = Code("")
"""An argument that is left out."""


@dataclass(frozen=True)
class Call:
    positional: tuple[object, ...] = ()
    keywords: dict[str, object] = field(default_factory=dict)

    def variants(self) -> Iterator[Call]:
        """Each combination of the call's choices, the usual one first."""
        values = (*self.positional, *self.keywords.values())
        count = len(self.positional)
        for chosen in itertools.product(*(each.choices if isinstance(each, Either) else (each,) for each in values)):
            yield Call(chosen[:count], dict(zip(self.keywords, chosen[count:], strict=True)))


@dataclass(frozen=True)
class Entry:
    """One way to call some ops. `options` is the constructor's call if they are layers.

    Names are separated by spaces. A bare one stands for `torch.name` and `Tensor.name`, and `F.` for
    `torch.nn.functional.`; each also stands for its in-place twin, where torch has one.
    """

    names: str
    call: Call
    options: Call | None = None


def options(*positional: object, **keywords: object) -> Call:
    return Call(positional, keywords)


def op(names: str, /, *positional: object, **keywords: object) -> Entry:
    return Entry(names, Call(positional, keywords))


def layer(names: str, built_with: Call, /, *positional: object, **keywords: object) -> Entry:
    return Entry(names, Call(positional, keywords), built_with)


def floats(*shape: int, low: float = 0.1, high: float = 0.9) -> TensorSpec:
    return TensorSpec(shape, low=low, high=high)


def integers(*shape: int, low: int = 0, high: int = 4) -> TensorSpec:
    return TensorSpec(shape, "int64", low, high)


def exactly(expression: str, *shape: int, dtype: str = "float32") -> TensorSpec:
    return TensorSpec(shape, dtype, exact=expression)


X = floats(4, 4)
SCALAR = floats()
VECTOR = floats(4)
FLAT = floats(16)
BATCH = floats(1, 4, 4)
IMAGE = floats(1, 1, 4, 4)
VOLUME = floats(1, 1, 1, 4, 4)
COMPLEX = TensorSpec(dtype="complex64")
MASK = exactly("torch.eye(4, dtype=torch.bool)", 4, 4, dtype="bool")
INTEGERS = integers(4, 4)
INDEX = integers(4)
PERMUTATION = exactly("torch.tensor([2, 0, 3, 1])", 4, dtype="int64")
SIGNS = exactly("torch.tensor([1.0, -1.0, 1.0, -1.0])", 4)
DEFINITE = exactly("(torch.diag(torch.arange(1.0, 5.0)) + 0.1)", 4, 4)
TENSOR_OR_NUMBER = Either(X, Number(2.0))
