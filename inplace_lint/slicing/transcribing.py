"""Write down a run as a transcript, if the source shows every op and every size of it."""

from __future__ import annotations

import math
from typing import Literal

from msgspec.structs import replace

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.ops.schema import Form, Row
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.arguments import optimizer_options
from inplace_lint.slicing.neighbours import returning_their_argument
from inplace_lint.slicing.runs import NotShown, Run
from inplace_lint.tape.events import DATA, OPTIMIZER_STEP, Backward, History, Input, Op, Tape, Tensor
from inplace_lint.tape.guesses import LibraryCall
from inplace_lint.tape.operands import ABSENT, LITERALS, External, Items, SliceValue, Symbol, Value
from inplace_lint.transcript import CONSTANTS, Argument, Constant, Group, Instruction, Keywords, Result, Transcript

# The product of a call's sizes, so that a replay takes well under a second.
MAX_DATA_SIZE = 2**16
MAX_SIZE = 2**21


def transcribe(hazard: Hazard, tape: Tape) -> Transcript | None:
    if tape.gaps or (hazard.backward is not None and hazard.backward.assumed):
        return None
    try:
        return _Scribe(hazard, tape).transcript()
    except NotShown:
        return None


class _Scribe:
    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        self._hazard, self._tape, self._run = hazard, tape, Run(hazard, tape)
        self._instructions: list[Instruction] = []
        self._tensors: dict[Tensor, Result] = {}
        self._results: dict[Op, Result] = {}
        self._objects: dict[object, Result] = {}  # layers and distributions
        self._needs_grad: dict[History, bool] = {}
        self._renamed = returning_their_argument(tape, hazard.write) if hazard.write else []

    def transcript(self) -> Transcript:
        for event in self._run.events():
            if isinstance(event, Backward):
                self._backward(event)
            elif isinstance(event, LibraryCall):
                self._library_call(event)
            elif event.name == OPTIMIZER_STEP:
                self._step(event)
            else:
                self._op(event)
        retains = self._hazard.earlier_backward is not None
        return Transcript(tuple(self._instructions), retains, self._run.has_rivals, bool(self._tape.guesses.escapes))

    def _add(self, instruction: Instruction) -> Result:
        self._instructions.append(instruction)
        return Result(len(self._instructions) - 1)

    def _op(self, op: Op) -> None:
        found, given = row(op.name), {name: self._run.chosen(value) for name, value in op.args.items()}
        if op.name == DATA:
            self._results[op] = self._add(Instruction("get", "data", (self._argument(given["self"]),)))
            return
        assert found is not None
        if given.pop("device", None) not in (None, "cpu"):
            raise NotShown
        given.pop("requires_grad", None)  # it is set where the tensor is used
        layer = self._layer(op, found, given) if found.layer else None
        self._set_needs(op.inputs)
        args, keywords = self._arguments(op, found, given)
        if layer is not None:
            call = Instruction("method", "__call__", (layer, *args), keywords)
        elif op.name.startswith("Tensor."):
            call = Instruction("method", op.name.removeprefix("Tensor."), args, keywords)
        else:
            call = Instruction("call", op.name, args, keywords)
        remark = "the write" if self._run.is_the_write(op) else "the save" * (op is self._saver())
        no_grad, autocast = not self._run.holds(op.grad_mode), self._autocast(op)
        result = self._results[op] = self._add(replace(call, no_grad=no_grad, autocast=autocast, remark=remark))
        if op in self._renamed and op in self._run.handing_back:
            self._tensors[op.inputs[0].tensor] = result
        elif op in self._run.handing_back:
            self._add(Instruction("same", args=(result, self._tensor(op.inputs[0].tensor))))

    def _autocast(self, op: Op) -> Literal["", "bfloat16", "float16"]:
        if op.cast is None or not self._run.holds(op.autocast):
            return ""
        if op.cast.device != "cpu":  # a GPU casts other ops
            raise NotShown
        return "float16" if op.cast.dtype == "float16" else "bfloat16"

    def _saver(self) -> Op | None:
        return self._hazard.save.op if self._hazard.save else self._hazard.op

    def _arguments(self, op: Op, found: Row, given: dict[str, Value]) -> tuple[tuple[Argument, ...], Keywords]:
        """By position as far as no parameter is left out."""
        _check_size(
            [value for name, value in given.items() if name not in (*found.tensors, "data", "ignore_index", "high")],
            MAX_SIZE if op.inputs else MAX_DATA_SIZE,
        )
        written = (*op.form.writes, "out") if op.form is not None and self._run.is_the_write(op) else ()
        spelled = {name: self._argument(value, name in found.tensors) for name, value in given.items()}
        for name in written:
            if isinstance(target := spelled.get(name), Result):
                spelled[name] = replace(target, copied=True)
        args: list[Argument] = []
        for param in found.params:
            if param.lstrip("*") not in spelled:
                break
            value = spelled.pop(param.lstrip("*"))
            args += value.items if param[0] == "*" and isinstance(value, Group) else (value,)
        return tuple(args), tuple(spelled.items())

    def _layer(self, op: Op, found: Row, given: dict[str, Value]) -> Result:
        """The layer that an op calls. What makes the layer is taken out of the op's arguments."""
        assert found.layer is not None
        state = {name: given.pop(name, None) for name in (*found.layer.weights, *found.layer.buffers)}
        training = given.pop("training", True)
        options = {name: given.pop(name) for name in found.layer.options if name in given}
        options |= {name: True for name in found.layer.options if isinstance(state.get(name), Tensor)}
        options |= {name: False for name in found.layer.options if name in state and state[name] is None}
        options.pop("device", None)
        _check_size(list(options.values()), MAX_SIZE)
        keywords = tuple((name, self._argument(value)) for name, value in options.items())
        identity = (op.name, keywords, training, *state.values())
        if identity not in self._objects:
            layer = self._objects[identity] = self._add(Instruction("call", op.name, keywords=keywords))
            if not self._argument(training):
                self._add(Instruction("method", "eval", (layer,)))
            for name, tensor in state.items():
                if isinstance(tensor, Tensor) and (tensor in self._tensors or tensor.made_by is not None):
                    self._add(Instruction("set", name, (layer, self._tensor(tensor))))
                elif isinstance(tensor, Tensor):
                    self._tensors[tensor] = self._add(Instruction("get", name, (layer,)))
                    self._needs_grad[tensor.history] = name in found.layer.weights
        return self._objects[identity]

    def _set_needs(self, edges: list[Input]) -> None:
        """`requires_grad` is no event, so it is set where a tensor that no op tracks is used."""
        for edge in edges:
            if edge.source is None and self._run.holds(edge.guard):
                tensor = edge.tensor
                while tensor.base is not None and tensor.base.history is tensor.history:
                    tensor = tensor.base
                leaf, wanted = self._tensor(tensor), self._run.holds(edge.needs_grad)
                if self._needs_grad.get(tensor.history, False) != wanted:
                    self._needs_grad[tensor.history] = wanted
                    self._add(Instruction("method", "requires_grad_", (leaf, wanted)))

    def _tensor(self, tensor: Tensor) -> Result:
        if tensor not in self._tensors:
            maker = tensor.made_by
            if tensor.storage.inference or (maker is not None and maker not in self._results):
                raise NotShown
            if maker is None:
                self._make_owner(tensor)
                return self._tensors[tensor]
            result = self._output(self._results[maker], maker.form, tensor.output)
            if tensor.storage.role == "parameter" and tensor.base is None:
                result = self._add(Instruction("call", "torch.nn.Parameter", (result,)))
                self._needs_grad[tensor.history] = True
            self._tensors[tensor] = result
        return self._tensors[tensor]

    def _make_owner(self, weight: Tensor) -> None:
        """Make the layer of a weight that is used before the layer is."""
        for op in self._tape.ops:
            found = row(op.name) if op.layer_site and any(edge.tensor is weight for edge in op.inputs) else None
            if found is not None and found.layer is not None:
                self._layer(op, found, {name: self._run.chosen(value) for name, value in op.args.items()})
                break
        if weight not in self._tensors:
            raise NotShown

    def _output(self, result: Result, form: Form | None, number: int) -> Result:
        places = [] if form is None or form.outputs == 1 else [number]
        for item, size in enumerate(form.output_groups if form else ()):
            if number < size:
                places = [item] if size == 1 else [item, number]
                break
            number -= size
        for place in places:
            result = self._add(Instruction("method", "__getitem__", (result, place)))
        return result

    def _argument(self, value: Value, is_operand: bool = False) -> Argument:
        value = self._run.chosen(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, float) and not math.isfinite(value):
            return Constant(str(value))
        if isinstance(value, LITERALS):
            return value
        if isinstance(value, Items) and not value.open:
            return Group("tuple", tuple(self._argument(item, is_operand) for item in value.items))
        if isinstance(value, SliceValue):
            return Group("slice", tuple(map(self._argument, (value.lower, value.upper, value.step))))
        if isinstance(value, External) and value.name.removeprefix("torch.") in CONSTANTS - {value.name}:
            return Constant(value.name.removeprefix("torch."))
        if value is Ellipsis:
            return Constant("...")
        if isinstance(value, Symbol) and value.describes is not None and value.describes[0] in self._tensors:
            tensor, what = self._tensors[value.describes[0]], value.describes[1]
            is_attribute = isinstance(what, str)
            return self._add(
                Instruction("get", str(what), (tensor,))
                if is_attribute
                else Instruction("method", "size", (tensor, what))
            )
        if isinstance(value, Symbol) and value.scalar and is_operand and value.default is ABSENT:
            return 1  # a factor or an index, whose value decides nothing about autograd
        raise NotShown

    def _library_call(self, call: LibraryCall) -> None:
        inner = [op for op in self._tape.ops if call.start < op.time < call.end]
        given = set(self._run.tensors_in(Items((*call.args, *call.keywords.values()))))
        self._set_needs([edge for op in inner for edge in op.inputs if edge.tensor in given])
        _check_size([*call.args, *call.keywords.values()], MAX_DATA_SIZE)
        args = tuple(map(self._argument, call.args))
        keywords = tuple((name, self._argument(value)) for name, value in call.keywords.items())
        if call.method in ("", "__init__"):
            line = Instruction("call", call.name, args, keywords)
        elif call.receiver in self._objects:
            line = Instruction("method", call.method, (self._objects[call.receiver], *args), keywords)
        else:
            raise NotShown
        autocast = self._autocast(inner[0]) if inner else ""
        result = self._add(replace(line, no_grad=not self._run.holds(call.grad_mode), autocast=autocast))
        if call.method == "__init__":
            self._objects[call.receiver] = result
        elif isinstance(returned := self._run.chosen(call.result), Tensor) and returned not in given:
            self._tensors[returned] = result

    def _backward(self, backward: Backward) -> None:
        roots = [edge for edge in backward.roots if self._run.holds(edge.flows)]
        targets = [edge for edge in backward.targets or () if self._run.holds(edge.flows)]
        if backward.assumed or not roots or (backward.targets is not None and not targets):
            raise NotShown
        self._set_needs(roots + targets)
        keywords: Keywords = (("retain_graph", not self._run.holds(self._tape.guards.negate(backward.retains))),)
        if targets:
            keywords += (("inputs", Group("tuple", tuple(self._tensor(edge.tensor) for edge in targets))),)
        args = tuple(self._tensor(edge.tensor) for edge in roots)
        self._add(Instruction("backward", args=args, keywords=keywords))

    def _step(self, op: Op) -> None:
        name = str(op.args.get("optimizer")).removeprefix("torch.optim.")
        if name not in OPTIMIZERS:
            raise NotShown
        copied = self._run.is_the_write(op) or self._hazard.earlier_backward is not None
        writes = [write for write in self._tape.writes if write.op is op and write.tensor in self._tensors]
        weights = [replace(self._tensors[it.tensor], copied=copied) for it in writes if self._run.holds(it.guard)]
        options = tuple((key, value) for key, value in optimizer_options(op) if isinstance(value, int | float))
        if weights:
            self._add(
                Instruction("step", name, tuple(weights), options, remark="the write" * self._run.is_the_write(op))
            )


def _check_size(values: list[Value], limit: int) -> None:
    size = 1
    while values:
        value = values.pop()
        values += value.items if isinstance(value, Items) else ()
        size *= max(abs(value), 1) if type(value) is int else 1
    if size > limit:
        raise NotShown
