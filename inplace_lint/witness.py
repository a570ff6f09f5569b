"""The slice of a tape that a replay needs: a short straight-line program, and a control that lacks the hazard.

Tensors are numbered. The steps hold no shapes, no positions and no text from the checked code, so equal
mechanisms give equal steps and one replay serves them all.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from inplace_lint.transcript import Transcript

# JSON has no non-finite numbers, so they are the strings "inf", "-inf" and "nan".
Value: TypeAlias = bool | int | float | str | tuple[int, ...] | None
Literals: TypeAlias = tuple[tuple[str, Value], ...]
Mode = Literal["grad", "no_grad", "inference", "saved_tensors_hooks"]
Dtype = Literal["float16", "bfloat16", "float32", "float64"]

Expectation = Literal[
    "write_error",  # autograd rejects the write, or the backward that follows it
    "freed_error",  # a backward needs what an earlier one freed
    "difference",  # what `Observe` returns is not what the control returns
    "non_finite",  # what `Observe` returns is not finite, and the control's is
    "deprecation",  # torch warns that the overload is deprecated
]

# What an `Update` may pass to its optimizer.
OPTIMIZER_OPTIONS = frozenset(
    {"amsgrad", "centered", "foreach", "fused", "lr", "maximize", "momentum", "nesterov", "weight_decay"}
)


class Place(Struct, frozen=True, array_like=True):
    """The finding's related location number `nth` with this role. The role "primary" is its own location."""

    role: str
    nth: int = 0


class Node(Struct, frozen=True, kw_only=True, tag=True, omit_defaults=True):
    """`remark` is our own wording for the script's comment."""

    place: Place | None = None
    remark: str = ""


class Source(Node, frozen=True):
    """A tensor made by code outside the slice. It is random unless it has `values`, which `shape` may arrange.

    A "computed" tensor needs a gradient and is no leaf. An "inference" tensor is an ordinary one in the control,
    and `control_values` replace `values` there.
    """

    result: int
    kind: Literal["constant", "leaf", "computed", "inference"] = "constant"
    values: tuple[float, ...] = ()
    control_values: tuple[float, ...] = ()
    shape: tuple[int, ...] | None = None
    dtype: Dtype | None = None


class Call(Node, frozen=True):
    """A row of the op table, called as the user called it. The op's recipe supplies the `unknown` arguments.

    `form` indexes the row's forms, `inputs` pairs parameters with tensors, and `results` pairs output numbers
    with tensors. The control passes a copy for the parameter `copied`. A call with a count of `positional`
    arguments passes as numbers those that are not its tensors, and the control passes a number by keyword.
    """

    op: str
    inputs: tuple[tuple[str, int], ...] = ()
    results: tuple[tuple[int, int], ...] = ()
    literals: Literals = ()
    unknown: tuple[str, ...] = ()
    form: int = -1
    mode: Mode = "grad"
    copied: str | None = None
    positional: int | None = None


class Arithmetic(Node, frozen=True):
    """One elementwise op or reduction of a non-finite replay, which needs no recipe. A "number" is just `value`."""

    result: int
    kind: str
    operands: tuple[int, ...] = ()
    value: Value = None


class Alias(Node, frozen=True):
    """Another handle on `base` that no row of the table makes.

    That is basic indexing, `.data`, a cast with nothing to convert, the result of a module with a full backward
    hook, or a view that a custom Function returns.
    """

    result: int
    base: int
    how: Literal["index", "data", "cast", "hook", "function"]
    mode: Mode = "grad"


class Update(Node, frozen=True):
    """A write that no row of the table makes. The control writes to a copy if it is `copied`."""

    target: int
    how: Literal["step", "load_state_dict", "set_data"]
    optimizer: str = "SGD"
    options: Literals = ()
    copied: bool = True


class Function(Node, frozen=True):
    """A custom Function of `argument` that saves its result, or else the second input `saved` if it has one.

    `body` runs in its `phase`, and there `inner` is the input or the incoming gradient.
    """

    result: int
    argument: int
    saved: int | None = None
    saves_result: bool = False
    phase: Literal["forward", "backward"] = "forward"
    inner: int | None = None
    body: tuple[Step, ...] = ()


class Checkpoint(Node, frozen=True):
    """Steps under `checkpoint`, which is given `arguments`. Later steps can use only `results`."""

    body: tuple[Step, ...]
    results: tuple[int, ...]
    arguments: tuple[int, ...] = ()
    reentrant: bool = False


class Loss(Node, frozen=True):
    """The ops between `terms` and a backward, as a sum, which saves nothing. The control detaches `carried`."""

    result: int
    terms: tuple[int, ...]
    carried: int | None = None


class Passes(Node, frozen=True):
    """The `results` of ops that the gradient must pass. If one of them needs no gradient, the replay ends quietly."""

    results: tuple[int, ...]


class Backward(Node, frozen=True):
    """A backward from a `Loss`, to `targets` if there are any. The control leaves it out if it is `omitted`."""

    root: int
    retain: bool = False
    targets: tuple[int, ...] = ()
    api: Literal["backward", "grad"] = "backward"
    omitted: bool = False


class Observe(Node, frozen=True):
    """What the replay returns: the values of some tensors, and the gradients of some sources."""

    values: tuple[int, ...] = ()
    gradients: tuple[int, ...] = ()


Step: TypeAlias = (
    Source | Call | Arithmetic | Alias | Update | Function | Checkpoint | Loss | Passes | Backward | Observe
)


class Witness(Struct, frozen=True, omit_defaults=True):
    """The ops, aliases, write and backward of one finding.

    `control` says in words what the control changes. `notes` name the stand-ins, and go into the verdict. A replay
    with a stand-in, or with something `left_out` that could be the hazard, refutes nothing; nor does one with
    a `doubt`, or on the CPU if it `needs_gpu`. A witness with an `obstacle` cannot be replayed, for that reason.
    There is a `transcript` too if the source shows every op and size of the run.
    """

    steps: tuple[Step, ...] = ()
    expects: Expectation = "write_error"
    control: str = ""
    notes: tuple[str, ...] = ()
    left_out: str = ""
    needs_gpu: bool = False
    doubt: str = ""
    obstacle: str = ""
    transcript: Transcript | None = None
