"""Every place where the tracer attaches to torch and to Python, and the way back."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.trace import causes, collector
from inplace_lint.trace.backwards import BackwardWatch, WatchedHooks
from inplace_lint.trace.children import Children
from inplace_lint.trace.recorder import Recorder
from inplace_lint.trace.session import Session
from inplace_lint.trace.transparency import call_as_program, hidden

_current: list[Recorder] = []


def _stop_in_child() -> None:
    """A forked process, such as a DataLoader worker, runs untraced unless it starts a session of its own."""
    for recorder in _current:
        recorder.is_on = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


@contextmanager
def installed(session: Session) -> Iterator[None]:
    """In a nested session the inner one gets the findings, and the outer one rests."""
    recorder = Recorder(session)
    backwards = BackwardWatch(recorder)
    with ExitStack() as undo:
        if _current and _current[-1].is_on:
            _current[-1].is_on = False
            undo.callback(setattr, _current[-1], "is_on", True)
        _current.append(recorder)
        undo.callback(_current.remove, recorder)
        _patch_backward(undo, recorder, backwards)
        _patch_custom_functions(undo, recorder)
        _patch_saved_tensor_hooks(undo, recorder, backwards)
        _patch_layer_constructors(undo, recorder)
        _patch_attention_fast_paths(undo, recorder)
        _watch_training(undo, recorder)
        _patch_threads(undo, recorder)
        _patch_spawn(undo, recorder)
        if not recorder.non_finite:
            _patch_optimizer_updates(undo, recorder)
        _never_compile(Recorder.__torch_function__, Recorder.run, Recorder.stack, _modes, _set_modes)
        _never_compile(hidden(_modes), with_callees=False)  # all hidden functions share their code
        undo.callback(_finish, recorder)
        undo.enter_context(_seeing(recorder))
        yield


def _finish(recorder: Recorder) -> None:
    recorder.is_on = False  # for the threads that outlive the session
    if recorder.non_finite:
        with recorder.session.shielded():
            recorder.non_finite.finish()
    recorder.histories.clear()


def _patch_backward(undo: ExitStack, recorder: Recorder, backwards: BackwardWatch) -> None:
    engine = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        if not recorder.is_on or torch.compiler.is_compiling():
            return engine(*args, **kwargs)
        # Torch took the mode off to let it handle `backward`. The engine hands it on to its own threads.
        with _seeing(recorder):
            return backwards.run(engine, *args, **kwargs)

    _patch(undo, torch.autograd, "_engine_run_backward", hidden(_never_compile(run_backward)))


def _patch_custom_functions(undo: ExitStack, recorder: Recorder) -> None:
    """Before torch 2.14 `Function.apply` calls its base class, where even an `apply` bound long ago is seen."""
    base: type = torch.autograd.Function
    if isinstance(inspect.getattr_static(base, "apply"), classmethod):
        base = torch.autograd.function._SingleLevelFunction
    inner = inspect.getattr_static(base, "apply")

    def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        bound = inner.__get__(None, cls)
        if not recorder.is_on or torch.compiler.is_compiling():
            return bound(*args, **kwargs)
        return recorder.run(cls.__name__, bound, args, kwargs, is_opaque=False)

    _patch(undo, base, "apply", classmethod(hidden(_never_compile(apply))))


def _patch_saved_tensor_hooks(undo: ExitStack, recorder: Recorder, backwards: BackwardWatch) -> None:
    push = torch._C._autograd._push_saved_tensors_default_hooks

    def push_watched(pack: Callable[..., Any], unpack: Callable[..., Any]) -> None:
        is_compiled = isinstance(pack, nn.Module) or torch.compiler.is_compiling()
        is_recomputation = getattr(pack, "__qualname__", "").startswith("_recomputation_hook.")
        if recorder.is_on and not is_compiled and not is_recomputation:
            hooks = WatchedHooks(recorder, backwards, pack, unpack)
            pack, unpack = hidden(hooks.pack), hidden(hooks.unpack)
        push(pack, unpack)

    _never_compile(WatchedHooks.pack, WatchedHooks.unpack)
    _patch(undo, torch._C._autograd, "_push_saved_tensors_default_hooks", _never_compile(push_watched))


def _patch_layer_constructors(undo: ExitStack, recorder: Recorder) -> None:
    """The line to change for an `inplace=True` layer is its constructor, which has long returned by the write."""

    def noting(construct: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(construct)
        def construct_and_note(self: nn.Module, /, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            if not torch.compiler.is_dynamo_compiling() and type(self).__hash__ is object.__hash__:
                recorder.layers[self] = recorder.stack()

        _never_compile(construct_and_note)
        return hidden(construct_and_note)

    layers = [each for each in vars(nn).values() if isinstance(each, type) and issubclass(each, nn.Module)]
    for layer in {base for each in layers for base in each.__mro__ if "__init__" in vars(base)} - {object}:
        construct = vars(layer)["__init__"]
        if inspect.isfunction(construct) and {"inplace", "max_norm"} & set(inspect.signature(construct).parameters):
            _patch(undo, layer, "__init__", noting(construct))


def _patch_attention_fast_paths(undo: ExitStack, recorder: Recorder) -> None:
    """Without gradients these layers use fused kernels with other results, but not while any mode is on."""

    def patch(layer: type[nn.Module]) -> None:
        @hidden
        def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or self.training:
                return original(self, *args, **kwargs)
            inner = original.__get__(self)  # which torch 2.11 cannot compile
            if torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self.parameters()):
                return inner(*args, **kwargs)
            with _blind(recorder) as was_seeing:
                if was_seeing and recorder.is_on:
                    return recorder.run(layer.__name__, inner, args, kwargs)
                return inner(*args, **kwargs)

        # TorchScript compiles the source of the wrapped function, and looks up its names in the wrapper's globals.
        original = layer.forward
        disguised = FunctionType(call.__code__, original.__globals__, closure=call.__closure__)
        _patch(undo, layer, "forward", functools.wraps(original)(disguised))

    for layer in (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder):
        patch(layer)


def _patch_optimizer_updates(undo: ExitStack, recorder: Recorder) -> None:
    """Seeing each of the many small ops of an update would cost more than all the rest, so it counts as one write."""

    def patch(module: object, name: str) -> None:
        update = getattr(module, name)

        @functools.wraps(update)
        def update_at_once(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or not recorder.is_on or not args or torch.is_grad_enabled():
                return update(*args, **kwargs)
            op = f"_fused_{name}_" if kwargs.get("fused") else f"{name}_"
            with _blind(recorder):
                return recorder.run(op, lambda parameters: update(parameters, *args[1:], **kwargs), args[:1], {})

        _patch(undo, module, name, hidden(update_at_once))

    def blindly(gather: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(gather)
        def gather_unseen(*args: Any, **kwargs: Any) -> Any:
            with _blind(recorder):
                return gather(*args, **kwargs)

        return hidden(gather_unseen)

    for kind in (getattr(torch.optim, name, object) for name in OPTIMIZERS):
        if "_init_group" in vars(kind):  # it only lists the weights, their gradients and their state
            _patch(undo, kind, "_init_group", blindly(vars(kind)["_init_group"]))
    for name in map(str.lower, OPTIMIZERS):
        if hasattr(module := sys.modules.get(f"torch.optim.{name}"), name):
            patch(module, name)


def _watch_training(undo: ExitStack, recorder: Recorder) -> None:
    checkup = recorder.checkup
    session = recorder.session
    add_param_group = torch.optim.Optimizer.add_param_group
    zero_grad = torch.optim.Optimizer.zero_grad
    make_scheduler = torch.optim.lr_scheduler.LRScheduler.__init__

    def quietly(note: Callable[..., object]) -> Callable[..., None]:
        def hook(*args: Any) -> None:
            if not torch.compiler.is_compiling() and recorder.is_on:
                with session.shielded(), torch._C.DisableTorchFunction():
                    note(*args)

        return hook

    def explain(error: ValueError, group: dict[str, Any]) -> None:
        if finding := causes.refused_weight(error, group["params"], recorder.stack()):
            session.add(finding)

    @functools.wraps(add_param_group)
    def add_and_note(self: torch.optim.Optimizer, param_group: dict[str, Any]) -> None:
        try:
            with nullcontext() if "torch._dynamo" in sys.modules else collector.paused():  # the first call imports it
                call_as_program(add_param_group, (self, param_group), {})
        except ValueError as error:
            quietly(explain)(error, param_group)
            raise
        quietly(checkup.note_optimizer)(self)

    @functools.wraps(make_scheduler)
    def make_and_note(self: Any, /, *args: Any, **kwargs: Any) -> None:
        call_as_program(make_scheduler, (self, *args), kwargs)
        quietly(checkup.note_scheduler)(self)

    @functools.wraps(zero_grad)
    def clear_and_note(self: torch.optim.Optimizer, set_to_none: bool = True) -> None:
        """Dropping the gradients writes to no tensor, so its many reads need not be seen."""
        if torch.compiler.is_dynamo_compiling():
            return zero_grad(self, set_to_none)
        quietly(checkup.note_clearing)(self)
        with _blind(recorder) if set_to_none else nullcontext():
            return zero_grad(self, set_to_none)

    def after_step(*args: Any) -> None:
        checkup.after_step(*args)
        if checkup.is_done:
            session.stop()

    _patch(undo, torch.optim.Optimizer, "add_param_group", hidden(add_and_note))
    _patch(undo, torch.optim.Optimizer, "zero_grad", hidden(_never_compile(clear_and_note)))
    _patch(undo, torch.optim.lr_scheduler.LRScheduler, "__init__", hidden(make_and_note))
    for handle in (
        nn.modules.module.register_module_parameter_registration_hook(quietly(checkup.note_parameter)),
        nn.modules.module.register_module_module_registration_hook(quietly(checkup.note_module)),
        register_optimizer_step_pre_hook(_uncompiled(quietly(checkup.before_step))),
        register_optimizer_step_post_hook(_uncompiled(quietly(after_step))),
    ):
        undo.callback(handle.remove)
    undo.callback(session.conclude)


def _uncompiled(hook: Callable[..., None]) -> Any:
    """A compiled step would leave its hooks out. Torch breaks the graph around every step anyway."""

    def call_outside_graph(*args: Any) -> None:
        if torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break()
        hook(*args)

    return _never_compile(call_outside_graph)


def _patch_threads(undo: ExitStack, recorder: Recorder) -> None:
    """Each thread has its own modes."""
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_seeing(thread: threading.Thread) -> None:
        with _seeing(recorder):
            start(thread)

    _patch(undo, threading.Thread, "_bootstrap_inner", start_seeing)


def _patch_spawn(undo: ExitStack, recorder: Recorder) -> None:
    module = sys.modules["torch.multiprocessing.spawn"]  # the attribute of that name is a function
    start = module.start_processes
    join = module.ProcessContext.join
    children = Children(recorder.session, installed)

    @functools.wraps(start)
    def start_traced(fn: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
        return start(children.traced(fn) if recorder.is_on else fn, *args, **kwargs)

    @functools.wraps(join)
    def join_and_collect(*args: Any, **kwargs: Any) -> Any:
        try:
            have_ended = join(*args, **kwargs)
        finally:
            children.collect()
        if have_ended:
            children.stop_if_they_did()
        return have_ended

    _patch(undo, module.ProcessContext, "join", hidden(join_and_collect))
    undo.callback(children.close)
    for owner in (module, torch.multiprocessing):
        _patch(undo, owner, "start_processes", hidden(start_traced))


def _patch(undo: ExitStack, owner: object, name: str, replacement: object) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, replacement)


def _never_compile(*functions: Callable[..., Any], with_callees: bool = True) -> Any:
    """Between graph breaks `torch.compile` takes up each frame that starts. It must leave these and their callees."""
    frames = torch._C._dynamo.eval_frame
    for function in functions if hasattr(frames, "set_code_exec_strategy") else ():
        skip = frames._FrameAction.SKIP
        callees = skip if with_callees else frames._FrameAction.DEFAULT
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, callees))
    return functions[0]


def _modes() -> list[Any]:
    return [torch._C._get_function_stack_at(index) for index in range(torch._C._len_torch_function_stack())]


def _set_modes(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


@contextmanager
def _seeing(recorder: Recorder) -> Iterator[None]:
    """Unlike `with recorder`, this copes with modes that the program enters and never leaves."""
    if recorder in _modes():
        yield
        return
    torch._C._push_on_torch_function_stack(recorder)
    try:
        yield
    finally:
        _set_modes([mode for mode in _modes() if mode is not recorder])


@contextmanager
def _blind(recorder: Recorder) -> Iterator[bool]:
    modes = _modes()
    _set_modes([mode for mode in modes if mode is not recorder])
    try:
        yield recorder in modes
    finally:
        _set_modes(modes)
