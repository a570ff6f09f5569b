"""Write down all that leads to a hazard, with the program's own arguments, if the source shows every op and size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from msgspec.structs import replace

from inplace_lint.ops import arithmetic, cuda
from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.ops.schema import Row
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.runs import is_written_through, no_ops_before
from inplace_lint.slicing.scribe import NotShown, Scribe
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import DATA, OPTIMIZER_STEP, Backward, Op, Storage, Tape, Tensor
from inplace_lint.tape.guesses import LibraryCall
from inplace_lint.tape.operands import ABSENT, External, Items, Operand, SliceValue, Symbol
from inplace_lint.witness import OTHER_RUNS, TORCH_CONSTANTS, Argument, Constant, Group, Result, Step, Witness, number

# These keep a replay well under a second. A call's size is the product of its integers.
MAX_EVENTS = 160
MAX_DATA_SIZE = 2**16
MAX_SIZE = 2**21

_SIZED_BY_VALUES = frozenset(("nonzero", "argwhere", "maskedselect", "unique", "uniqueconsecutive", "bincount"))

Event: TypeAlias = Op | LibraryCall | Backward


def with_whole_run(witness: Witness, hazard: Hazard, tape: Tape) -> Witness:
    if tape.gaps or (hazard.backward is not None and hazard.backward.assumed):
        return witness
    scribe = _WholeRun(hazard, tape)
    try:
        events = scribe.events()
        for event in events:
            scribe.write(event)
    except NotShown:
        return witness
    doubt = OTHER_RUNS if scribe.run.has_rivals else next(_doubts(events), "")
    meets_unknown_code = bool(tape.guesses.escapes) or tape.guesses.ignores_a_wrapper
    return replace(witness, run=tuple(scribe.steps), doubt=doubt, meets_unknown_code=meets_unknown_code)


def _doubts(events: list[Event]) -> Iterator[str]:
    """What a replay of these events still makes up, where that could decide its outcome."""
    for op in (event for event in events if isinstance(event, Op)):
        if op.name in cuda.FUSED_SAVES:
            yield "CUDA's kernels save more"
        masks = (edge for edge in op.inputs if edge.param == "index" and dtypes.dtype_of(edge.tensor) != "int64")
        if arithmetic.plain_name(op.name) in _SIZED_BY_VALUES or (op.name == "Tensor.__getitem__" and any(masks)):
            yield "some of its sizes depend on made-up values"  # `x[x > 0]`


class _WholeRun(Scribe):
    def __init__(self, hazard: Hazard, tape: Tape) -> None:
        super().__init__(hazard, tape)
        self._results: dict[Op, Result] = {}
        self._receivers: dict[object, Result] = {}  # of a library's methods
        self._no_ops = no_ops_before(hazard.write, tape) if hazard.write else []

    def events(self) -> list[Event]:
        """All backwards and all runs of the write, since a finding stands for each, and whatever leads to them."""
        hazard = self.hazard
        tape = self.tape
        found: dict[Event, None] = {}
        storages: set[Storage] = set()
        pending: list[Event | None] = [*tape.backwards, self.saver, hazard.read.op if hazard.read else None]
        pending += self._no_ops
        pending += (write.op for write in tape.writes if self.is_the_write(write.op))
        while pending:
            event = pending.pop()
            if isinstance(event, Op):
                event = tape.guesses.call_around(event) or event
            if event is None or event in found or not self.run.holds(event.guard):
                continue
            found[event] = None
            if len(found) > MAX_EVENTS:
                raise NotShown
            for tensor in self._operands(event, pending):
                pending.append(tensor.made_by)
                if tensor.storage not in storages:
                    storages.add(tensor.storage)
                    pending += (write.op for write in tensor.storage.writes)
        return sorted(found, key=lambda event: event.start if isinstance(event, LibraryCall) else event.time)

    def _operands(self, event: Event, needed: list[Event | None]) -> Iterable[Tensor]:
        """An event's tensors. The other events that it needs are added to `needed`."""
        if isinstance(event, LibraryCall):
            if event.receiver is not None:
                calls = self.tape.guesses.library_calls
                needed += (call for call in calls if call.receiver is event.receiver and call.start < event.start)
            return self.run.tensors_in(*event.args, *event.keywords.values())
        if isinstance(event, Backward):
            edges = [edge for edge in (*event.roots, *(event.targets or ())) if self.run.holds(edge.guard)]
            needed += (edge.source for edge in edges)
            return [edge.tensor for edge in edges]
        is_known = event.name in (DATA, OPTIMIZER_STEP) or row(event.name) is not None
        if not is_known or any(save.unchecked for save in event.saves):
            raise NotShown
        needed += (edge.source for edge in event.inputs if edge.flows)
        return self.run.tensors_in(*event.args.values())

    def write(self, event: Event) -> None:
        if isinstance(event, Backward):
            self._backward(event)
        elif isinstance(event, LibraryCall):
            self._library_call(event)
        elif event.name == OPTIMIZER_STEP:
            self._step(event)
        elif event.name == DATA:
            self._results[event] = self.add(Step("get", "data", (self._argument(event.args["self"]),)))
        else:
            self._op(event)

    def _op(self, op: Op) -> None:
        if (found := row(op.name)) is not None and found.layer is not None:
            self.layer(op, found)
        self.set_needs(op.inputs)
        result = self._results[op] = self.op(op)
        if self.hazard.write and op in self._no_ops:
            if is_written_through(op, self.hazard.write):
                self.tensors[op.inputs[0].tensor] = result
            else:
                self.call("require_same", result, self.tensor(op.inputs[0].tensor))

    def _backward(self, backward: Backward) -> None:
        roots = [edge for edge in backward.roots if self.run.holds(edge.flows)]
        targets = [edge for edge in backward.targets or () if self.run.holds(edge.flows)]
        if backward.assumed or not roots or (backward.targets is not None and not targets):
            raise NotShown
        self.set_needs(roots + targets)
        losses = [self.call("Tensor.sum", self.tensor(edge.tensor)) for edge in roots]
        self.backward(backward, losses, [self.tensor(edge.tensor) for edge in targets])

    def _step(self, op: Op) -> None:
        optimizer = str(op.args.get("optimizer")).removeprefix("torch.optim.")
        if optimizer not in OPTIMIZERS:
            raise NotShown
        stepped = [write.tensor for write in self.tape.writes if write.op is op and self.run.holds(write.guard)]
        if weights := [self.tensor(each) for each in stepped if each in self.tensors or each in self.owners]:
            self.optimizer_step(op, optimizer, weights)

    def _library_call(self, call: LibraryCall) -> None:
        """The library is called for real, in place of the ops that its model made."""
        inner = [op for op in self.tape.ops if call.start < op.time < call.end]
        given = set(self.run.tensors_in(*call.args, *call.keywords.values()))
        self.set_needs(edge for op in inner for edge in op.inputs if edge.tensor in given)
        self._check_size([*call.args, *call.keywords.values()], MAX_DATA_SIZE)
        args = tuple(map(self._argument, call.args))
        keywords = tuple((name, self._argument(value)) for name, value in call.keywords.items())
        if call.method in ("", "__init__"):
            step = Step("call", call.name, args, keywords)
        elif call.receiver in self._receivers:
            step = Step("method", call.method, (self._receivers[call.receiver], *args), keywords)
        else:
            raise NotShown
        step = replace(step, mode="grad" if self.run.holds(call.grad_mode) else "no_grad")
        result = self.add(self.in_context(step, inner[0]) if inner else step)
        if call.method == "__init__":
            self._receivers[call.receiver] = result
        elif isinstance(returned := self.run.chosen(call.result), Tensor) and returned not in given:
            self.tensors[returned] = result

    def make(self, tensor: Tensor) -> Result:
        maker = tensor.made_by
        if tensor.storage.inference or (maker is not None and maker not in self._results):
            raise NotShown
        if maker is None:
            return self._from_its_layer(tensor)
        result = self.output(self._results[maker], maker.form, tensor.output)
        is_parameter = tensor.storage.role == "parameter" and tensor.base is None  # `nn.Parameter(w * 2)` is a new leaf
        return self.call("Tensor.detach", result) if is_parameter else result

    def _from_its_layer(self, weight: Tensor) -> Result:
        """A weight that is used before its layer is: `fc.weight.mul_(2); fc(x)`."""
        for op in self.tape.ops:
            found = row(op.name) if op.layer_site and any(edge.tensor is weight for edge in op.inputs) else None
            if found is not None and found.layer is not None:
                self.layer(op, found)
                break
        if weight not in self.owners:
            raise NotShown
        return self.tensor(weight)

    def exists_outside_layer(self, weight: Tensor) -> bool:
        return weight in self.tensors or weight.made_by is not None

    def in_context(self, step: Step, op: Op) -> Step:
        if step.action == "layer" or op.cast is None or not self.run.holds(op.autocast):
            return step
        if op.cast.device != "cpu":  # a GPU casts other ops
            raise NotShown
        return replace(step, autocast="float16" if op.cast.dtype == "float16" else "bfloat16")

    def spelled(self, op: Op, found: Row, names: Iterable[str]) -> dict[str, Argument]:
        given = {name: op.args[name] for name in names if name != "requires_grad"}  # `set_needs` sees to that
        if self.run.chosen(given.pop("device", None)) not in (None, "cpu"):
            raise NotShown
        sizes = [value for name, value in given.items() if name not in (*found.tensors, "data", "ignore_index", "high")]
        self._check_size(sizes, MAX_SIZE if op.inputs else MAX_DATA_SIZE)
        return {name: self._argument(value, name in found.tensors) for name, value in given.items()}

    def _argument(self, value: Operand, is_operand: bool = False) -> Argument:
        match value := self.run.chosen(value):
            case Tensor():
                return self.tensor(value)
            case float():
                return number(value)
            case int() | str() | None:
                return value
            case Items(open=False):
                return Group("tuple", tuple(self._argument(item, is_operand) for item in value.items))
            case SliceValue():
                return Group("slice", tuple(map(self._argument, (value.lower, value.upper, value.step))))
            case External(name=name) if name.startswith("torch.") and name.removeprefix("torch.") in TORCH_CONSTANTS:
                return Constant(name.removeprefix("torch."))
            case Symbol(describes=(Tensor() as tensor, str() as attribute)):
                return self.add(Step("get", attribute, (self.tensor(tensor),)))
            case Symbol(describes=(Tensor() as tensor, int() as axis)):
                return self.add(Step("method", "size", (self.tensor(tensor), axis)))
            case Symbol(scalar=True) if is_operand and value.default is ABSENT:
                return 1  # a factor or an index, whose value decides nothing about autograd
        if value is Ellipsis:
            return Constant("...")
        raise NotShown

    def _check_size(self, values: Iterable[Operand], limit: int) -> None:
        if self._size(values) > limit:
            raise NotShown

    def _size(self, values: Iterable[Operand]) -> int:
        chosen = list(map(self.run.chosen, values))
        nested = math.prod(self._size(value.items) for value in chosen if isinstance(value, Items))
        return nested * math.prod(max(abs(value), 1) for value in chosen if type(value) is int)
