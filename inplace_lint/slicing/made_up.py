"""Spell ops on made-up tensors. Only the hazard's own storage is followed, through the views that lead to it."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from inplace_lint.ops.schema import Row
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.arguments import IGNORED, kept_or_made_up
from inplace_lint.slicing.scribe import Scribe
from inplace_lint.tape import dtypes, events
from inplace_lint.tape.events import Input, Op, Tape, Tensor
from inplace_lint.witness import Argument, Constant, Mode, Result, Sample, Step, operands

_MOVES = ("Tensor.cpu", "Tensor.cuda", "torch.as_tensor", "torch.asarray")


def is_cast(op: Op) -> bool:
    """Whether these copy depends on the user's devices and dtypes, not on a replay's."""
    return dtypes.is_conversion(op.name) or op.name in _MOVES


class MadeUpScribe(Scribe):
    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        super().__init__(hazard, tape)
        event = hazard.save or hazard.write
        self.storage = event.tensor.storage if event else None
        self.first_handle: Result | None = None
        self.notes: list[str] = []

    def sample(self, sample: Sample, op: Op | None = None, param: str = "input", mode: Mode = "grad") -> Result:
        """A tensor that suits a parameter of an op, or else any elementwise op."""
        step = Step("sample", "torch.sin", keywords=((param, sample),), form=0, mode=mode)
        return self.add(replace(step, name=op.name, form=_form_number(op)) if op else step)

    def in_context(self, step: Step, op: Op) -> Step:
        mode = step.mode
        if step.action == "layer":
            holds_it = self.storage is not None and self.storage.role in ("parameter", "buffer")
            mode = self._mode_of_making() if holds_it else "grad"
        elif self.hazard.write and op is self.hazard.write.op and self.run.must_hold(self.hazard.write.inference_mode):
            mode = "inference"
        elif self.hazard.save and op is self.saver and self.hazard.save.unchecked == "hooks":
            mode = "saved_tensors_hooks"
        if call := self.tape.guesses.call_around(op):
            self.notes.append(f"{op.name.rpartition('.')[2]} stands in for what `{call.title}` does")
        return replace(step, form=_form_number(op), mode=mode)

    def spelled(self, op: Op, found: Row, names: Iterable[str]) -> dict[str, Argument]:
        given: dict[str, Argument] = {}
        for name in (name for name in names if name not in IGNORED):
            if edges := self._edges(op, name):
                given[name] = operands(*(self._operand(op, edge) for edge in edges))
            elif (op.name, name) == ("Tensor.__setitem__", "index"):
                given[name] = None  # a view that a tensor of any shape has
            else:
                given[name] = kept_or_made_up(name, self.run.chosen(op.args[name]), found)
        return given

    def _edges(self, op: Op, param: str) -> list[Input]:
        """Of a list or a choice of tensors, the hazard's own comes first, and then one that needs a gradient."""
        own = [event.tensor for event in (self.hazard.save, self.hazard.write) if event and event.op is op]
        edges = [edge for edge in op.inputs if edge.param == param]
        edges.sort(key=lambda edge: (edge.tensor not in own, not edge.needs_grad))
        return [edge for edge in edges[:2] if self.run.holds(edge.guard)]

    def _operand(self, op: Op, edge: Input) -> Argument:
        if edge.tensor.storage is self.storage:
            return self.tensor(edge.tensor)
        if not self.run.holds(edge.needs_grad):
            return Sample()
        is_written = op.form is not None and edge.param in op.form.writes
        return Sample("computed" if is_written and edge.tensor.storage.role != "parameter" else "leaf")

    def exists_outside_layer(self, weight: Tensor) -> bool:
        if weight.storage is not self.storage:
            return False
        is_plain = weight.storage.role in ("parameter", "buffer") and weight.base is None
        return self.first_handle is not None or not is_plain

    def make(self, tensor: Tensor) -> Result:
        chain = []
        while tensor not in self.tensors and tensor not in self.owners and (base := self._base(tensor)):
            chain.append(tensor)
            tensor = base
        if tensor in self.tensors or tensor in self.owners:
            handle = self.tensor(tensor)
        else:
            self.first_handle = self.first_handle or self._source(tensor)
            handle = self.tensors[tensor] = self.first_handle
            if tensor.protection is not None:
                chain.append(tensor)  # a view of something that the tape does not show
        for link in reversed(chain):
            handle = self.tensors[link] = self._alias(link, handle)
            if link.base is not None and link.history is not link.base.history and link.protection is None:
                self._start_graph(link, handle)
        return handle

    def _base(self, tensor: Tensor) -> Tensor | None:
        if tensor.protection == "function" and tensor.protected_by is tensor.made_by and not self.hazard.save:
            return None  # a stand-in replaces the Function's body
        return tensor.base if tensor.base is not None and tensor.base.storage is tensor.storage else None

    def _source(self, tensor: Tensor) -> Result:
        """The storage's first tensor has the shape that the saving op wants, or else the write."""
        mode = self._mode_of_making()
        sample = self._gradient_of(tensor) if mode == "grad" else Sample()
        ops = [op for op in (self.saver, self.hazard.write.op if self.hazard.write else None) if op and op.form]
        uses = ((op, edge.param) for op in ops for edge in op.inputs if edge.tensor.storage is self.storage)
        op, param = next(uses, (None, "input"))
        if op and (found := row(op.name)) and found.layer and param in found.layer.weights:
            # A weight that is computed, as by `weight_norm(conv)`. Only a layer knows its shape.
            layer = self.add(Step("layer", op.name, form=_form_number(op)))
            return self.call("Tensor.clone", self.add(Step("get", param, (layer,))))
        return self.sample(sample, op, param, mode)

    def _mode_of_making(self) -> Mode:
        is_inference = self.storage is not None and self.run.must_hold(self.storage.inference)
        return "inference_unless_control" if is_inference else "grad"

    def _start_graph(self, alias: Tensor, handle: Result) -> None:
        """An alias that is cut off from its base's graph may get a gradient anew: `x.detach().requires_grad_()`."""
        kind = self._gradient_of(alias).kind
        if kind == "leaf":
            self.call("Tensor.requires_grad_", handle)
        elif kind == "computed":
            keywords = (("self", operands(handle)), ("other", operands(Sample("leaf"))))
            self.add(Step("call", "Tensor.add_", (), keywords, form=-1, remark="stands for what gives it a gradient"))

    def _gradient_of(self, tensor: Tensor) -> Sample:
        """How a tensor and its views stand in the graph, when the saving op or else the write takes them."""
        write = self.hazard.write
        if tensor.protection == "function" and tensor.made_by is not None:
            return Sample("computed" if self.run.holds(tensor.made_by.tracked) else "constant")
        users = [self.saver, write.op if write else None, write.tensor.protected_by if write else None]
        users.append(self.hazard.read.tensor.protected_by if self.hazard.read else None)
        uses = ([edge for edge in op.inputs if edge.tensor.history is tensor.history] for op in users if op)
        edges = next(filter(None, uses), [])
        is_weight = tensor.storage.role == "parameter" and tensor.base is None
        if not (any(self.run.holds(edge.needs_grad) for edge in edges) if edges else is_weight):
            return Sample()
        if is_weight or write is None or write.tensor.history is not tensor.history:
            return Sample("leaf" if is_weight else "computed")
        is_leaf = write.op.name == events.OPTIMIZER_STEP or self.run.must_hold(write.leaf)
        return Sample("leaf" if is_leaf else "computed")

    def _alias(self, tensor: Tensor, base: Result) -> Result:
        op = tensor.made_by
        if op is None or op is self.saver or (op.form is not None and op.form.writes):
            return base  # an earlier write, which is a finding of its own if it is a hazard
        if op.name == "Tensor.__getitem__":
            return self.add(Step("call", op.name, (base, Constant("...")), mode=self.mode(op)))
        if op.name == events.DATA:
            return self.add(Step("get", "data", (base,)))
        if op.name == events.BACKWARD_HOOK:
            return self.call("hooked", base)
        if op.name == events.CUSTOM_FUNCTION and tensor.protection == "function":
            self.notes.append("a Function that returns a view stands in for the custom Function")
            return self.call("viewed_in_function", base)
        if is_cast(op):
            self.notes.append(f"`{op.name.rpartition('.')[2]}` is taken to have nothing to convert")
            return base
        if op.name == events.CUSTOM_FUNCTION or (op.form is None and not tensor.is_view):
            return base
        return self.made_up_output(op, self.applied_to(op, base), tensor.output)

    def applied_to(self, op: Op, subject: Result) -> Result:
        return self.op(op, {edge.param: operands(subject) for edge in op.inputs[:1]})

    def made_up_output(self, op: Op, result: Result, number: int) -> Result:
        """A made-up tensor may split into fewer parts than the user's."""
        return self.output(result, op.form, 0 if op.form and op.form.outputs == -1 else number)


def _form_number(op: Op) -> int:
    found = row(op.name)
    whens = [form.when for form in found.forms] if found else []
    return whens.index(op.form.when) if op.form is not None and op.form.when in whens else -1
