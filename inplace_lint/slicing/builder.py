"""Copy ops, and the views that connect them to one storage, from the tape into steps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import count
from typing import Literal

from msgspec.structs import replace

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.ops.schema import RESULT
from inplace_lint.ops.table import row
from inplace_lint.rules.rule import Hazard
from inplace_lint.slicing.arguments import call_arguments, optimizer_options, recipe_call
from inplace_lint.slicing.neighbours import returning_their_argument
from inplace_lint.slicing.routes import passages
from inplace_lint.tape import events
from inplace_lint.tape.events import Input, Op, Save, Site, Storage, Tape, Tensor, Write
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.witness import Alias, Call, Checkpoint, Function, Mode, Passes, Place, Source, Step, Update

# Whether these copy depends on the user's devices and dtypes, not on the replay's.
CASTS = frozenset(
    {"bfloat16", "bool", "byte", "char", "cpu", "cuda", "double", "half", "int", "long", "short"}
    | {"as_tensor", "asarray", "to", "type", "type_as"}
)


class NoWitness(Exception):
    """The hazard cannot be replayed. The message says why."""


def _starts_graph(tensor: Tensor) -> bool:
    """An alias that is cut off from its base's graph, and gets a gradient anew, from `requires_grad` or a write."""
    history = tensor.history
    is_cut_off = tensor.base is not None and history is not tensor.base.history
    return is_cut_off and tensor.protection is None and bool(history.needs_grad or history.defined)


def _real_write(write: Write) -> Write:
    """`x[i] *= y` multiplies a view in place. The assignment that follows stores that view where it already is."""
    if write.kind == "item":
        writes = write.tensor.storage.writes
        place = bisect_left(writes, write.time, key=lambda each: each.time)
        for earlier in writes[max(place - 1, 0) : place]:
            if earlier.kind == "augmented" and earlier.op.site.node is write.op.site.node:
                return earlier
    return write


class WitnessBuilder:
    """Follows one of the runs in which a hazard happens. Where several remain, a question settles on one."""

    def __init__(self, hazard: Hazard, tape: Tape, storage: Storage | None) -> None:
        self.hazard, self.storage = hazard, storage
        self.steps: list[Step] = []
        self.notes: list[str] = []
        self.has_made_up_operands = False
        self.operands: dict[Op, dict[Input, int]] = {}
        self.numbers: dict[Tensor, int] = {}
        self.tape, self.guards, self._run = tape, tape.guards, hazard.guard
        self._counter = count()
        self._root: int | None = None  # the first handle on the storage
        self._root_tensor: Tensor | None = None
        self._uses: list[Input] = []

    def holds(self, guard: Guard) -> bool:
        narrowed = self.guards.both(self._run, guard)
        self._run = narrowed or self._run
        return bool(narrowed)

    def must_hold(self, guard: Guard) -> bool:
        return not self.holds(self.guards.negate(guard))

    def number(self) -> int:
        return next(self._counter)

    def source(self, kind: Literal["constant", "leaf", "computed"]) -> int:
        step = Source(self.number(), kind)
        self.steps.append(step)
        return step.result

    def place(self, site: Site | None, role: str = "") -> Place | None:
        """The finding's location for a site, or for a call that led to it."""
        while site is not None:
            if site.node is self.hazard.site.node:
                return Place("primary")
            for index, label in enumerate(self.hazard.related):
                if label.site.node is site.node:
                    return Place(label.role, sum(each.role == label.role for each in self.hazard.related[:index]))
            site = site.caller
        if any(label.role == role for label in self.hazard.related):
            return Place(role)
        return Place("primary") if role == "write" else None

    def bind(self, tensor: Tensor, number: int) -> None:
        self.numbers[tensor] = number
        if tensor.storage is self.storage and self._root is None:
            self._root = number

    def handle(self, tensor: Tensor, saving: Input | None = None) -> int:
        """The number of a handle on the storage, after the steps that make it. The `saving` op takes it as input."""
        chain = []
        while tensor not in self.numbers and tensor.base is not None and tensor.base.storage is tensor.storage:
            if tensor.protection == "function" and tensor.protected_by is tensor.made_by and not self.hazard.save:
                break  # the stand-in replaces the Function's body
            if _starts_graph(tensor) and self._is_shared_by_all(tensor):
                break  # as in `x.detach().requires_grad_()`, where `x` plays no part
            chain.append(tensor)
            tensor = tensor.base
        if tensor not in self.numbers:
            if self._root is None:
                self._root, self._root_tensor = self.source("constant"), tensor
            if tensor.protection in ("function", "hook") or (tensor.is_view and not _starts_graph(tensor)):
                chain.append(tensor)  # a view of something that the tape does not show
            self.numbers[tensor] = self._root
        number = self.numbers[tensor]
        for link in reversed(chain):
            number = self.numbers[link] = self._alias(link, number)
            needed = saving.needs_grad if saving and saving.tensor.history is link.history else NEVER
            if _starts_graph(link) and self.holds(needed):
                inputs = (("self", number), ("other", self.source("leaf")))
                self.steps.append(Call("Tensor.add_", inputs, remark="stands for what makes it need a gradient"))
        return number

    def _is_shared_by_all(self, ancestor: Tensor) -> bool:
        """Whether each handle in the hazard is, or is made from, this one."""
        for event in (self.hazard.save, self.hazard.write, self.hazard.read):
            tensor: Tensor | None = event.tensor if event else ancestor
            while tensor is not None and tensor is not ancestor:
                tensor = tensor.base
            if tensor is None:
                return False
        return True

    def _alias(self, tensor: Tensor, base: int) -> int:
        op = tensor.made_by
        if op is None or op in self.operands or (op.form is not None and op.form.writes):
            return base  # an earlier write, which is a finding of its own if it is a hazard
        self._uses += op.inputs
        how = self._alias_kind(tensor, op)
        found = row(op.name)
        if how is None and (found is None or op.form is None):
            if tensor.is_view and op.name != events.CUSTOM_FUNCTION:
                raise NoWitness(f"there is no recipe for {op.name}")
            return base
        result = self.number()
        mode: Mode = "no_grad" if tensor.protection == "no_grad" and tensor.protected_by is op else self._mode(op)
        if how is not None:
            self.steps.append(Alias(result, base, how, mode, place=self._own_place(op.site)))
            return result
        assert found is not None
        param = next((each.param for each in op.inputs if each.tensor.storage is tensor.storage), found.tensors[0])
        call = self._call(op, ((param, base),), mode)
        others = tuple(each.param for each in op.inputs if each.param != param)
        results = ((tensor.output, result),)
        self.steps.append(replace(call, results=results, unknown=call.unknown + others, place=self._own_place(op.site)))
        return result

    def _own_place(self, site: Site) -> Place | None:
        place = self.place(site)
        return None if place == Place("primary") else place

    def _alias_kind(self, tensor: Tensor, op: Op) -> Literal["index", "data", "cast", "hook", "function"] | None:
        method = op.name.rpartition(".")[2]
        if op.name == "Tensor.__getitem__":
            return "index"
        if op.name == events.DATA:
            return "data"
        if op.name == events.BACKWARD_HOOK:
            return "hook"
        if op.name == events.CUSTOM_FUNCTION and tensor.protection == "function":
            self.notes.append("a Function that returns a view stands in for the custom Function")
            return "function"
        if method in CASTS:
            self.notes.append(f"`{method}` is taken to have nothing to convert")
            return "cast"
        return None

    def _mode(self, op: Op) -> Mode:
        return "grad" if self.holds(op.grad_mode) else "no_grad"

    def _call(self, op: Op, inputs: Iterable[tuple[str, int]], mode: Mode) -> Call:
        found = row(op.name)
        if found is None:
            raise NoWitness(f"there is no recipe for {op.name}")
        if call := self.tape.guesses.call_around(op):
            self.notes.append(f"{found.name.rpartition('.')[2]} stands in for what `{call.title}` does")
        literals, unknown = call_arguments(op, found)
        whens = [form.when for form in found.forms]
        form = whens.index(op.form.when) if op.form is not None and op.form.when in whens else -1
        return Call(op.name, tuple(inputs), (), literals, unknown, form, mode)

    def _inputs(self, op: Op, lead: Tensor | None) -> list[tuple[str, int]]:
        """Number an op's tensors. Of a list, or a choice, `lead` comes first and then one that needs a gradient."""
        chosen: dict[Input, int] = {}
        ranked = sorted(op.inputs, key=lambda each: (each.tensor is not lead, not each.needs_grad))
        for each in ranked:
            if sum(other.param == each.param for other in chosen) < 2 and self.holds(each.guard):
                if each.tensor.storage is self.storage:
                    self._uses.append(each)
                    is_saving = self.hazard.save is not None and self.hazard.save.op is op
                    chosen[each] = self.handle(each.tensor, each if is_saving else None)
                elif not self.holds(each.needs_grad):
                    chosen[each] = self.source("constant")
                else:
                    is_written = op.form is not None and each.param in op.form.writes
                    is_weight = each.tensor.storage.role == "parameter"
                    chosen[each] = self.source("computed" if is_written and not is_weight else "leaf")
        self.operands[op] = chosen
        return [(each.param, number) for each, number in chosen.items()]

    def forward(self, op: Op, save: Save | None, remark: str, write: Write | None = None) -> int:
        """Copy the op that a backward needs, and give the number of its output. It may be the `write` too."""
        saves_result = save is not None and save.slot.startswith(RESULT)
        place = self.place(op.site, "saved")
        if op.name in (events.UNKNOWN_MODULE, events.CUSTOM_FUNCTION, events.GRADIENT):
            return self._stand_in(op, save, place)
        lead = write.tensor if write else save.tensor if save else None
        mode = "saved_tensors_hooks" if save is not None and save.unchecked == "hooks" else self._mode(op)
        call = self._call(op, self._inputs(op, lead), mode)
        constant = op.form.constant_outputs if op.form else ()
        differentiable = next(index for index in count() if index not in constant)
        results = {}
        if save is not None and saves_result:
            saved = int(save.slot.removeprefix(RESULT) or 0)
            results[saved] = self.number()
            differentiable = differentiable if saved in constant else saved
            if not any(each.tensor.storage is self.storage for each in self.operands[op]):
                self.bind(save.tensor, results[saved])
        output = results.setdefault(differentiable, self.number())
        copied = self._written_param(write) if write else None
        self.steps.append(replace(call, results=tuple(results.items()), copied=copied, place=place, remark=remark))
        return output

    def passes(self, op: Op, backward: events.Backward) -> None:
        """Let torch say whether the gradient gets from a backward to an op, and on from there."""
        results: list[int] = []
        for through, params, output in passages(self.tape, op, backward):
            if through.form is not None and (call := recipe_call(through.name, through.form, params)):
                inputs = tuple((param, self.source("leaf")) for param in params)
                remark = "" if results else "the ops that the gradient must pass"
                results.append(self.number())
                self.steps.append(replace(call, inputs=inputs, results=((output, results[-1]),), remark=remark))
        self.steps += [Passes(tuple(results))] * bool(results)

    def _stand_in(self, op: Op, save: Save | None, place: Place | None) -> int:
        output = self.number()
        saves_result = save is not None and save.slot.startswith(RESULT)
        saved = self.handle(save.tensor) if save is not None and not saves_result else None
        self._uses += op.inputs
        if "use_reentrant" in op.args:
            self.notes.append("`sin` stands in for the checkpointed function")
            argument = self.source("leaf")
            body = (Call("torch.sin", (("input", argument),), ((0, output),)),)
            given = (argument,) if saved is None else (argument, saved)
            self.steps.append(Checkpoint(body, (output,), given, op.args["use_reentrant"] is not False, place=place))
        elif op.name == events.CUSTOM_FUNCTION:
            self.notes.append("a Function that saves the same tensor stands in for the custom Function")
            argument = self.source("leaf")
            saves_result = saves_result or (save is None and self.holds(op.keeps))
            self.steps.append(Function(output, argument, saved, saves_result, place=place))
            if save is not None and saves_result:
                self.bind(save.tensor, output)
        else:
            unknown = "a module that the analysis cannot see" if op.name == events.UNKNOWN_MODULE else "a gradient"
            self.notes.append(f"a hidden Linear layer stands in for {unknown}")
            argument = self.source("leaf")
            inputs = (("input", argument), ("weight", self.source("leaf") if saved is None else saved))
            remark = f"stands in for {unknown}"
            self.steps.append(Call("torch.nn.Linear", inputs, ((0, output),), place=place, remark=remark))
        self.operands[op] = dict.fromkeys(op.inputs, argument)
        return output

    def write(self, write: Write, copied: bool = True, result: int | None = None) -> None:
        """Copy a write, whose op returns `result`. If `copied`, the control writes to a copy."""
        write = _real_write(write)
        op = write.op
        place = self.place(op.site, "write")
        if op.name in (events.OPTIMIZER_STEP, events.LOAD_STATE, events.SET_DATA):
            target = self.handle(write.tensor)
            self.steps.append(replace(self._update(op, target), copied=copied, place=place, remark="the write"))
            return
        mode = self._write_mode(write)
        inputs = self._inputs(op, write.tensor)
        param = self._written_param(write)
        own = (param, self.handle(write.tensor))
        inputs = [(param, self._through_no_ops(write, own[1])), *(pair for pair in inputs if pair != own)]
        call = self._call(op, inputs, mode)
        self.has_made_up_operands = len(inputs) > 1 or bool(call.unknown)
        results = () if result is None else ((0, result),)
        self.steps.append(
            replace(call, results=results, copied=param if copied else None, place=place, remark="the write")
        )

    def _through_no_ops(self, write: Write, number: int) -> int:
        """Copy the calls that the analysis took to hand back their argument, where the write is to what they gave."""
        for op in returning_their_argument(self.tape, write):
            if op.name.rpartition(".")[2] not in (*CASTS, "float") and row(op.name) is not None:
                call, number = self._call(op, ((op.inputs[0].param, number),), self._mode(op)), self.number()
                self.steps.append(replace(call, results=((0, number),), place=self._own_place(op.site)))
        return number

    def _write_mode(self, write: Write) -> Mode:
        """Where the mode is in doubt, a write to a weight is taken to be legal, so that only the hazard shows."""
        if self.must_hold(write.inference_mode):
            return "inference"
        if self.hazard.save is not None and self.must_hold(write.leaf):
            return "grad" if self.must_hold(write.op.grad_mode) else "no_grad"
        return self._mode(write.op)

    def _written_param(self, write: Write) -> str:
        op = write.op
        declared = op.form.writes if op.form else ()
        params = [each.param for each in op.inputs if each.tensor is write.tensor]
        if write.kind == "out":
            return "out"
        param = next((param for param in params if param in declared), None) or next(iter([*params, *declared]), None)
        if param is None:
            raise NoWitness(f"there is no recipe for {op.name}")
        return param

    def _update(self, op: Op, target: int) -> Update:
        if op.name == events.SET_DATA:
            return Update(target, "set_data")
        if op.name != events.OPTIMIZER_STEP:
            return Update(target, "load_state_dict")
        name = op.args.get("optimizer")
        optimizer = name.rpartition(".")[2] if isinstance(name, str) and name.startswith("torch.optim.") else None
        if optimizer is None or optimizer not in OPTIMIZERS:
            self.notes.append("SGD stands in for an optimizer that is not one of torch's, or is unknown")
            return Update(target, "step")
        return Update(target, "step", optimizer, optimizer_options(op))

    def finish(self) -> tuple[Step, ...]:
        """Only now are all uses of the storage's first tensor known, and with them what kind of tensor it is."""
        for index, step in enumerate(self.steps):
            if isinstance(step, Source) and step.result == self._root and self._root_tensor is not None:
                self.steps[index] = self._root_source(step, self._root_tensor)
        return tuple(self.steps)

    def _root_source(self, step: Source, root: Tensor) -> Source:
        storage, save, write = root.storage, self.hazard.save, self.hazard.write
        if self.must_hold(storage.inference):
            place = self.place(storage.inference_site)
            return replace(step, kind="inference", place=place, remark="made under inference_mode")
        uses = [each for each in self._uses if each.tensor.history is root.history]
        if save is not None:
            uses = [each for each in uses if each in save.op.inputs] or uses
        if root.protection == "function" and root.made_by is not None:
            return replace(step, kind="computed" if self.holds(root.made_by.tracked) else "constant")
        if not any(self.holds(each.needs_grad) for each in uses) and (uses or storage.role != "parameter"):
            return step
        is_stepped = write is not None and write.op.name == events.OPTIMIZER_STEP
        is_leaf = storage.role == "parameter" or is_stepped or (write is not None and self.must_hold(write.leaf))
        return replace(step, kind="leaf" if is_leaf else "computed")
