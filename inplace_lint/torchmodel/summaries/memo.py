"""The summaries that a run may use, and what it notes to learn new ones and to tell when one will not do."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypeAlias

from inplace_lint.interp.values import Args, Function, Instance, Partial, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op, Storage, Tensor, Write
from inplace_lint.tape.operands import ABSENT, LITERALS, Value

Use: TypeAlias = Literal["body", "method", "method without grad"]  # a method is called through its decorators
FunctionKey: TypeAlias = tuple[str, int, Use]  # with a file and an ordinal
Question: TypeAlias = tuple[str, tuple[object, ...]]  # a method of `Project`, and its arguments
ANY_SUBMODULE = "<any submodule>"  # an attribute of the module that a procedure is tried on
ANY_NAME = "<any name>"
_GROWING = frozenset(("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"))


class Reuse(IntEnum):
    NONE = 0
    PROCEDURES = 1
    MODULES = 2


@dataclass(eq=False)
class Depended(Exception):
    """The program needs what a summary left out: that of `procedure`, or else that of a module."""

    procedure: FunctionKey | None = None


class NotInert(Exception):
    """The procedure that is being summarised has built a layer."""


@dataclass(frozen=True, slots=True)
class Argument:
    """The value of a procedure's parameter."""

    name: str


SCALAR: Value = object()  # some number, flag or text
DATA: Value = object()  # plain data about which nothing is known
OTHER: Value = object()


@dataclass(frozen=True, slots=True)
class Inert:
    """What a procedure did with arguments about which nothing was known: it built no layer, and kept no tensor.

    `result` and the `attributes` that it gave its receiver are literals, `Argument`s or the marks above. `changed` and
    `called` name all else that it assigned or called, any of which may be more than an unknown to a real caller.
    """

    result: Value
    attributes: dict[str, Value]
    changed: frozenset[str]
    called: frozenset[str]
    called_with_grad: frozenset[str]
    functions: frozenset[tuple[str, int]]
    globals: frozenset[tuple[str, str]]
    steps: int
    questions: frozenset[Question]
    paths: frozenset[str]


@dataclass(frozen=True, slots=True)
class Output:
    """A tensor that a module returned. Nothing but the caller holds a `private` one."""

    template: Tensor
    is_private: bool


@dataclass(frozen=True, slots=True)
class Ran:
    """A call of a module that changed nothing of its caller's or its own. `result` has `Output`s for tensors."""

    result: Value


@dataclass(slots=True)
class Shared:
    """The summaries that depend on no caller, so that the files of a project can share them in any order."""

    procedures: dict[FunctionKey, Inert | None] = field(default_factory=dict)
    decorators: dict[FunctionKey, tuple[bool, frozenset[Question]]] = field(default_factory=dict)


@dataclass(slots=True)
class Library:
    """The summaries of one file."""

    shared: Shared
    follows_softmax: bool = False
    unfinished: dict[FunctionKey, bool] = field(default_factory=dict)  # true once a recursion has met it
    inlined: set[FunctionKey] = field(default_factory=set)  # procedures that this file depends on
    idlers: set[ir.Function] = field(default_factory=set)  # see `Machine.idlers`
    asked: set[object] = field(default_factory=set)  # those whose questions it has repeated
    forwards: dict[object, Ran | None] = field(default_factory=dict)

    def for_trial(self) -> Library:
        return Library(self.shared, unfinished=self.unfinished)


@dataclass(slots=True, eq=False)
class Memo:
    """One run's use of a library. A `trial` run learns what a procedure does."""

    library: Library
    reuse: Reuse
    is_trial: bool = False
    applied: dict[FunctionKey, Inert] = field(default_factory=dict)
    built: dict[object, dict[object, Instance]] = field(default_factory=dict)
    constructing: list[Instance] = field(default_factory=list)
    shared: set[object] = field(default_factory=set)  # modules that stand for several, their parts and their weights
    changed_at: dict[Instance, int] = field(default_factory=dict)
    ops: set[Op] = field(default_factory=set)  # those that stand for the call of a module
    guarded: set[Storage] = field(default_factory=set)  # what such a call may have saved or aliased
    private: set[Storage] = field(default_factory=set)
    stores: int = 0
    changed: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    called_with_grad: set[str] = field(default_factory=set)
    hooks: list[Function] = field(default_factory=list)  # what a trial handed to unknown code
    may_thaw: FunctionKey | None = None
    skipped_decorators: bool = False
    merged_functions: bool = False  # one function of a large table stands for the others
    has_saves: bool = False
    has_half_precision: bool = False

    @property
    def was_used(self) -> bool:
        return bool(self.applied or self.shared or self.ops or self.skipped_decorators or self.merged_functions)

    def note_store(self, owner: Instance | Unknown, name: str, value: Value) -> None:
        self.stores += 1
        if isinstance(owner, Unknown):
            # A name that is not known may be that of a flag.
            self.changed.add(ANY_NAME if name.startswith("<") and value is True else name)
            return
        old = owner.attributes.get(name, ABSENT)
        is_setting = isinstance(value, LITERALS) or (isinstance(value, Unknown) and value.scalar)
        if not (is_setting and (old is ABSENT or (type(old) is type(value) and old == value))):
            self.note_change(owner)

    def note_change(self, module: Instance) -> None:
        if module in self.shared:
            raise Depended
        self.changed_at[module] = self.stores = self.stores + 1

    def note_requires_grad(self, tensor: Tensor) -> None:
        if tensor.storage in self.shared:
            raise Depended
        if tensor.made_by is None:
            if self.may_thaw and not self.is_trial and tensor.storage.role == "parameter":
                raise Depended(self.may_thaw)
            self.stores += 1
            self.changed.add("requires_grad")

    def note_unknown_call(self, callee: Unknown, args: Args, *, with_grad: bool) -> None:
        if not self.is_trial:
            return
        names = [callee.name]
        for value in (*args.positional, *args.keywords.values()) if callee.name != "apply" else ():
            function = value.function if isinstance(value, Partial) else value
            if isinstance(function, Function) and function.owner and function.scope.kind == "module":
                names.append(function.node.name)
            elif isinstance(function, Function):
                self.hooks.append(function)
        self.called.update(names)
        self.called_with_grad.update(names * with_grad)
        if callee.name in _GROWING and callee.parent is not None:
            self.changed.add(callee.parent.name)

    def note_unknown_write(self, target: Unknown) -> None:
        """An unknown that is changed in place may be a tensor to another caller."""
        if target.origin in self.ops:
            raise Depended
        if not target.scalar:
            self.stores += 1
            self.changed.add(target.name)

    def note_write(self, write: Write) -> None:
        tensor = write.tensor
        if self.merged_functions and write.op.tracked:
            raise Depended
        is_summarised = tensor.storage_maker in self.ops and tensor.storage not in self.private
        if self.ops and (write.clobbers or tensor.protection or is_summarised or tensor.storage in self.guarded):
            raise Depended
