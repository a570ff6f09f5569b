"""Follow the weights through the first steps of training: which are used, cut off, cleared and updated.

Each weight and each cut has a bit, and each storage has the bits of those that its values came from. No tensor is held.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import nn

from inplace_lint.trace.stacks import Stack
from inplace_lint.trace.storages import Histories
from inplace_lint.trace.tensors import is_readable, tensors_in, unobserved

FOLLOWED_STEPS = 8
FOLLOWED_OPS = 100_000

_MODULE_CALL = nn.Module._call_impl.__code__
_EXITS = frozenset({"item", "numpy", "tolist", "__float__", "__array__"})
_SAMPLED_ELEMENTS = 64


@dataclass(eq=False)
class Optimizer:
    number: int  # optimizers and weights are numbered in the order in which they are made
    made: Stack | None
    steps: int = 0
    has_trained: bool = False


@dataclass(eq=False)
class Model:
    """The outermost module of a forward, with the name of each weight that it has registered."""

    name: str
    names: dict[int, str]
    optimizers: set[Optimizer]


@dataclass(eq=False)
class Weight:
    """`hidden_in` is the plain list or dict that keeps it out of its model's `parameters()`."""

    bit: int
    is_parameter: bool
    optimizer: Optimizer | None = None
    made: tuple[int, Stack] | None = None
    used: Stack | None = None
    model: Model | None = None
    name: str = ""
    hidden_in: str = ""
    cleared: Stack | None = None
    updates: int = 0
    last_update: tuple[int, int] | None = None  # by which optimizer, in which of its steps
    sample: tuple[int, float] | None = None  # of its values, at some step


@dataclass(eq=False)
class Cut:
    """An op that took values from the `weights` and gave them no graph."""

    bit: int
    stack: Stack
    op: str
    weights: int = 0


@dataclass
class Weights:
    histories: Histories
    stack: Callable[[], Stack]
    by_id: dict[int, Weight] = field(default_factory=dict)
    cuts: dict[object, Cut] = field(default_factory=dict)
    optimizers: weakref.WeakKeyDictionary[Any, Optimizer] = field(default_factory=weakref.WeakKeyDictionary)
    all_optimizers: list[Optimizer] = field(default_factory=list)
    is_following: bool = False
    steps: int = 0  # of the busiest optimizer
    in_losses: int = 0  # the weights that a backward has reached
    cuts_in_losses: int = 0
    cuts_in_numbers: int = 0  # those whose values went on outside torch
    _made: dict[int, tuple[int, Stack]] = field(default_factory=dict)
    _models: dict[int, Model] = field(default_factory=dict)
    _grad_off: Stack | None = None
    _is_stepping: bool = False
    _count: int = 0
    _ops: int = 0

    def of(self, tensor: torch.Tensor) -> Weight:
        if (weight := self.by_id.get(id(tensor))) is None:
            weight = self.by_id[id(tensor)] = Weight(1 << len(self.by_id), isinstance(tensor, nn.Parameter))
            weight.made = self._made.pop(id(tensor), None)
        return weight

    def note_made(self, parameter: torch.Tensor) -> None:
        if not self.steps:
            self._count += 1
            self._made[id(parameter)] = self._count, self.stack()

    def note_optimizer(self, optimizer: Any, made: Stack | None = None) -> Optimizer:
        """Nothing is followed until a program has one."""
        if (own := self.optimizers.get(optimizer)) is None:
            self._count += 1
            own = self.optimizers[optimizer] = Optimizer(self._count, made)
        if self.steps < FOLLOWED_STEPS and self._ops < FOLLOWED_OPS:
            self.is_following = True
            self.all_optimizers += [own] * (own not in self.all_optimizers)
            for weight in map(self.of, _parameters(optimizer)):
                if weight.optimizer is None or weight.optimizer.steps <= own.steps:
                    weight.optimizer = own
        return own

    def note_step(self, optimizer: Any, *, is_done: bool) -> None:
        """A closure gives the gradients during a step, and some optimizers clear them in it, so look at both ends."""
        own, self._is_stepping = self.note_optimizer(optimizer), not is_done
        for parameter in _parameters(optimizer):
            if parameter.grad is not None and (weight := self.by_id.get(id(parameter))):
                weight.updates += weight.last_update != (own.number, own.steps)
                weight.last_update, own.has_trained = (own.number, own.steps), True
        own.steps += is_done
        self.steps = max(self.steps, own.steps)
        self.is_following &= self.steps < FOLLOWED_STEPS

    def note_grad_mode(self, is_enabled: bool) -> None:
        if is_enabled or torch.is_grad_enabled():
            self._grad_off = None if is_enabled else self.stack()

    def note_cleared(self, tensor: torch.Tensor) -> None:
        if (weight := self.by_id.get(id(tensor))) and not weight.updates and tensor.grad is not None:
            weight.cleared = self.stack()

    def note_backward(self, roots: Sequence[object]) -> list[Cut]:
        """Gives the cuts that the roots' values came through."""
        weights, cuts = self._sources(tensors_in(roots))
        self.in_losses |= weights
        self.cuts_in_losses |= cuts
        return [cut for cut in self.cuts.values() if cut.bit & cuts]

    def note_op(self, op: str, operands: list[torch.Tensor], result: object) -> None:
        self._ops += 1
        self.is_following &= self._ops < FOLLOWED_OPS
        has_grad = torch.is_grad_enabled()
        is_update = not has_grad and (self._is_stepping or (op[-1:] == "_" and op[-2:] != "__") or op[:3] == "__i")
        if is_update or op.endswith("_like") or op.startswith("new_"):
            return
        outputs = tensors_in((result,))
        if not outputs and op not in _EXITS:
            return
        weights, cuts = self._sources(operands[:1] if op == "grad" else operands)
        if weights and not any(output.requires_grad for output in outputs):
            stack = self.stack() if has_grad or self._grad_off is None else self._grad_off
            key = (stack.offsets, stack.codes[-1], op if has_grad else "")
            cut = self.cuts.setdefault(key, Cut(1 << len(self.cuts), stack, op if has_grad else "no_grad"))
            cut.weights |= weights
            weights, cuts = 0, cuts | cut.bit
        if not outputs:
            self.cuts_in_numbers |= cuts
        for history in map(self.histories.get, outputs if weights or cuts else ()):
            history.weights |= weights
            history.cuts |= cuts

    def _sources(self, tensors: list[torch.Tensor]) -> tuple[int, int]:
        """The weights that gradients reach through some tensors, and the cuts that their values came through."""
        weights = cuts = 0
        for tensor in tensors:
            if tensor.requires_grad and (
                isinstance(tensor, nn.Parameter) or (tensor.is_leaf and id(tensor) in self.by_id)
            ):
                weights |= self._used(tensor).bit
            elif history := self.histories.find(tensor):
                weights |= history.weights if tensor.requires_grad else 0
                cuts |= history.cuts
        return weights, cuts

    def _used(self, tensor: torch.Tensor) -> Weight:
        weight = self.of(tensor)
        if weight.model is None and (modules := _running_modules()):
            weight.used, weight.model = self.stack(), self._model(modules[0])
            weight.name = weight.model.names.get(id(tensor), "")
            weight.hidden_in = "" if weight.name else _container_of(tensor, modules)
        weight.used = weight.used or self.stack()
        if (
            not weight.updates
            and self.steps
            and is_readable(tensor)
            and (not weight.sample or weight.sample[0] < self.steps)
        ):
            with unobserved():  # something other than an optimizer may update it
                value = float(tensor.detach().flatten()[:_SAMPLED_ELEMENTS].abs().sum(dtype=torch.float32))
            weight.updates += 2 * (weight.sample is not None and weight.sample[1] != value)
            weight.sample = self.steps, value
        return weight

    def _model(self, root: nn.Module) -> Model:
        if id(root) not in self._models:
            names = {id(parameter): name for name, parameter in nn.Module.named_parameters(root)}
            holders = (self.by_id[key].optimizer for key in names if key in self.by_id)
            self._models[id(root)] = Model(type(root).__name__, names, set(filter(None, holders)))
        return self._models[id(root)]


def _parameters(optimizer: Any) -> Iterator[torch.Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _running_modules() -> list[nn.Module]:
    """Outermost first."""
    modules = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code is _MODULE_CALL:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return modules[::-1]


def _container_of(tensor: torch.Tensor, modules: list[nn.Module]) -> str:
    """A list of one is the usual way to hide a module on purpose."""
    held = {id(tensor), *map(id, modules)}
    for module in modules:
        for name, value in vars(module).items():
            items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
            if name not in ("_modules", "_parameters") and len(items) > 1 and not held.isdisjoint(map(id, items)):
                return f"{type(module).__name__}.{name}"
    return ""
