"""Subclasses of `torch.autograd.Function`."""

from __future__ import annotations

from inplace_lint.interp import attributes, calls, iteration, registry, subscripts
from inplace_lint.interp.values import Args, Class, Descriptor, Instance, Native, Seq, Unknown, Value, alternatives
from inplace_lint.tape.events import CUSTOM_FUNCTION, FunctionCall, History, Input, Op, Storage, Tensor
from inplace_lint.tape.guards import NEVER
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine

FUNCTION = registry.known_class("torch.autograd.Function")
registry.known_class("torch.autograd.InplaceFunction", FUNCTION)
_CONTEXT = registry.external_class("torch.autograd.FunctionCtx", opaque=True)


def _marker(name: str) -> Native:
    def mark(_: TorchMachine, args: Args) -> Value:
        if isinstance(context := args.get(0), Instance):
            context.attributes[name] = Seq("tuple", args.positional[1:])
        return None

    return Native(mark, binds=True)


_CONTEXT.natives.update(
    save_for_backward=_marker("saved_tensors"),
    mark_dirty=_marker("dirty_tensors"),
    mark_non_differentiable=_marker("non_differentiable"),
)


def _marked(m: TorchMachine, context: Instance, name: str) -> set[Storage]:
    return {tensor.storage for _, tensor in record.tensors_in(m, context.attributes.get(name), assume=True)}


def apply(m: TorchMachine, cls: Class, args: Args) -> tuple[Value, Instance, FunctionCall]:
    """Run `forward` with gradients off, and join its results to the graph as one op."""
    context = Instance(_CONTEXT, m.path, m.site())
    inputs = [
        edge
        for place, value in enumerate(args.positional)
        if not isinstance(value, Seq)
        for edge in record.inputs_of(m, str(place), value, assume=True)
    ]
    start = m.tick()
    forward = attributes.get(m, cls, "forward")
    m.managed_depth += 1
    with m.without_grad():
        if any(attributes.defines(ancestor, "setup_context") for ancestor in cls.mro):
            result = calls.call(m, forward, args)
            calls.call_method(m, cls, "setup_context", context, Seq("tuple", args.positional), result)
        else:
            result = calls.call(m, forward, Args([context, *args.positional], args.keywords))
    m.managed_depth -= 1
    call = FunctionCall("forward", cls.name, start, m.tick(), inputs, _marked(m, context, "dirty_tensors"))
    m.tape.function_calls.append(call)
    op = record.record_op(m, CUSTOM_FUNCTION, None, {"name": cls.name}, inputs)
    constant = _marked(m, context, "non_differentiable")
    for guard, tensor in record.tensors_in(m, context.attributes.get("saved_tensors"), assume=True):
        record.prove(m, tensor)
        record.record_save(m, op, "saved_tensors", tensor, m.guards.both(guard, op.tracked))
        op.keeps = m.guards.both(op.guard, op.tracked)

    def joined(value: Value) -> Value:
        if isinstance(value, Seq) and value.kind == "tuple":
            return Seq("tuple", [m.fork(item, joined) for item in value.items])
        if isinstance(value, Tensor) or (isinstance(value, Unknown) and not value.scalar):
            tensor = record.as_tensor(m, value)
            return tensor if tensor.storage in constant else _output(m, op, tensor, inputs, call)
        return value

    return m.fork(result, joined), context, call


def _output(m: TorchMachine, op: Op, tensor: Tensor, inputs: list[Input], call: FunctionCall) -> Tensor:
    own = next((edge.tensor for edge in inputs if edge.tensor.history is tensor.history), None)
    output = record.alias(tensor, op)
    output.proven = True
    if own is not None and tensor.storage in call.dirty:
        record.continue_history(m, op, own)
        return output
    output.history = History(op, op.tracked) if op.tracked else History()
    if output.protection != "expanded":
        is_view = (own is not None or tensor.is_view) and op.tracked != NEVER
        output.protection, output.protected_by = ("function", op) if is_view else (None, None)
    return output


def _apply(m: TorchMachine, args: Args) -> Value:
    cls = args.get(0)
    return apply(m, cls, args.after(1))[0] if isinstance(cls, Class) else Unknown()


FUNCTION.natives["apply"] = Descriptor("class", Native(_apply))


def run_alone(m: TorchMachine, cls: Class, arguments: list[Value], gradient_count: int) -> None:
    """Run both halves of a Function that has no caller. Its `backward` shows which inputs have gradients."""
    _, context, forward_call = apply(m, cls, Args(arguments))
    gradients = [record.new_tensor(m) for _ in range(gradient_count)]
    # The backward comes after every forward, so its writes to what was saved are not hazards.
    for _, tensor in record.tensors_in(m, context.attributes.get("saved_tensors")):
        tensor.storage.saves.clear()
    start = m.tick()
    with m.without_grad():
        returned = calls.call_method(m, cls, "backward", context, *gradients)
    edges = [edge for place, gradient in enumerate(gradients) for edge in record.inputs_of(m, str(place), gradient)]
    m.tape.function_calls.append(FunctionCall("backward", cls.name, start, m.tick(), edges, set()))
    is_tuple = any(isinstance(option, Seq) for _, option in alternatives(returned))
    parts = iteration.as_seq(m, returned).items if is_tuple else [returned]
    has_gradient = {
        str(place)
        for place, part in enumerate(parts)
        if any(option is not None for _, option in alternatives(subscripts.bare(part)))
    }
    for edge in forward_call.arguments:
        if edge.tensor.history.doubt:
            m.tape.resolved[edge.tensor.history.doubt] = edge.param in has_gradient
