"""What torch remembers while a program runs, and what the analysis has learned of its objects."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import cast

from inplace_lint.interp.host import Host
from inplace_lint.interp.machine import Machine, Position
from inplace_lint.interp.values import Args, Instance, Scope, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.events import Autocast, History, Input, Op, Site, Tape, Tensor, Unchecked
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.training import Optimizer as Optimizer
from inplace_lint.torchmodel.summaries.memo import Memo


@dataclass(frozen=True, slots=True)
class Modes:
    """Torch's thread-local switches, each as the guard under which it is on."""

    grad: Guard = ALWAYS
    switch: Site | None = field(default=None, compare=False)  # what last set `grad`
    inference: Guard = NEVER
    inference_site: Site | None = None
    autocast: Guard = NEVER
    cast: Autocast | None = None
    unchecked: Unchecked | None = None
    copies_saves: bool = False


_AT_IMPORT = Modes()


@dataclass(slots=True, eq=False)
class Role:
    """The part that an unknown or an instance plays for torch."""

    is_module: bool = False
    in_module: bool = False  # stored on an `nn.Module`, or part of something that is
    is_unbuilt: bool = False  # a module whose constructor was not run, so any attribute may be a layer
    may_lack_weights: bool = False  # made by a library, under a name that suggests none
    is_layer: bool = False  # made by a library's class whose name says so, or copied by a module
    is_loader: bool = False  # a `DataLoader`
    weights: Tensor | None = None  # one tensor for all the parameters of an unknown module
    optimizer: Optimizer | None = None
    holder: Unknown | None = None  # the unknown module of whose submodules it is a listing
    method_of: Tensor | None = None  # it is an attribute that has no row, so a call of it takes this tensor
    computed_from: Value = None  # the first argument of the unknown layer whose result it is
    flag_site: Site | None = None  # the assignment to a layer's `inplace`
    buffers: frozenset[str] = frozenset()  # names that stay buffers, whatever tensor they are given
    unregistered: frozenset[str] = frozenset()  # attributes that torch does not know it to hold
    kind: object = None  # equal for modules that were built alike
    arguments: Args | None = None  # of its constructor
    built_at: int = 0  # as a length of `Effects.stored_in`


def role(value: Unknown | Instance) -> Role:
    found: Role | None = value.role
    if found is None:
        found = value.role = Role()
    return found


def modes_at(position: Position) -> Modes:
    return cast("tuple[Modes, Value]", position.of_host)[0]


def submodule(name: str = "", holder: Unknown | None = None) -> Unknown:
    return Unknown(name, role=Role(in_module=True, holder=holder))


class TorchMachine(Machine):
    def __init__(self, host: Host, project: Project, tape: Tape, scope: Scope, start: ir.Node, memo: Memo) -> None:
        super().__init__(host, project, tape, scope, start, memo.library.limits)
        self.memo = memo
        self.modes = Modes()
        self.default_dtype: str | None = "float32"
        self.evaluating: frozenset[Instance] = frozenset()  # the modules that `eval` was last called on
        self.outer_module: Value = None
        self.chain_call: ir.Node | None = None  # the call of the `Sequential` that is running its layers
        self.users: dict[History, Value] = {}  # the outermost module that used each weight
        self.stepped: set[History] = set()  # weights that have a known optimizer
        self.halved: dict[Tensor, tuple[Guard, Site]] = {}  # weights that are float16, and the cast that made them so
        self.placed: set[History] = set()  # weights without one, whose holder has been looked for
        self.wrappers: dict[Unknown, list[Instance]] = {}  # with the models and optimizers that each was made from
        self.groups: dict[Optimizer, tuple[Instance, list[Value]]] = {}  # its object, and its parameters as last seen
        self.awaits_step = False  # no optimizer has stepped since the last backward
        self.captured: dict[Op, list[Input]] = {}  # what each reentrant checkpoint used without being passed it
        self.tensor_hooks: list[tuple[Guard, Op, Value]] = []  # each with the op that made its tensor
        self.unknown_hooks: list[tuple[Guard, Unknown, Value]] = []  # each with the unknown layer that it is on
        self.unseen_graphs: dict[object, Tensor] = {}
        self.called: dict[tuple[str, ir.Function], bool] = {}  # whether gradients were ever on

    def release(self) -> None:
        super().release()
        self.memo = Memo(self.memo.library, self.memo.reuse)
        self.users.clear()
        self.evaluating = frozenset()

    @contextmanager
    def switched(self, modes: Modes) -> Iterator[None]:
        before = self.modes
        self.modes = modes
        try:
            yield
        finally:
            self.modes = before

    def without_grad(self) -> AbstractContextManager[None]:
        return self.switched(replace(self.modes, grad=NEVER))

    def note_call(self, path: str, function: ir.Function) -> None:
        self.memo.entered.append(function)
        if not self.called.get((path, function)):
            self.called[path, function] = self.guards.meet(self.modes.grad, self.path)

    def position(self) -> Position:
        position = super().position()
        position.of_host = self.modes, self.outer_module
        return position

    def return_to(self, position: Position) -> None:
        super().return_to(position)
        self.modes, self.outer_module = cast("tuple[Modes, Value]", position.of_host)

    def reset_for_import(self) -> None:
        super().reset_for_import()
        self.modes = _AT_IMPORT
