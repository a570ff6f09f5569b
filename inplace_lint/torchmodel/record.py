"""Put ops, saves and writes on the tape, and find the tensors in the interpreter's values."""

from __future__ import annotations

import math
from typing import cast

from inplace_lint.interp.values import Args, Dict, GuardedElement, Instance, Seq, Unknown, Value
from inplace_lint.ops.schema import Form
from inplace_lint.ops.spellings import Spelling
from inplace_lint.syntax import ir
from inplace_lint.tape.events import HOOKED, Binding, History, Input, Op, Read, Save, Storage, Tensor, Write, WriteKind
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import LITERALS, Choice, External, Items, Operand, SliceValue, Symbol
from inplace_lint.torchmodel.state import TorchMachine

MAX_NESTING = 3  # of the lists that an op keeps as its arguments
MAX_GRADIENT_NODES = 24
_PARTS_PER_STEP = 64
_OPERANDS = frozenset((*LITERALS, Tensor, Unknown, External, SliceValue, Spelling, type(Ellipsis)))


def is_tensor(value: Value) -> bool:
    """Whether a value is known to be a tensor, on some path at least."""
    if type(value) is Tensor:
        return True
    if type(value) is Unknown:
        return value.tensor is not None and value.tensor.proven
    return type(value) is Choice and any(is_tensor(option) for _, option in value.options)


def may_be_tensor(value: Value) -> bool:
    """Whether an unknown is worth following as a tensor."""
    if type(value) is not Unknown or value.scalar:
        return False
    return value.maybe_needs_grad or value.origin is not None or value.tensor is not None


def new_tensor(m: TorchMachine, op: Op | None = None, output: int = 0, *, tracked: bool = True) -> Tensor:
    storage = Storage(default_dtype=m.default_dtype)
    if m.modes.inference:
        storage.inference = m.modes.inference
        storage.inference_site = m.modes.inference_site
    history = History(op, op.tracked) if op is not None and tracked and op.tracked else History()
    return Tensor(storage, storage, history, op, output)


def new_weight(m: TorchMachine, name: str, needs_grad: Guard = ALWAYS) -> Tensor:
    storage = Storage("parameter", name, default_dtype=m.default_dtype)
    m.last_tracked = m.tick()
    return Tensor(storage, storage, History(None, needs_grad, needs_grad, defined=m.site(), since=m.time))


def may_be_hooked(m: TorchMachine, embedding: Op) -> bool:
    """Adapters are trained with a hook that makes an embedding's result a leaf. A trainer in sight would show it."""
    return bool(embedding.tracked) and m.tape.kind in ("forward", "loss", "function")


def as_hooked_leaf(m: TorchMachine, result: Tensor, embedding: Op) -> None:
    prove(m, result)
    hooked = new_doubt(m, HOOKED)
    result.history = History(embedding, m.guards.either(embedding.tracked, hooked), hooked, defined=embedding.site)


def new_doubt(m: TorchMachine, name: str) -> Guard:
    doubt = m.guards.fresh(is_branch=False)
    m.tape.doubts[doubt] = name
    return doubt


def as_tensor(m: TorchMachine, value: Tensor | Unknown) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if value.tensor is None:
        storage = Storage("foreign", value.name)
        origin = value.origin
        storage.source = _outermost(value)
        storage.cut = value.cut or _outermost(value).cut
        history = History(origin, origin.tracked) if origin else History()
        if origin is None and value.maybe_needs_grad:
            history.needs_grad = history.doubt = new_doubt(m, value.name)
            m.tape.resolved[history.doubt] = False
        value.tensor = Tensor(storage, storage, history, origin, proven=False)
    return value.tensor


def _outermost(value: Unknown) -> Unknown:
    while value.parent is not None:
        value = value.parent
    return value


def as_value(tensor: Tensor) -> Value:
    return tensor if tensor.proven else Unknown(tensor=tensor)


def prove(m: TorchMachine, tensor: Tensor | None) -> None:
    """Note that something is a tensor, and so is whatever it was made from alone."""
    while tensor is not None and not tensor.proven:
        tensor.proven = True
        if m.tape.resolved.get(tensor.history.doubt) is False:
            del m.tape.resolved[tensor.history.doubt]
        op = tensor.made_by
        is_sole = op is not None and op.form is not None and len(op.inputs) == 1
        if op is not None and op.form is not None and op.form.writes and _has_tensor_operand(op):
            return  # `number += tensor` gives a tensor too
        tensor = tensor.base or (op.inputs[0].tensor if op is not None and is_sole else None)


def _has_tensor_operand(op: Op) -> bool:
    return any(edge.param == "other" and edge.tensor.proven for edge in op.inputs)


def tensors_in(
    m: TorchMachine, value: Value, *, assume: bool = False, levels: float = math.inf
) -> list[tuple[Guard, Tensor]]:
    """The tensors that a value is, or holds some `levels` down. With `assume`, an unknown that may be one counts."""
    if type(value) is Tensor:
        return [(ALWAYS, value)]
    if type(value) is Unknown:
        return [(ALWAYS, as_tensor(m, value))] if may_be_tensor(value) or (assume and not value.scalar) else []
    return [] if type(value) in LITERALS else _tensors_within(m, value, assume, levels)


def _tensors_within(m: TorchMachine, value: Value, assume: bool, levels: float) -> list[tuple[Guard, Tensor]]:
    found: list[tuple[Guard, Tensor]] = []
    pending: list[tuple[Value, Guard, int]] = [(value, ALWAYS, 0)]
    opened: set[tuple[int, Guard]] = set()  # a container may hold itself
    while pending:
        value, guard, level = pending.pop()
        if type(value) is Tensor:
            found.append((guard, value))
        elif type(value) is Unknown:
            for _, tensor in tensors_in(m, value, assume=assume):
                found.append((guard, tensor))
        elif type(value) is Choice or type(value) is GuardedElement:
            for inner, option in reversed(value.options) if isinstance(value, Choice) else [(value.guard, value.value)]:
                if type(option) not in LITERALS and m.guards.meet(both := m.guards.both(guard, inner), m.path):
                    pending.append((option, both, level))
        elif level < levels and (parts := _parts(value)) and (id(value), guard) not in opened:
            opened.add((id(value), guard))
            m.spend(len(parts) // _PARTS_PER_STEP + (level > MAX_NESTING))
            pending += [(part, guard, level + 1) for part in reversed(parts) if type(part) not in LITERALS]
    return found


def _parts(value: Value) -> list[Value]:
    if isinstance(value, Seq):
        return value.items or ([value.more(0)] if value.more else [])
    if isinstance(value, Items):
        return list(value.items)
    if isinstance(value, Dict):
        return list(value.entries.values())
    if isinstance(value, Instance) and not value.cls.managed:
        is_data = value.cls.is_record or value.contents is not None or value.cls.opaque
        return [*value.attributes.values(), value.contents] if is_data else []
    return []


def new_input(m: TorchMachine, param: str, guard: Guard, tensor: Tensor, *, differentiable: bool = True) -> Input:
    history = tensor.history
    flows = history.needs_grad if differentiable else NEVER
    if guard != ALWAYS:
        flows = m.guards.both(guard, flows)
    return Input(param, tensor, guard, history.needs_grad, history.op, flows)


def inputs_of(m: TorchMachine, param: str, value: Value, *, assume: bool = False) -> list[Input]:
    return [new_input(m, param, guard, tensor) for guard, tensor in tensors_in(m, value, assume=assume)]


def carriers(m: TorchMachine, args: Args) -> list[Input]:
    """The arguments through which gradients can flow."""
    values = (*args.positional, *args.keywords.values())
    return [edge for value in values for edge in inputs_of(m, "input", value) if edge.flows]


def _frozen_arguments(args: dict[str, Value]) -> dict[str, Operand]:
    if _OPERANDS.issuperset(map(type, args.values())):
        return cast("dict[str, Operand]", args)
    return {param: frozen(value) for param, value in args.items()}


def frozen(value: Value, depth: int = 0) -> Operand:
    """A value as an operand, which the rest of the program cannot change."""
    if type(value) in _OPERANDS:
        return cast("Operand", value)
    if type(value) is Choice:
        return Choice([(guard, frozen(option, depth)) for guard, option in value.options])
    if type(value) is GuardedElement:
        return frozen(Choice([(value.guard, value.value)]), depth)
    if type(value) is Seq and depth < MAX_NESTING:
        return Items(tuple([frozen(item, depth + 1) for item in value.items]), value.open)
    return Symbol()


def record_op(m: TorchMachine, name: str, form: Form | None, args: dict[str, Value], inputs: list[Input]) -> Op:
    m.spend()
    guards = m.guards
    grad = m.modes.grad
    op = Op(
        time=m.tick(),
        site=m.site(),
        guard=m.path,
        grad_mode=grad,
        name=name,
        form=form,
        args=_frozen_arguments(args),
        inputs=inputs,
    )
    if grad == NEVER:
        op.switch = m.modes.switch
    if m.modes.autocast:
        op.autocast = m.modes.autocast
        op.cast = m.modes.cast
    needed = NEVER
    for edge in inputs:
        if grad != ALWAYS:
            edge.flows = guards.both(edge.flows, grad)
        needed = guards.either(needed, edge.flows)
        if needed > ALWAYS and len(inputs) > 2:  # of a choice between many tensors, each option could double it
            needed = _with_few_doubts(m, needed)
        tensor = edge.tensor
        tensor.was_read = True
        if tensor.superseded or (tensor.protected_by is not None and tensor.storage.writes):
            m.tape.reads.append(Read(op.time, op.site, guards.both(m.path, edge.guard), tensor, op))
    op.tracked = _with_few_doubts(m, needed) if needed > ALWAYS and len(inputs) == 2 else needed
    if needed:
        m.last_tracked = op.time
    m.tape.ops.append(op)
    return op


def _with_few_doubts(m: TorchMachine, needed: Guard) -> Guard:
    """A smaller guard for when an op on the current path is recorded.

    Each unknown callee adds a reason why a result may need a gradient. The oldest and the newest stand for all.
    """
    guards = m.guards
    if not guards.is_larger(needed, MAX_GRADIENT_NODES):
        return needed
    needed = guards.given(needed, m.path)
    doubts = sorted(variable for variable in guards.variables(needed) if variable in m.tape.doubts)
    if dropped := doubts[1:-2]:
        needed = guards.assuming(needed, lambda it: m.tape.resolved.get(it, False) if it in dropped else None)
    return guards.forgetting_branches(needed) if guards.is_larger(needed, MAX_GRADIENT_NODES) else needed


def need_of(m: TorchMachine, op: Op, params: tuple[str, ...], besides: Input | None = None) -> Guard:
    """When some of an op's arguments need a gradient."""
    needed = NEVER
    for edge in op.inputs:
        if edge.flows and edge.param in params and edge is not besides:
            if edge.flows == ALWAYS:
                return ALWAYS
            needed = m.guards.either(needed, edge.flows)
    return needed


def record_save(m: TorchMachine, op: Op, slot: str, tensor: Tensor, guard: Guard) -> None:
    guard = m.guards.both(guard, op.guard)
    if not guard or m.modes.copies_saves:
        return
    storage = tensor.storage
    m.memo.has_saves = True
    save = Save(m.tick(), op, slot, tensor, guard, m.modes.unchecked)
    op.saves.append(save)
    storage.saves.append(save)
    storage.was_saved = True
    if storage.inference:
        m.tape.inference_saves.append(save)


def record_write(m: TorchMachine, op: Op, kind: WriteKind, tensor: Tensor, guard: Guard = ALWAYS) -> Write:
    storage = tensor.storage
    both = m.guards.both
    write = Write(
        time=m.tick(),
        op=op,
        kind=kind,
        tensor=tensor,
        guard=both(m.path, guard),
        leaf=tensor.history.leaf,
        inference_mode=m.modes.inference,
    )
    if tensor.history.doubt and storage.role == "parameter" and tensor.history not in m.stepped:
        write.leaf = NEVER  # unseen code may have frozen an unknown module, as it does an averaged copy
    m.spend(len(storage.saves) // 8)
    write.clobbers = [save for save in storage.saves if m.guards.meet(save.guard, write.guard)]
    if tensor.counter is not storage:
        write.unchecked = "data"
    if m.modes.copies_saves:
        m.tape.guesses.after_copies.add(op)
    m.memo.omissions.check_write(write)
    storage.writes.append(write)
    m.tape.writes.append(write)
    return write


def continue_history(m: TorchMachine, op: Op, tensor: Tensor) -> None:
    """After a tracked write, gradients reach a tensor's old history through the op that wrote to it."""
    history = tensor.history
    guards = m.guards
    active = guards.both(op.guard, op.grad_mode)
    if not guards.meet(active, op.tracked) or history.leaf == ALWAYS:
        return
    if active != ALWAYS:
        # Where the write did not happen, the op must be a plain link to what was there before.
        for edge in op.inputs:
            edge.flows = guards.both(edge.flows, active)
        if history.needs_grad:
            skipped = guards.without(history.needs_grad, active)
            op.inputs.append(Input("<unwritten>", tensor, NEVER, history.needs_grad, history.op, skipped))
    history.op = op
    history.needs_grad = guards.either(history.needs_grad, guards.both(active, op.tracked))


def alias(tensor: Tensor, op: Op, output: int = 0) -> Tensor:
    """Another handle on a tensor's storage, with all its properties."""
    return Tensor(
        storage=tensor.storage,
        counter=tensor.counter,
        history=tensor.history,
        made_by=op,
        output=output,
        base=tensor,
        proven=tensor.proven,
        is_view=tensor.is_view,
        partial=tensor.partial,
        layout=tensor.layout,
        protection=tensor.protection,
        protected_by=tensor.protected_by,
    )


def note_binding(m: TorchMachine, value: Value, target: ir.Node, *, stored: bool) -> None:
    """Remember who keeps a graph inside a loop, in case it turns out to be carried into the next pass."""
    if m.loop_pass is None or (m.loop_pass.loop is None and not stored and m.tape.kind != "training"):
        return  # from one call of a model to the next, only what is stored lasts
    if m.frame.scope.is_model or isinstance(value, (int, float, str, Instance)):
        return
    if type(value) is Tensor:
        sources = [value.history.op]
    elif type(value) is Unknown and value.tensor is None:
        sources = [value.origin]
    else:
        sources = [tensor.history.op for _, tensor in tensors_in(m, value, levels=1)]
    if any(sources):
        binding = Binding(m.site(m.frame.statement), target, stored)
        for op in filter(None, sources):
            op.bindings = [*op.bindings[-6:], binding] if op.bindings else [binding]
