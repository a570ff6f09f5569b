"""Grad mode, inference mode, autocast and saved-tensor hooks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from inplace_lint.interp import calls, conditions, definitions
from inplace_lint.interp.registry import FUNCTIONS, implements
from inplace_lint.interp.values import Args, Context, Descriptor, Function, Native, Value
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import Autocast
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.torchmodel import checkpoints, record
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

    target = args.get(0)
    context = Context(around, {"__enter__": Native(enter), "__exit__": Native(leave)})
    is_bare_decorator = isinstance(target, (Function, Native, Descriptor))
    return definitions.decorate_with(context, target) if is_bare_decorator else context


def _switch(m: TorchMachine, modes: Modes) -> None:
    """Change the modes on the current path only."""
    old = m.modes
    here = partial(m.select, m.path)
    grad, inference = here(modes.grad, old.grad), here(modes.inference, old.inference)
    m.modes = replace(modes, grad=grad, inference=inference, autocast=here(modes.autocast, old.autocast))


@implements("torch.no_grad")
def _no_grad(m: TorchMachine, args: Args) -> Value:
    site = m.site()
    return _context(m, args, lambda modes: replace(modes, grad=NEVER, switch=site))


FUNCTIONS["torch.enable_grad"] = lambda m, args: _context(
    m, args, lambda modes: replace(modes, grad=m.guards.negate(modes.inference))
)
FUNCTIONS["torch.is_grad_enabled"] = lambda m, _: m.boolean(m.modes.grad)
FUNCTIONS["torch.is_inference_mode_enabled"] = lambda m, _: m.boolean(m.modes.inference)
FUNCTIONS["torch.is_autocast_enabled"] = lambda m, _: m.boolean(m.modes.autocast)


@implements("torch.set_grad_enabled", "torch._C._set_grad_enabled")
def _set_grad_enabled(m: TorchMachine, args: Args) -> Value:
    wanted = conditions.truth(m, args.get(0, "mode"))
    site = m.site()
    if m.is_discarded():
        _switch(m, replace(m.modes, grad=wanted, switch=site))
    return _context(m, Args([]), lambda modes: replace(modes, grad=wanted, switch=site))


@implements("torch.set_default_dtype", "torch.set_default_tensor_type")
def _set_default_dtype(m: TorchMachine, args: Args) -> Value:
    wanted = dtypes.named(record.frozen(args.get(0)))
    m.default_dtype = wanted if m.path == ALWAYS or wanted == m.default_dtype else None
    m.note_change()
    return None


@implements("torch.inference_mode")
def _inference_mode(m: TorchMachine, args: Args) -> Value:
    on = conditions.truth(m, args.get(0, "mode", True))
    site = m.site()
    grad = m.guards.negate(on)
    return _context(m, args, lambda modes: replace(modes, grad=grad, switch=site, inference=on, inference_site=site))


def _autocast(m: TorchMachine, device: Value, dtype: Value, enabled: Value) -> Value:
    """A device that is not known is taken to be a GPU."""
    on = conditions.truth(m, enabled)
    kind = "cpu" if device == "cpu" else "cuda"
    cast = Autocast(kind, dtypes.named(record.frozen(dtype)) or ("bfloat16" if kind == "cpu" else "float16"))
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


@implements("torch.autograd._unsafe_preserve_version_counter")
@implements("torch.autograd.grad_mode._unsafe_preserve_version_counter")
def _preserve_versions(m: TorchMachine, args: Args) -> Value:
    """The author vouches for the writes inside."""
    storages = {tensor.storage for _, tensor in record.tensors_in(m, args.get(0, "tensors"))}

    def around(body: Callable[[Value], None]) -> None:
        first = len(m.tape.writes)
        body(None)
        for write in m.tape.writes[first:]:
            if write.tensor.storage in storages:
                write.clobbers = []

    return Context(around)


FUNCTIONS["torch.utils.checkpoint.checkpoint"] = checkpoints.checkpoint
FUNCTIONS["torch.utils.checkpoint.checkpoint_sequential"] = checkpoints.checkpoint_sequential
