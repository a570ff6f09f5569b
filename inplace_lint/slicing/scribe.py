"""Spell the events of a tape as steps. A subclass says where tensors and other arguments come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from inplace_lint.ops.schema import Form, Row
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.runs import Run
from inplace_lint.tape.events import Backward, History, Input, Op, Site, Tape, Tensor
from inplace_lint.tape.operands import ABSENT
from inplace_lint.witness import (
    BACKWARD,
    THE_SAVE,
    THE_WRITE,
    Argument,
    Constant,
    Either,
    Group,
    Mode,
    Place,
    Result,
    Step,
    number,
    sequence,
)

# What a replay passes on to an optimizer. It has a rate of its own, since a tiny one would round away.
_OPTIMIZER_OPTIONS = ("amsgrad", "centered", "foreach", "fused", "maximize", "momentum", "nesterov", "weight_decay")


class NotShown(Exception):
    """The source does not show what a replay needs, or that is too large."""


class Scribe(ABC):
    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        self.hazard = hazard
        self.tape = tape
        self.run = Run(hazard.guard, tape.guards)
        self.saver = hazard.save.op if hazard.save else hazard.op
        self.steps: list[Step] = []
        self.tensors: dict[Tensor, Result] = {}
        self.owners: dict[Tensor, tuple[Result, str]] = {}  # the layer that made a weight, and its name there
        self._layers: dict[object, Result] = {}
        self._needs_grad: dict[History, bool] = {}

    @abstractmethod
    def make(self, tensor: Tensor) -> Result:
        """Add the steps that give a tensor."""

    @abstractmethod
    def exists_outside_layer(self, weight: Tensor) -> bool:
        """Whether a layer must be given this weight, rather than make it."""

    @abstractmethod
    def spelled(self, op: Op, found: Row, names: Iterable[str]) -> dict[str, Argument]:
        """These arguments of an op."""

    @abstractmethod
    def in_context(self, step: Step, op: Op) -> Step:
        """A step that calls an op or builds its layer, with the modes and the recipe that it runs under."""

    def add(self, step: Step) -> Result:
        self.steps.append(step)
        return Result(len(self.steps) - 1)

    def call(self, name: str, *args: Argument) -> Result:
        return self.add(Step("call", name, args))

    def tensor(self, tensor: Tensor) -> Result:
        if tensor not in self.tensors and tensor in self.owners:
            layer, name = self.owners[tensor]
            self.tensors[tensor] = self.add(Step("get", name, (layer,)))
        elif tensor not in self.tensors:
            self.tensors[tensor] = self.make(tensor)
        return self.tensors[tensor]

    def op(self, op: Op, replaced: dict[str, Argument] | None = None) -> Result:
        """Call an op's row. The control writes to a copy."""
        found = row(op.name)
        if found is None or op.form is None:
            raise NotShown(f"there is no recipe for {op.name}")
        layer = (self.layer(op, found),) if found.layer else ()
        names = [name for name in op.args if (name in found.params if found.layer else name.isidentifier())]
        keywords = self.spelled(op, found, names) | (replaced or {})
        is_write = self.is_the_write(op)
        written = [name for name in (*op.form.writes, "out") if is_write and name in keywords]
        keywords |= {name: _copied(keywords[name]) for name in written}
        if "out" in written and op.form.refuses_out and self.run.holds(op.tracked):  # a copy would be refused too
            keywords["out"] = Either(keywords["out"], None)
        step = Step(
            action="call",
            name=op.name,
            args=layer,
            keywords=tuple(keywords.items()),
            mode=self.mode(op),
            skipped_by_control=is_write and not written,  # a layer writes to its own state
            place=self.place(op.site),
            remark=THE_SAVE if op is self.saver else THE_WRITE if is_write else "",
        )
        return self.add(self.in_context(step, op))

    def layer(self, op: Op, found: Row) -> Result:
        """The layer that an op calls."""
        assert found.layer is not None
        state = {name: self.run.chosen(op.args.get(name)) for name in (*found.layer.weights, *found.layer.buffers)}
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        passed = [name for name in op.args if name not in (*found.params, *state, "training")]
        changed = [name for name in passed if op.args[name] != found.defaults.get(name, ABSENT)]
        options = self.spelled(op, found, changed)
        options |= {name: name in tensors for name in found.layer.options if name in state}  # `bias=False`
        is_training = self.run.chosen(op.args.get("training", True)) is not False
        identity = (op.name, *options.items(), is_training, *tensors.values())
        if identity not in self._layers:
            step = Step("layer", op.name, keywords=tuple(options.items()))
            layer = self._layers[identity] = self.add(self.in_context(step, op))
            if not is_training:
                self.add(Step("method", "eval", (layer,)))
            for name, tensor in tensors.items():
                if tensor in self.owners or self.exists_outside_layer(tensor):
                    self.call("tie", layer, name, self.tensor(tensor))
                else:
                    self.owners[tensor] = (layer, name)
                    self._needs_grad[tensor.history] = name in found.layer.weights
        return self._layers[identity]

    def set_needs(self, edges: Iterable[Input]) -> None:
        """`requires_grad` is no event, so it is set where a tensor that no op tracks is used."""
        for edge in edges:
            if edge.source is None and self.run.holds(edge.guard):
                tensor = edge.tensor
                while tensor.base is not None and tensor.base.history is tensor.history:
                    tensor = tensor.base
                if self._needs_grad.get(tensor.history, False) != (wanted := self.run.holds(edge.needs_grad)):
                    self._needs_grad[tensor.history] = wanted
                    self.call("Tensor.requires_grad_", self.tensor(tensor), wanted)

    def output(self, result: Result, form: Form | None, index: int) -> Result:
        """One of an op's outputs, which may be in a nested tuple: `output, (h, c) = lstm(x)`."""
        places = [] if form is None or form.outputs == 1 else [index]
        for item, size in enumerate(form.output_groups if form else ()):
            if index < size:
                places = [item] if size == 1 else [item, index]
                break
            index -= size
        for place in places:
            result = self.call("Tensor.__getitem__", result, place)
        return result

    def backward(self, backward: Backward, losses: Sequence[Result], targets: Sequence[Result] = ()) -> None:
        """Where two backwards are the hazard, the control retains its graphs."""
        keywords: dict[str, Argument] = {"inputs": sequence(*targets)} if targets else {}
        if self.run.must_hold(backward.retains):
            keywords["retain_graph"] = True
        elif self.hazard.earlier_backward is not None:
            keywords["retain_graph"] = Either(hazard=False, control=True)
        remark = "the backward, which a caller is assumed to run" if backward.assumed else "the backward"
        place = self.place(backward.site)
        self.add(Step("call", BACKWARD, (sequence(*losses),), tuple(keywords.items()), place=place, remark=remark))

    def optimizer_step(self, op: Op, optimizer: str, weights: Sequence[Result]) -> None:
        given = {name: op.args.get(name) for name in _OPTIMIZER_OPTIONS}
        options = {name: number(value) for name, value in given.items() if isinstance(value, int | float)}
        options["lr"] = 0 if op.args.get("lr") == 0 else 0.1
        if options.get("nesterov"):
            options.setdefault("momentum", 0.9)  # torch insists on one, and the user's is not a literal
        step = Step(
            action="call",
            name="step",
            args=(Constant(optimizer), sequence(*weights)),
            keywords=tuple(options.items()),
            skipped_by_control=self.is_the_write(op) or self.hazard.earlier_backward is not None,
            place=self.place(op.site),
            remark=THE_WRITE if self.is_the_write(op) else "",
        )
        self.add(step)

    def is_the_write(self, op: Op) -> bool:
        """In any pass of a loop, since one finding stands for them all."""
        write = self.hazard.write
        return write is not None and op.site.node is write.op.site.node and op.layer_site is write.op.layer_site

    def mode(self, op: Op) -> Mode:
        return "grad" if self.run.holds(op.grad_mode) else "no_grad"

    def place(self, site: Site | None) -> Place | None:
        """The finding's location for a site, or for a call that led to it."""
        related = self.hazard.related
        while site is not None:
            if site.node is self.hazard.site.node:
                return Place("primary")
            for index, label in enumerate(related):
                if label.site.node is site.node and label.role != "via":
                    return Place(label.role, sum(each.role == label.role for each in related[:index]))
            site = site.caller
        return None


def _copied(argument: Argument) -> Argument:
    if isinstance(argument, Group):
        return replace(argument, items=tuple(map(_copied, argument.items)))
    return replace(argument, copied=True) if isinstance(argument, Result) else argument
