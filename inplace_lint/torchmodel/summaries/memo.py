"""The summaries that a run may use, and what it notes to learn new ones and to tell when one will not do."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypeAlias

from inplace_lint.interp.values import Args, Function, Instance, Partial, Unknown
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Layout, Op, Site, Storage, Tensor, Write
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, Value

# How a procedure is tried. A method is called through its decorators.
Use: TypeAlias = Literal["body", "method", "method without grad", "with tensors"]
FunctionKey: TypeAlias = tuple[str, int, Use]  # with a file and an ordinal
Question: TypeAlias = tuple[str, tuple[object, ...]]  # a method of `Project`, and its arguments
ANY_SUBMODULE = "<any submodule>"  # an attribute of the module that a procedure is tried on
ANY_NAME = "<any name>"
SWITCHES = frozenset(("inplace", "training", "forward"))  # attributes that change what a layer does
MERGED = "the functions of a large table"
SHARED = "modules that were built alike"
_GROWING = frozenset(("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"))


class Reuse(IntEnum):
    """Which summaries a run may use."""

    NONE = 0
    PROCEDURES = 1
    ALL = 2


class Depended(Exception):
    """The program needs what summaries left out. Each is that of a procedure or a class, or MERGED, or SHARED."""

    def __init__(self, *summaries: object) -> None:
        self.summaries = summaries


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
class Output:
    """A tensor that a module returned. An `entangled` one shares memory with something else, or is protected."""

    layout: Layout
    needs_grad: bool
    is_saved: bool
    is_entangled: bool


@dataclass(frozen=True, slots=True)
class Ran:
    """A call of a module that changed nothing of its caller's or its own. `result` has `Output`s for tensors."""

    result: Value
    saves_inputs: bool
    aliases_inputs: bool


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
    ran: Ran | None  # of one that was tried with tensors
    steps: int
    questions: frozenset[Question]
    paths: frozenset[str]


@dataclass(frozen=True, slots=True)
class Model:
    """What a module did as an entry point. Each parameter has the literal that it was given, or else OTHER."""

    ran: Ran
    keeps_state: bool
    constructor: dict[str, Value]
    forward: dict[str, Value]


@dataclass(slots=True)
class Shared:
    """The summaries that depend on no caller, so that the files of a project can share them in any order."""

    procedures: dict[FunctionKey, Inert | None] = field(default_factory=dict)
    facts: dict[tuple[FunctionKey, object], tuple[bool, frozenset[Question]]] = field(default_factory=dict)


@dataclass(slots=True)
class Library:
    """The summaries of one file."""

    shared: Shared
    follows_softmax: bool = False
    is_for_trial: bool = False
    unfinished: dict[FunctionKey, bool] = field(default_factory=dict)  # true once a recursion has met it
    inlined: set[object] = field(default_factory=set)  # the summaries that this file depends on
    idlers: set[ir.Function] = field(default_factory=set)  # see `Machine.idlers`
    asked: set[object] = field(default_factory=set)  # those whose questions it has repeated
    models: dict[ir.ClassDef | None, Model] = field(default_factory=dict)
    forwards: dict[object, Ran | None] = field(default_factory=dict)

    def for_trial(self) -> Library:
        return Library(self.shared, is_for_trial=True, unfinished=self.unfinished)


@dataclass(slots=True, eq=False)
class Memo:
    """One run's use of a library. A `trial` run learns what a procedure does."""

    library: Library
    reuse: Reuse
    is_trial: bool = False
    refused: frozenset[object] = frozenset()  # what this entry point depends on
    applied: dict[FunctionKey, Inert] = field(default_factory=dict)
    built: dict[object, dict[object, Instance]] = field(default_factory=dict)
    constructing: list[Instance] = field(default_factory=list)
    shared: set[object] = field(default_factory=set)  # modules that stand for several, their parts and their weights
    called_once: set[Instance] = field(default_factory=set)
    changed_at: dict[Instance, int] = field(default_factory=dict)
    ops: dict[Op | None, object] = field(default_factory=dict)  # each stands for a call, by some summary
    guarded: dict[Storage, object] = field(default_factory=dict)  # what such a call may have aliased
    results: set[Storage] = field(default_factory=set)  # its results that alias nothing
    stored_in: list[Value] = field(default_factory=list)
    changed: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    called_with_grad: set[str] = field(default_factory=set)
    hooks: list[Function] = field(default_factory=list)  # what a trial handed to unknown code
    may_thaw: FunctionKey | None = None
    skipped_decorators: bool = False
    merged: set[ir.Function] = field(default_factory=set)  # those of a large table, of which one stands for all
    has_saves: bool = False
    has_half_precision: bool = False

    @property
    def was_used(self) -> bool:
        return bool(self.applied or self.shared or self.ops or self.skipped_decorators or self.merged)

    def allows(self, summary: object) -> bool:
        return self.reuse == Reuse.ALL and summary not in self.library.inlined and summary not in self.refused

    def note_store(self, owner: Instance | Unknown, name: str, value: Value) -> None:
        if isinstance(owner, Instance) or name in SWITCHES or not isinstance(value, (*LITERALS, Unknown, Choice)):
            self.stored_in.append(owner)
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
            raise Depended(SHARED)
        self.stored_in.append(module)
        self.changed_at[module] = len(self.stored_in)

    def note_requires_grad(self, tensor: Tensor) -> None:
        if tensor.storage in self.shared:
            raise Depended(SHARED)
        if tensor.made_by is None:
            if self.may_thaw and not self.is_trial and tensor.storage.role == "parameter":
                raise Depended(self.may_thaw)
            self.stored_in.append(tensor)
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
            raise Depended(self.ops[target.origin])
        if not target.scalar:
            self.stored_in.append(target)
            self.changed.add(target.name)

    def note_write(self, write: Write) -> None:
        tensor, maker = write.tensor, write.tensor.storage_maker
        if maker in self.ops and tensor.storage not in self.results:
            raise Depended(self.ops[maker])
        if tensor.storage in self.guarded:
            raise Depended(self.guarded[tensor.storage])
        if self.ops and not tensor.proven and (write.clobbers or tensor.protection):  # the real code may prove it
            raise Depended(next(reversed(self.ops.values())))
        if maker is not None and self._is_merged(maker.site) and not self._is_merged(write.op.site):
            raise Depended(MERGED)

    def _is_merged(self, site: Site | None) -> bool:
        while site is not None and site.function not in self.merged:
            site = site.caller
        return site is not None
