"""The program's weights and optimizers, with their names and all that the check-up has seen of them.

Weights are known by their `id`. Even a weak reference would make `torch.utils.swap_tensors` refuse them.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from inplace_lint.trace.progress import running_modules
from inplace_lint.trace.stacks import Stack

if TYPE_CHECKING:
    from inplace_lint.trace.updates import Pass

_SHARE_IN_HALF_PRECISION = 0.25


class Made(NamedTuple):
    """Weights and optimizers are numbered in the order in which they are made."""

    number: int
    stack: Stack


class Origin(NamedTuple):
    """Of a parameter. Its `address` tells it from an earlier one with the same `id`."""

    made: Made
    owner: weakref.ref[nn.Module]
    address: int


class Container(NamedTuple):
    """A plain list or dict that keeps weights out of `parameters()`, and the class that would not."""

    attribute: str
    kind: str
    registered: str


@dataclass(eq=False)
class Optimizer:
    kind: type
    made: Made | None
    bits: int = 0  # of its weights
    steps: int = 0
    earlier_steps: int = 0  # of those that the same line made before it, as for each episode or fold
    watched_steps: int = 0
    cleared_at: Stack | None = None  # if it was made unseen, and met in its `zero_grad`
    is_held_back: bool = False  # a schedule keeps it below the rate that it was made with
    stepped_at: Stack | None = None
    scheduled_at: Stack | None = None
    is_schedule_running: bool = False
    follows: list[Pass] = field(default_factory=list)  # the last backward before each step

    @property
    def is_torch(self) -> bool:
        return self.kind.__module__.startswith("torch.")


@dataclass(eq=False)
class Model:
    """An outermost module. `called` is the stack of its first call."""

    kind: str
    called: Stack | None = None
    weights: dict[str, Weight] = field(default_factory=dict)
    first_used: Weight | None = None


@dataclass(eq=False)
class Weight:
    bit: int
    is_parameter: bool
    is_trainable: bool
    dtype: torch.dtype
    made: Made | None
    model: Model | None = None
    name: str = ""
    hidden_in: Container | None = None
    optimizer: Optimizer | None = None
    used: Stack | None = None
    in_eval_mode: bool = False
    samples: list[torch.Tensor] = field(default_factory=list)  # of its values, at its first use and its last
    sampled_at: int = -1

    awaits_backward: bool = False  # it has joined a graph since the last step
    steps_in_vain: int = 0  # after such a forward, with no gradient
    arrived: Pass | None = None  # the last backward that gave it a gradient
    cleared: Stack | None = None  # where a gradient was thrown away unused
    is_skipped: bool = False  # a GradScaler had the gradient, and may have skipped the step
    steps_with_gradient: int = 0  # finite, and not zero
    steps_with_zeros: int = 0
    steps_at_rate_zero: int = 0  # in a row, up to the last
    is_non_finite: bool = False
    moved: float = 0  # the largest share of its values that one step changed
    rates: list[float] = field(default_factory=list)  # of its last two steps
    has_rate_fallen: bool = False

    @property
    def moves(self) -> bool:
        """In half precision, the few values that lie near zero move even when all the others are stuck."""
        return self.moved >= _SHARE_IN_HALF_PRECISION or (self.moved > 0 and self.dtype.itemsize > 2)


class Origins:
    """Where things were made, and which module holds which. This outlives one check-up."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.parameters: dict[int, Origin] = {}
        self.optimizers: Any = WeakIdKeyDictionary()
        self.schedulers: Any = WeakIdKeyDictionary()  # by optimizer
        self.holders: Any = WeakIdKeyDictionary()

    def made(self, stack: Stack) -> Made:
        return Made(next(self._numbers), stack)

    def note_parameter(self, parameter: torch.Tensor, owner: nn.Module, stack: Stack) -> None:
        self.parameters[id(parameter)] = Origin(self.made(stack), weakref.ref(owner), parameter._cdata)

    def outermost(self, module: nn.Module) -> nn.Module:
        """Lightning calls `training_step` and not the module, so the running modules do not show the whole model."""
        chain = [module]
        while (holder := self.holders.get(chain[-1], lambda: None)()) is not None:
            if any(holder is each for each in chain) or all(chain[-1] is not each for each in holder.children()):
                break
            chain.append(holder)
        return chain[-1]


class Weights:
    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self.by_id: dict[int, Weight] = {}
        self.all: list[Weight] = []
        self.optimizers: list[Optimizer] = []
        self.live_optimizers: Any = WeakIdKeyDictionary()
        self._steps_by_line: dict[object, int] = {}
        self._models: Any = WeakIdKeyDictionary()
        self._bits = (1 << number for number in itertools.count())

    def of(self, tensor: torch.Tensor) -> Weight:
        if (weight := self.by_id.get(id(tensor))) is None:
            origin = self.origins.parameters.get(id(tensor))
            weight = self.by_id[id(tensor)] = Weight(
                bit=next(self._bits),
                is_parameter=isinstance(tensor, nn.Parameter),
                is_trainable=tensor.requires_grad,
                dtype=tensor.dtype,
                made=origin.made if origin else None,
            )
            self.all.append(weight)
        return weight

    def record_of(self, optimizer: Any) -> Optimizer:
        """One that a loop makes anew for the same weights is still the same."""
        own: Optimizer | None = self.live_optimizers.get(optimizer)
        if own is None:
            made = self.origins.optimizers.get(optimizer)
            first = self.by_id.get(id(next(parameters_of(optimizer), None)))
            own = first.optimizer if first else None
            if not (own and own.made and made and own.made.stack.key == made.stack.key):
                own = Optimizer(type(optimizer), made)
            own.earlier_steps = self._steps_by_line.get(made.stack.key, 0) - own.steps if made else 0
            self.live_optimizers[optimizer] = own
        return own

    def count_step(self, own: Optimizer) -> int:
        """Gives its steps, with those of the optimizers that it follows."""
        own.steps += 1
        steps = own.earlier_steps + own.steps
        if own.made:
            self._steps_by_line[own.made.stack.key] = steps
        return steps

    def note_optimizer(self, optimizer: Any) -> None:
        """Of two optimizers with one weight, the one that steps more often counts."""
        own = self.record_of(optimizer)
        if own not in self.optimizers:
            self.optimizers.append(own)
        for weight in map(self.of, parameters_of(optimizer)):
            own.bits |= weight.bit
            if weight.optimizer is None or weight.optimizer.steps <= own.steps:
                weight.optimizer = own

    def held(self) -> dict[Weight, torch.Tensor]:
        tensors = (tensor for optimizer in list(self.live_optimizers) for tensor in parameters_of(optimizer))
        return {self.of(tensor): tensor for tensor in tensors}

    def note_first_use(self, tensor: torch.Tensor, stack: Stack) -> Weight:
        modules = running_modules() or self._owner_of(tensor)
        if modules:
            root = self.origins.outermost(modules[0])
            model = self._models.get(root)
            if model is None or self.of(tensor).model is not model:
                model = self._name_weights_of(root)
            if root is modules[0]:
                model.called = model.called or stack
            weight = self.of(tensor)
            weight.in_eval_mode = not modules[-1].training
            model.first_used = model.first_used or weight
            if weight.model is not model and (hidden := _hiding_place(tensor, modules, root)):
                weight.model = model
                weight.hidden_in, weight.name = hidden
        weight = self.of(tensor)
        weight.used = weight.used or stack
        weight.is_trainable = tensor.requires_grad  # it may have been frozen after the optimizer was made
        return weight

    def name_the_rest(self, optimizer: Any) -> None:
        """Those that no forward has used, or that it used under another identity."""
        unnamed = [tensor for tensor in parameters_of(optimizer) if self.of(tensor).model is None]
        roots = [self.origins.outermost(owner) for tensor in unnamed for owner in self._owner_of(tensor)]
        for root in {id(root): root for root in [*roots, *self._models]}.values() if unnamed else ():
            self._name_weights_of(root)

    def _owner_of(self, tensor: torch.Tensor) -> list[nn.Module]:
        origin = self.origins.parameters.get(id(tensor))
        owner = origin.owner() if origin else None
        return [] if owner is None else [owner]

    def _name_weights_of(self, root: nn.Module) -> Model:
        model: Model = self._models.setdefault(root, Model(type(root).__name__))
        named = {name: self.of(tensor) for name, tensor in nn.Module.named_parameters(root)}
        for name, weight in named.items():
            earlier = model.weights.get(name, weight)
            if earlier is not weight and earlier not in named.values():
                weight = self._in_one_place(earlier, weight)
            model.weights[name] = weight
            if weight.model in (None, model) or len(weight.model.weights) < len(named):
                weight.model = model
                weight.name = name
        return model

    def _in_one_place(self, earlier: Weight, later: Weight) -> Weight:
        """FSDP2 swaps a weight for a gathered copy in each forward, and the two count as one."""
        if earlier.optimizer and later.made:  # it was registered anew, and the optimizer is left with the old one
            earlier.name += " (replaced)"
            return later
        kept, dropped = (later, earlier) if later.optimizer else (earlier, later)
        kept.bit |= dropped.bit
        kept.used = kept.used or dropped.used
        self.by_id.update({key: kept for key, weight in self.by_id.items() if weight is dropped})
        self.all = [weight for weight in self.all if weight is not dropped]
        return kept


def parameters_of(optimizer: Any) -> Iterator[torch.Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _hiding_place(tensor: torch.Tensor, modules: list[nn.Module], root: nn.Module) -> tuple[Container, str] | None:
    """With a name for the weight."""
    paths = {id(module): f"{path}." if path else "" for path, module in root.named_modules()}
    for module in modules:
        for attribute, value in vars(module).items() if id(module) in paths else ():
            if type(value) not in (dict, list, tuple) or attribute in ("_modules", "_parameters"):
                continue
            for key, item in value.items() if type(value) is dict else enumerate(value):
                inside = item.named_parameters(prefix=str(key)) if isinstance(item, nn.Module) else [(key, item)]
                for name, candidate in inside:
                    if candidate is tensor:
                        registered = ("Parameter" if item is tensor else "Module") + (
                            "Dict" if type(value) is dict else "List"
                        )
                        return Container(
                            attribute, type(value).__name__, registered
                        ), f"{paths[id(module)]}{attribute}.{name}"
    return None
