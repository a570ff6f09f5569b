"""One run's use of summaries. The model of torch tells it of every change to an object, and of every write."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import field

from inplace_lint.interp.values import Instance, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel.summaries.effects import Effects
from inplace_lint.torchmodel.summaries.library import Library, Reuse
from inplace_lint.torchmodel.summaries.omissions import Omissions
from inplace_lint.torchmodel.summaries.records import ANY_NAME, SWITCHES, FunctionKey, Inert

if TYPE_CHECKING:
    from inplace_lint.torchmodel.summaries.repeats import Seen


class NotInert(Exception):
    """The procedure that is being tried has built a layer."""


class Memo(Record):
    # What it may use.
    library: Library
    reuse: Reuse
    refused: frozenset[object] = frozenset()  # those that this entry point has depended on
    is_trial: bool = False  # the run is only there to learn what a procedure does
    token: object = field(default_factory=object)  # stands for this run in the keys of the library

    # What it has used.
    applied: dict[FunctionKey, Inert] = field(default_factory=dict)
    built: dict[object, dict[object, Instance]] = field(default_factory=dict)  # modules that a loop builds alike
    repeats: dict[ir.Node, dict[object, list[Seen]]] = field(default_factory=dict)
    worn: set[ir.Function] = field(default_factory=set)  # costly helpers that are no longer entered
    skipped_decorators: bool = False
    omissions: Omissions = field(default_factory=Omissions)

    # What decides whether a summary fits, or can be learned.
    effects: Effects = field(default_factory=Effects)
    entered: list[ir.Function] = field(default_factory=list)  # by each call, in order
    constructing: list[Instance] = field(default_factory=list)
    has_saves: bool = False
    has_half_precision: bool = False

    @property
    def was_used(self) -> bool:
        omitted = self.omissions
        has_omitted = omitted.shared or omitted.ops or omitted.merged
        return bool(self.applied or self.skipped_decorators or has_omitted)

    def allows(self, summary: object) -> bool:
        return self.reuse == Reuse.ALL and summary not in self.library.inlined and summary not in self.refused

    def note_store(self, owner: Instance | Unknown, name: str, value: Value) -> None:
        if isinstance(owner, Instance) or name in SWITCHES or not isinstance(value, (*LITERALS, Unknown, Choice)):
            self.effects.stored_in.append(owner)
        if isinstance(owner, Unknown):
            may_be_a_flag = name.startswith("<") and value is True  # `setattr(layer, name, True)`
            self.effects.changed.add(ANY_NAME if may_be_a_flag else name)
            return
        old = owner.attributes.get(name, ABSENT)
        is_setting = isinstance(value, LITERALS) or (isinstance(value, Unknown) and value.scalar)
        if not (is_setting and (old is ABSENT or (type(old) is type(value) and old == value))):
            self.note_change(owner)

    def note_change(self, module: Instance) -> None:
        self.omissions.check_change(module)
        self.effects.stored_in.append(module)
        self.effects.changed_at[module] = len(self.effects.stored_in)

    def note_requires_grad(self, tensor: Tensor) -> None:
        if tensor.made_by is None:
            self.effects.stored_in.append(tensor)
            self.effects.changed.add("requires_grad")

    def note_unknown_write(self, target: Unknown) -> None:
        """An unknown that is changed in place may be a tensor to another caller."""
        self.omissions.check_unknown_write(target)
        if not target.scalar:
            self.effects.stored_in.append(target)
            self.effects.changed.add(target.name)
