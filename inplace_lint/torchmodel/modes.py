"""Grad mode, inference mode, autocast, saved-tensor hooks and checkpointing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from inplace_lint.interp import calls, conditions, definitions, iteration, subscripts
from inplace_lint.interp.registry import FUNCTIONS, implements
from inplace_lint.interp.values import Args, Context, Descriptor, Dict, Function, Native, Seq
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import CUSTOM_FUNCTION, Autocast, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Value
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import Modes, TorchMachine


def _context(m: TorchMachine, args: Args, change: Callable[[Modes], Modes]) -> Value:
    def around(body: Callable[[Value], None]) -> None:
        with m.switched(change(m.modes)):
            body(None)

    outside: list[Modes] = []

    def enter(*_: object) -> None:
        outside.append(m.modes)
        _switch(m, change(m.modes))

    def leave(*_: object) -> None:
        _switch(m, outside.pop() if outside else m.modes)

    target, context = args.get(0), Context(around, {"__enter__": Native(enter), "__exit__": Native(leave)})
    is_bare_decorator = isinstance(target, (Function, Native, Descriptor))
    return definitions.decorate_with(context, target) if is_bare_decorator else context


def _switch(m: TorchMachine, modes: Modes) -> None:
    """Change the modes on the current path only."""
    old, here = m.modes, partial(m.select, m.path)
    grad, inference = here(modes.grad, old.grad), here(modes.inference, old.inference)
    m.modes = replace(modes, grad=grad, inference=inference, autocast=here(modes.autocast, old.autocast))


FUNCTIONS["torch.no_grad"] = lambda m, args: _context(m, args, lambda modes: replace(modes, grad=NEVER))
FUNCTIONS["torch.enable_grad"] = lambda m, args: _context(
    m, args, lambda modes: replace(modes, grad=m.guards.negate(modes.inference))
)
FUNCTIONS["torch.is_grad_enabled"] = lambda m, _: m.boolean(m.modes.grad)
FUNCTIONS["torch.is_inference_mode_enabled"] = lambda m, _: m.boolean(m.modes.inference)
FUNCTIONS["torch.is_autocast_enabled"] = lambda m, _: m.boolean(m.modes.autocast)


@implements("torch.set_grad_enabled", "torch._C._set_grad_enabled")
def _set_grad_enabled(m: TorchMachine, args: Args) -> Value:
    wanted = conditions.truth(m, args.get(0, "mode"))
    if m.is_discarded():
        _switch(m, replace(m.modes, grad=wanted))
    return _context(m, Args([]), lambda modes: replace(modes, grad=wanted))


@implements("torch.inference_mode")
def _inference_mode(m: TorchMachine, args: Args) -> Value:
    on, site = conditions.truth(m, args.get(0, "mode", True)), m.site()
    return _context(m, args, lambda modes: replace(modes, grad=m.guards.negate(on), inference=on, inference_site=site))


def _autocast(m: TorchMachine, device: Value, dtype: Value, enabled: Value) -> Value:
    """A device that is not known is taken to be a GPU."""
    on, kind = conditions.truth(m, enabled), "cpu" if device == "cpu" else "cuda"
    cast = Autocast(kind, dtypes.named(dtype) or ("bfloat16" if kind == "cpu" else "float16"))
    return _context(m, Args([]), lambda modes: replace(modes, autocast=on, cast=cast))


@implements("torch.autocast", "torch.amp.autocast", "torch.amp.autocast_mode.autocast")
def _autocast_on(m: TorchMachine, args: Args) -> Value:
    return _autocast(m, args.get(0, "device_type"), args.get(1, "dtype"), args.get(2, "enabled", True))


def _device_autocast(device: str, m: TorchMachine, args: Args) -> Value:
    return _autocast(m, device, args.get(1, "dtype"), args.get(0, "enabled", True))


FUNCTIONS.update({f"torch.{device}.amp.autocast": partial(_device_autocast, device) for device in ("cuda", "cpu")})


@implements("torch.autograd.graph.saved_tensors_hooks")
def _saved_tensors_hooks(m: TorchMachine, args: Args) -> Value:
    """Hooks switch the version check off. Whether a write matters then depends on whether `pack` copies."""
    probe = record.new_tensor(m)
    with m.without_grad():
        packed = calls.call_with(m, args.get(0, "pack_hook"), probe)
    shares = any(tensor.storage is probe.storage for _, tensor in record.tensors_in(m, packed))
    return _context(m, Args([]), lambda modes: replace(modes, unchecked="hooks", copies_saves=not shares))


@implements("torch.autograd.graph.save_on_cpu", "torch.autograd.graph.allow_mutation_on_saved_tensors")
def _copying_hooks(m: TorchMachine, _: Args) -> Value:
    return _context(m, Args([]), lambda modes: replace(modes, copies_saves=True))


@implements("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: TorchMachine, args: Args) -> Value:
    """The function runs again during the backward, so what it made and saved is safe from later writes."""
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
    inner = Args(args.positional[1:], {key: value for key, value in args.keywords.items() if key not in own})
    is_reentrant = args.keywords.get("use_reentrant") is not False
    start, first_op, first_write = m.time, len(m.tape.ops), len(m.tape.writes)
    with m.switched(m.modes if is_reentrant else replace(m.modes, unchecked="checkpoint")):
        result = calls.call(m, args.get(0, "function"), inner)
    last_save = 0
    for op in m.tape.ops[first_op:]:
        for save in op.saves:
            storage, last_save = save.tensor.storage, save.time
            if save in storage.saves and _made_since(save.tensor, start):
                storage.saves.remove(save)
    if not is_reentrant:  # the second run stops at the last save, so writes after it are not repeated
        for write in m.tape.writes[first_write:]:
            if write.time > max(start, last_save):
                write.clobbers = [save for save in write.clobbers if save.time < start]
    return _with_saved_arguments(m, inner, result)


def _with_saved_arguments(m: TorchMachine, args: Args, result: Value) -> Value:
    """Both kinds of checkpoint save their tensor arguments, with the version check."""
    outputs = result.items if isinstance(result, Seq) and result.kind == "tuple" else [result]
    edges = [record.new_input(m, "result", ALWAYS, it) for it in outputs if isinstance(it, Tensor) and not it.is_view]
    given = [
        edge for it in args.positional if not isinstance(it, (Seq, Dict)) for edge in record.inputs_of(m, "input", it)
    ]
    op = record.record_op(m, CUSTOM_FUNCTION, None, {"name": "checkpoint"}, edges[:])
    for edge in given:
        record.record_save(m, op, "saved_tensors", edge.tensor, m.guards.both(edge.guard, op.tracked))
    for edge in edges:
        if edge.tensor.history not in [argument.tensor.history for argument in given]:
            record.continue_history(m, op, edge.tensor)
    return result


def _made_since(tensor: Tensor, time: int) -> bool:
    maker = tensor.storage_maker
    return maker is not None and maker.time > time


@implements("torch.utils.checkpoint.checkpoint_sequential")
def _checkpoint_sequential(m: TorchMachine, args: Args) -> Value:
    """The last segment runs plainly."""
    layers, segments = iteration.as_seq(m, args.get(0, "functions")).items, args.get(1, "segments")
    start = (segments - 1) * (len(layers) // segments) if isinstance(segments, int) and segments > 0 else -1

    def run(part: list[Value], value: Value) -> Value:
        for layer in part:
            value = calls.call_with(m, subscripts.bare(layer), value)
        return value

    value = args.get(2, "input")
    if layers[:start]:
        segment = Native(lambda _, inner: run(layers[:start], inner.get(0)))
        value = _checkpoint(m, Args([segment, value], {"use_reentrant": args.get(3, "use_reentrant")}))
    return run(layers[start:], value)
