"""Activation checkpointing, which runs a function again during the backward."""

from __future__ import annotations

from dataclasses import replace

from inplace_lint.interp import calls, iteration, subscripts
from inplace_lint.interp.values import Args, Dict, Native, Seq, Unknown, Value
from inplace_lint.tape.events import CUSTOM_FUNCTION, History, Input, Op, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import LITERALS
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine

_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def checkpoint(m: TorchMachine, args: Args) -> Value:
    """What the function made and saved is safe from later writes. Its tensor arguments are saved, and checked."""
    inner = Args(args.positional[1:], {key: value for key, value in args.keywords.items() if key not in _OPTIONS})
    flag = args.keywords.get("use_reentrant")
    direct = [value for value in inner.positional if not isinstance(value, (Seq, Dict))]
    given = [edge for value in direct for edge in record.inputs_of(m, "input", value)]
    options: dict[str, Value] = {"name": "checkpoint", "use_reentrant": flag is not False}
    entry = record.record_op(m, CUSTOM_FUNCTION, None, options, [])
    for edge in given:
        record.record_save(m, entry, "saved_tensors", edge.tensor, m.guards.both(edge.guard, m.modes.grad))
    first_op, first_write = len(m.tape.ops), len(m.tape.writes)
    with m.switched(replace(m.modes, unchecked="checkpoint") if flag is False else m.modes):
        result = calls.call(m, args.get(0, "function"), inner)
    ops = m.tape.ops[first_op:]
    last_save = _forget_inner_saves(ops, entry.time)
    if flag is False:  # the second run stops at the last save, so writes after it are not repeated
        for write in m.tape.writes[first_write:]:
            if write.time > last_save:
                write.clobbers = [save for save in write.clobbers if save.op.time <= entry.time]
    is_reentrant = flag is True or flag is None
    if is_reentrant and not any(edge.needs_grad for edge in given) and all(map(_is_settled, direct)):
        return _without_graph(m, options, result)
    end = _join(m, entry, result)
    if is_reentrant and (captured := _captured(ops, entry.time, given)):
        m.captured[end] = captured
    return result


def _is_settled(value: Value) -> bool:
    """Whether an argument that needs no gradient on the tape surely needs none."""
    if isinstance(value, Unknown):
        return value.scalar
    return isinstance(value, LITERALS) or (isinstance(value, Tensor) and value.storage.role != "foreign")


def _forget_inner_saves(ops: list[Op], start: int) -> int:
    """Gives the time of the last save. What came from outside is read again as it then is, with no check."""
    last = start
    for save in (save for op in ops for save in op.saves):
        storage = save.tensor.storage
        maker = save.tensor.storage_maker
        last = save.time
        if maker is None or maker.time < start:
            save.unchecked = save.unchecked or "checkpoint"
        elif save in storage.saves:
            storage.saves.remove(save)
    return last


def _outputs(result: Value) -> list[Value]:
    return result.items if isinstance(result, Seq) and result.kind == "tuple" else [result]


def _join(m: TorchMachine, entry: Op, result: Value) -> Op:
    """A backward through the results needs what `entry` saved."""
    tensors = [it for it in _outputs(result) if isinstance(it, Tensor)]
    outputs = [it for it in tensors if it.history.op is not None and it.history.op.time > entry.time]
    edges = [record.new_input(m, "result", ALWAYS, output) for output in outputs]
    end = record.record_op(m, CUSTOM_FUNCTION, None, {**entry.args}, edges[:])
    entry.tracked = end.tracked
    if edges:
        end.inputs.append(Input("<arguments>", edges[0].tensor, NEVER, end.tracked, entry, end.tracked))
    for output in outputs:
        output.history.op = end
    return end


def _without_graph(m: TorchMachine, options: dict[str, Value], result: Value) -> Value:
    """A reentrant checkpoint joins the graph only through its arguments, whatever weights it uses."""

    def cut(value: Value) -> Value:
        if not isinstance(value, Tensor) or not value.history.needs_grad:
            return value
        edge = record.new_input(m, "result", ALWAYS, value, differentiable=False)
        output = record.alias(value, record.record_op(m, CUSTOM_FUNCTION, None, options, [edge]))
        output.history = History()
        output.is_view = False
        return output

    if isinstance(result, Seq) and result.kind == "tuple":
        return replace(result, items=[m.fork(item, cut) for item in result.items])
    return m.fork(result, cut)


def _captured(ops: list[Op], start: int, given: list[Input]) -> list[Input]:
    """The uses of results from outside that were not passed as arguments. An inner backward runs through those."""
    arguments = {edge.tensor.history for edge in given}
    return [
        edge
        for op in ops
        for edge in op.inputs
        if edge.flows and edge.source is not None and edge.source.time < start and edge.tensor.history not in arguments
    ]


def checkpoint_sequential(m: TorchMachine, args: Args) -> Value:
    """The last segment runs plainly."""
    layers = iteration.as_seq(m, args.get(0, "functions")).items
    segments = args.get(1, "segments")
    is_known = isinstance(segments, int) and 0 < segments <= len(layers)
    count = segments if isinstance(segments, int) and is_known else 2
    length = len(layers) // count if is_known else len(layers) - 1
    node = m.node
    value = args.get(2, "input")

    def run(part: list[Value], value: Value) -> Value:
        for layer in part:
            m.node = m.chain_call = node
            value = calls.call_with(m, subscripts.bare(layer), value)
        m.node = node
        m.chain_call = None
        return value

    def segment(start: int) -> Native:
        return Native(lambda _, inner: run(layers[start : start + length], inner.get(0)))

    for number in range(count - 1 if length > 0 else 0):
        value = checkpoint(m, Args([segment(number * length), value], {"use_reentrant": args.get(3, "use_reentrant")}))
    return run(layers[(count - 1) * length :], value)
