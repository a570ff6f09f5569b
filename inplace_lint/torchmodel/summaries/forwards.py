"""A call of a module that was seen to be harmless becomes one op, which saves all that it is given or holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from inplace_lint.interp import attributes, calls
from inplace_lint.interp.values import (
    Args,
    Class,
    Function,
    GuardedElement,
    Instance,
    Partial,
    Seq,
    Unknown,
    alternatives,
)
from inplace_lint.ops import arithmetic
from inplace_lint.tape.events import UNKNOWN_MODULE, Op, Tensor, Write
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import LITERALS, Value
from inplace_lint.torchmodel import reach, record
from inplace_lint.torchmodel.state import TorchMachine, role
from inplace_lint.torchmodel.summaries import shapes
from inplace_lint.torchmodel.summaries.memo import OTHER, Depended, Output, Ran

WORTHWHILE_STEPS = 25


def call(m: TorchMachine, module: Instance, args: Args) -> Value:
    known, memo = m.memo.library.forwards, m.memo
    key = _key(m, module, args) if module.role is not None and module.role.kind else None
    if key is None or known.get(key, True) is None:
        return calls.call(m, attributes.get(m, module, "forward"), args)
    parts = reach.everything([module])
    m.spend(len(parts) // 16)
    if any(memo.changed_at.get(part, 0) > module.role.built_at for part in parts if isinstance(part, Instance)):
        return calls.call(m, attributes.get(m, module, "forward"), args)
    held = [part for part in parts if isinstance(part, Tensor)]
    frozen = frozenset(
        shapes.of_guard(tensor.history.needs_grad) for tensor in held if tensor.storage.role == "parameter"
    )
    summary = known.get((key, frozen))
    if summary is not None:
        return _apply(m, summary, args, held)
    result, summary = _learn(m, module, args)
    known[(key, frozen) if summary else key] = summary
    return result


def _key(m: TorchMachine, module: Instance, args: Args) -> object:
    modes = m.modes
    if modes.inference or modes.unchecked or modes.copies_saves or m.memo.has_half_precision:
        return None
    try:
        given = frozenset(shapes.of_arguments(args).items())
    except shapes.NoShape:
        return None
    context = None if m.path == ALWAYS else (m.memo, m.path)
    return role(module).kind, given, context, shapes.of_guard(modes.grad), shapes.of_guard(modes.autocast)


def _learn(m: TorchMachine, module: Instance, args: Args) -> tuple[Value, Ran | None]:
    tape, given = m.tape, [module, *args.positional, *args.keywords.values()]

    def state() -> object:
        held = {id(part) for part in reach.everything(given) if _was_computed(part)}
        return held, m.modes, m.memo.stores, len(m.global_stores), len(tape.backwards), len(tape.gaps)

    before, start, first_step, first_op, first_write = state(), m.time, m.budget.spent, len(tape.ops), len(tape.writes)
    result = calls.call(m, attributes.get(m, module, "forward"), args)
    ops = tape.ops[first_op:]
    is_harmless = (
        m.budget.spent - first_step >= WORTHWHILE_STEPS
        and all(_is_private(write, start) for write in tape.writes[first_write:])
        and not any(op.form and op.form.writes and op.form.result != "same" for op in ops)  # such as `max_norm`
        and state() == before
        and not _needs_values(m, ops, lambda maker: maker is None or maker.time <= start)
        and not any(
            isinstance(option, (Function, Partial, Class)) or _is_object(option) for _, option in alternatives(result)
        )
    )
    return result, Ran(_outline(result, start)) if is_harmless else None


def _was_computed(value: Value) -> bool:
    return (isinstance(value, Tensor) and value.made_by is not None) or (
        isinstance(value, Unknown) and bool(value.origin)
    )


def _is_object(value: Value) -> bool:
    return isinstance(value, Instance) and not value.cls.is_record and value.contents is None


def _is_private(write: Write, start: int) -> bool:
    tensor, maker = write.tensor, write.tensor.storage_maker
    is_sound = not (write.clobbers or write.leaf or tensor.protection)
    return is_sound and maker is not None and maker.time > start


def _outline(value: Value, start: int) -> Value:
    if isinstance(value, Tensor):
        maker = value.storage_maker
        is_own = maker is not None and maker.time > start and maker.form is not None
        return Output(value, is_own and not value.storage.saves and not value.protection)
    if isinstance(value, Seq) and not value.open and GuardedElement not in map(type, value.items):
        items = [_outline(item, start) for item in value.items]
        storages = [item.template.storage for item in items if isinstance(item, Output)]
        if len(set(storages)) == len(storages):
            return replace(value, items=items, created_under=ALWAYS, more=None)
    return value if isinstance(value, LITERALS) else OTHER


def _apply(m: TorchMachine, summary: Ran, args: Args, held: list[Tensor]) -> Value:
    memo = m.memo
    given = [
        edge for value in (*args.positional, *args.keywords.values()) for edge in record.inputs_of(m, "input", value)
    ]
    weights = [record.new_input(m, "weight", ALWAYS, tensor) for tensor in held]
    op = record.record_op(m, UNKNOWN_MODULE, None, {}, given + weights)
    op.keeps = m.guards.both(op.guard, op.tracked)
    memo.ops.add(op)
    memo.guarded.update(edge.tensor.storage for edge in given)
    for tensor in held:
        m.users.setdefault(tensor.history, m.outer_module)
        record.record_save(m, op, "weight", tensor, op.tracked)

    def filled(outline: Value) -> Value:
        if isinstance(outline, Seq):
            return replace(outline, items=[filled(item) for item in outline.items], created_under=m.path)
        if not isinstance(outline, Output):
            return Unknown(origin=op) if outline is OTHER else outline
        tensor = record.new_tensor(m, op, tracked=bool(outline.template.history.needs_grad))
        tensor.layout = outline.template.layout
        if outline.is_private:
            memo.private.add(tensor.storage)
        return tensor

    return filled(summary.result)


def check_values(m: TorchMachine) -> None:
    """A summary does not say what values a module gives, so no op with a limited domain may depend on them."""
    ops = m.memo.ops
    if ops and _needs_values(m, m.tape.ops, ops.__contains__):
        raise Depended


def _needs_values(m: TorchMachine, ops: list[Op], is_source: Callable[[Op | None], bool]) -> bool:
    """Whether values from a source reach an op with a limited domain, by arithmetic that the rules follow."""
    exposed: set[Op | None] = set()
    for op in ops:
        kind = arithmetic.kind_of(op.name)
        if kind is None or kind in ("layer", "product") or _adds_a_margin(op, kind):
            continue
        for edge in op.inputs:
            tensor = edge.tensor
            makers = (tensor.made_by, *(write.op for write in tensor.storage.writes[-1:]))
            if tensor.storage.role != "parameter" and any(maker in exposed or is_source(maker) for maker in makers):
                if _is_limited(op, kind, edge.param) and (kind != "softmax" or m.memo.library.follows_softmax):
                    return True
                exposed.add(op)
    return False


def _adds_a_margin(op: Op, kind: str) -> bool:
    """As `variance + eps` does, whose sum of squares cannot be negative."""
    maker = op.inputs[0].tensor.made_by if kind == "add" and op.inputs else None
    if maker is None or any(edge.flows for edge in op.inputs[1:]):
        return False
    inner = maker.inputs[0].tensor.made_by if maker.inputs else None
    is_squared = inner is not None and (arithmetic.kind_of(inner.name) == "square" or inner.args.get("exponent") == 2)
    return is_squared or arithmetic.kind_of(maker.name) in ("var", "std", "norm")


def _is_limited(op: Op, kind: str, param: str) -> bool:
    if kind == "pow":
        exponent = op.args.get("exponent", op.args.get("other"))
        return not (isinstance(exponent, int) and exponent >= 0)
    return param == "other" if kind == "div" else kind in arithmetic.LIMITED_DOMAINS
