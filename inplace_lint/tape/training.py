"""What a program does with gradients once it has them. The IPL6 rules read these events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from msgspec import field

from inplace_lint.syntax import ir
from inplace_lint.tape.record import Record

if TYPE_CHECKING:
    from inplace_lint.tape.events import History, Input, Site, Tensor
    from inplace_lint.tape.guards import Guard

Weights: TypeAlias = "list[tuple[Guard, Tensor]]"

# "use" is code that may read, set or clear gradients in its own way: `.grad`, or a call that is not followed.
ActionKind = Literal["step", "zero", "clip", "unscale", "use"]


class Optimizer(Record):
    """`weights` is None until something shows what an unknown optimizer steps.

    A `plain` one is a class of `torch.optim`, all of whose weights are known.
    """

    name: str | None
    weights: Weights | None
    options: dict[str, Any] = field(default_factory=dict)
    site: Site | None = None
    time: int = 0
    plain: bool = False
    was_given_nothing: bool = False  # so whatever it seems to step is a guess
    non_leaves: list[Input] = field(default_factory=list)  # what it was given that torch refuses
    hooks: dict[str, Any] = field(default_factory=dict)


class Action(Record):
    """Something done to the gradients of `weights`, or of any weights if that is None."""

    time: int
    site: Site
    guard: Guard
    kind: ActionKind
    weights: Weights | None
    optimizer: Optimizer | None = None
    is_passing: bool = False  # a use that has neither a gradient nor an optimizer in hand, as in `wandb.watch(net)`


class Holder(Record):
    """Where a model keeps a weight: under `attribute` of the module that the call `site` built.

    `container` is the plain list or dict on the way that hides it from `parameters()`, which gives `registered`.
    """

    site: Site
    attribute: str
    container: Literal["list", "dict"] | None
    holds_layers: bool  # that container has only modules in it
    is_single: bool  # it has one item
    methods: tuple[Site, ...]  # of the module
    registered: frozenset[History]


class Kept(Record):
    """A loop appended a tensor with a graph to a list, which then had `length` items."""

    time: int
    site: Site
    guard: Guard
    edge: Input
    container: object
    length: int


class Iteration(NamedTuple):
    """The program went through an `iterator` of weights, which it had made under `made_under`."""

    site: Site
    guard: Guard
    iterator: object
    made_under: Guard


class Accumulation(NamedTuple):
    """Between two times, a library lets `optimizers` step and clear only on the last of several passes."""

    start: int
    end: int
    optimizers: list[Optimizer]


class HalfStep(NamedTuple):
    """An optimizer stepped weights that `cast` had made float16."""

    site: Site
    guard: Guard
    cast: Site


class Training(Record):
    optimizers: list[Optimizer] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    holders: dict[History, Holder] = field(default_factory=dict)  # of the weights in use that no optimizer has
    moved: dict[History, Site] = field(default_factory=dict)  # parameters that were sent to a device as they were made
    kept: list[Kept] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)
    accumulations: list[Accumulation] = field(default_factory=list)
    half_steps: dict[Optimizer, HalfStep] = field(default_factory=dict)  # the first of each
    script: ir.Module | None = None  # the entry point, once it does something to gradients
    is_loss: bool = False  # the entry point is a loss, whose result is there to be backpropagated
