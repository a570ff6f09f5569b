"""The shape of a row of the op table."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

Scalar: TypeAlias = bool | int | float | str | None

# What an argument must be for a form to apply, besides a literal that it must equal.
IS_TENSOR = "<tensor>"
IS_NUMBER = "<number>"
IS_GIVEN = "<given>"  # present and not None

# What `select_form` may be told about an argument, besides a literal and IS_TENSOR.
MISSING = "<missing>"  # not passed
UNKNOWN = "<unknown>"  # passed, not a tensor, and of unknown value

# The attributes of a tensor that hold none of its values.
METADATA = frozenset((
    "shape", "device", "dtype", "ndim", "is_cuda", "is_leaf", "is_sparse", "layout", "grad_fn", "is_meta",
    "is_quantized",
))  # fmt: skip

RESULT = "result"  # the saved first output; later ones are `result1`, `result2`, ...

Result = Literal[
    "fresh",  # new storage
    "view",  # shares the first tensor's storage and version counter, or may (reshape)
    "protected",  # views from an op with several outputs, which autograd forbids writing to
    "expanded",  # a view whose elements overlap
    "same",  # the first tensor itself: after a write, or when there may be nothing to do (to, contiguous)
    "python",  # not a tensor
]
Strides = Literal[
    "contiguous",
    "kept",  # the shape of the first tensor, with its axes in the same order in memory
    "permuted",  # not contiguous even when the arguments are
]


class Form(Struct, frozen=True, omit_defaults=True):
    """How an op behaves for one kind of call. A layer's weights and buffers are named like its parameters.

    `when` tests arguments and, for a layer, its constructor options and `training`. Missing ones take the
    row's defaults. `saves` maps what is saved to the arguments whose need for a gradient causes that. `keeps`
    lists the arguments whose need for a gradient makes the op hold any tensor, private ones included, so that a
    second backward fails. `outputs` is 1 for a bare result, n for a tuple, and -1 when the count depends on the
    call; a nested tuple is flattened. `constant_outputs` never need a gradient. `writes` lists what has its
    version bumped.
    """

    when: dict[str, Scalar] = {}
    result: Result = "fresh"
    outputs: int = 1
    output_names: tuple[str, ...] = ()
    constant_outputs: tuple[int, ...] = ()
    differentiable: tuple[str, ...] = ()
    saves: dict[str, tuple[str, ...]] = {}
    keeps: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    allows_overlap: bool = False  # the write is accepted on an expanded tensor
    metadata_only: bool = False  # the write changes shape or strides, and no value
    saves_others_only: bool = False  # an item of a saved list is saved only if another item needs a gradient
    output_groups: tuple[int, ...] = ()  # how many outputs each item of a nested tuple holds: (1, 2) for LSTM
    refuses_out: bool = False  # `out=` raises if that tensor or a differentiable argument needs a gradient
    strides: Strides = "contiguous"  # of the first output, if it is fresh
    dtype: str | None = None  # of the first output, where a floating-point argument does not pass its own on


class Layer(Struct, frozen=True, omit_defaults=True):
    """A `torch.nn` class: its constructor's parameters in order, and the state that it makes.

    `weights` and `buffers` map an attribute to the option that must be true for it to exist, or to None.
    """

    options: tuple[str, ...] = ()
    weights: dict[str, str | None] = {}
    buffers: dict[str, str | None] = {}


class Row(Struct, frozen=True, omit_defaults=True):
    """One function (`torch.nn.functional.relu`), method (`Tensor.add_`) or layer (`torch.nn.Conv2d`).

    `params` are the positional parameters in order, by their keyword names. A method's first is `self`, and a
    layer's are those of `forward`. `tensors` names the parameters that can take a tensor or a list of tensors.
    The first form whose `when` holds applies, and the last has no `when`. A last parameter with a leading star takes
    all remaining positional arguments, and goes without the star elsewhere. Keyword-only parameters are not in
    `params`, but may be named anywhere else.
    """

    name: str
    params: tuple[str, ...]
    tensors: tuple[str, ...]
    forms: tuple[Form, ...]
    defaults: dict[str, Scalar] = {}
    layer: Layer | None = None
