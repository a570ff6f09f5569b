"""See each torch call, and record where nodes are built and storages are written."""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from inplace_lint.trace import causes, explain_refusals, graph
from inplace_lint.trace.checkup import CheckUp
from inplace_lint.trace.flow import Call
from inplace_lint.trace.graph import Backward, Built, note_built
from inplace_lint.trace.non_finite import NonFiniteWatch
from inplace_lint.trace.numerics import Step
from inplace_lint.trace.session import NonFiniteError, Session
from inplace_lint.trace.stacks import Stack, is_library_call, is_torch, take_stack
from inplace_lint.trace.storages import Histories, Layer, Region, Write
from inplace_lint.trace.tensors import is_parameter, storage_of, tensors_in, unobserved, with_unwrapped
from inplace_lint.trace.timeline import Timeline
from inplace_lint.trace.transparency import call_as_program, is_tracer, untraced_traceback

_next_sequence_nr = torch._C._autograd._get_sequence_nr
_without_overrides = torch._C.DisableTorchFunction

# Calls that neither build a node nor write. They are most of all calls, so they skip the bookkeeping.
_QUERIES = frozenset(
    {"__len__", "dim", "size", "stride", "numel", "is_complex", "is_floating_point", "is_contiguous", "__hash__"}
    | {"_set_grad_enabled", "_record_function_enter_new", "_record_function_exit._RecordFunction", "untyped_storage"}
)
_BACKWARDS = frozenset({"backward", "grad"})
_EXPANDS = frozenset({"expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid"})
_MAX_NORM_OPS = frozenset({"embedding", "embedding_bag"})
_DATA = vars(torch._C.TensorBase)["data"]
_GRAD = vars(torch._C.TensorBase)["grad"]
_PLAIN_ATTRIBUTES = frozenset(  # which never warn, and give no tensor
    vars(torch._C.TensorBase)[name] for name in ("shape", "ndim", "dtype", "device", "requires_grad", "is_sparse")
)

# One clock for the process, because a graph and its notes can outlive a session.
_ticks = itertools.count(1)


def tick() -> int:
    return next(_ticks)


class Recorder(TorchFunctionMode):
    """A function mode, because a dispatch mode makes torch choose other kernels and so changes the numbers."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.is_on = True
        self.histories = Histories()
        self.layers: weakref.WeakKeyDictionary[torch.nn.Module, Stack] = weakref.WeakKeyDictionary()
        self.running: list[Backward] = []
        self.timeline = Timeline(is_allowed=not session.non_finite)
        self.checkup = session.checkup = CheckUp(session, self.histories, self.stack)
        self.non_finite = NonFiniteWatch(session, self.histories) if session.non_finite else None
        self.last_forward = 0
        self.last_freeing_backward = 0
        self.last_unchecked_write = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        try:  # not `hidden`, which costs a call at every op
            return self._handle(func, args, kwargs) if self.is_on else call_as_program(func, args, kwargs)
        except BaseException as error:
            untraced_traceback(error)
            raise

    def _handle(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        op = getattr(func, "__name__", "")
        if op in _QUERIES:
            if op == "_set_grad_enabled" and self.checkup.is_following:
                self.checkup.flow.note_grad_mode(bool(args and args[0]))
            return func(*args, **kwargs)
        if op != "__get__" and op != "__set__":
            return self.run(op, func, args, kwargs)
        attribute = getattr(func, "__self__", None)
        if attribute in _PLAIN_ATTRIBUTES:
            return func(*args)
        if attribute is _GRAD:
            return self._grad(func, *args)
        if attribute is _DATA:
            with self.session.shielded(), _without_overrides():
                self._note_data(*args)
        result = call_as_program(func, args, kwargs)
        if self.checkup.is_following and isinstance(result, torch.Tensor):
            with self.session.shielded(), _without_overrides():
                sources = [self.checkup.flow.source(args[0])]
                self.checkup.flow.note_op(Call(getattr(attribute, "__name__", op), args, [args[0]], sources, result))
        return result

    def _grad(self, access: Callable[..., Any], *args: Any) -> Any:
        """Torch warns if the tensor is no leaf."""
        if self.checkup.is_watching:
            with self.session.shielded(), _without_overrides():
                self._note_grad(sys._getframe(3), *args)
        return access(*args) if type(args[0]) is torch.nn.Parameter else call_as_program(access, args, {})

    def _note_grad(self, reader: FrameType, tensor: torch.Tensor, *assigned: object) -> None:
        if not tensor.is_leaf and not tensor.retains_grad:
            if finding := causes.rebound_by_update(tensor, self.stack()):
                self.session.add(finding, silent=True)
        elif assigned and assigned[0] is None:
            self.checkup.updates.note_cleared(tensor)
        else:
            self.checkup.updates.note_read(tensor, reader)

    def run(
        self,
        op: str,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        is_opaque: bool = True,
    ) -> Any:
        """Call `func` as one op. If it is not opaque, the ops inside it are seen as well, and own its writes."""
        clock = next(_ticks)
        first_sequence_nr = _next_sequence_nr()
        is_opaque = is_opaque and op not in _BACKWARDS
        operands = with_unwrapped(tensors_in((*args, *kwargs.values()) if kwargs else args))
        step = None
        sources = None
        try:  # not `shielded`, which costs too much at every op
            with _without_overrides():
                versions = _versions_of(operands) if is_opaque else None
                if self.last_forward > self.last_freeing_backward and op[-1:] == "_" and args:
                    self._digest_before_write(op, tensors_in(args[:1]), clock)
                if self.checkup.is_following:
                    sources = self.checkup.sources_of(op, operands)
                if self.non_finite and op not in _BACKWARDS:
                    step = self.non_finite.before(op, args, kwargs, self.stack())
        except NonFiniteError:
            raise
        except Exception as error:
            versions = None
            self.session.add_internal_error(error)
        try:
            result = call_as_program(func, args, kwargs)
        except RuntimeError as error:
            if op not in _BACKWARDS:
                with self.session.shielded(), _without_overrides():
                    refused = self._write(op, clock, kwargs)
                    if finding := explain_refusals.explain(error, refused, operands, self.histories):
                        self.session.add(finding)
            raise
        try:
            with _without_overrides():
                written = [] if versions is None else _written(op, args, operands, versions)
                if not is_opaque:
                    clock = next(_ticks)  # a custom Function saves its tensors after its forward has run
                if op == "grad":
                    first_sequence_nr = 0  # on a GPU, another thread numbers the nodes that a backward makes
                if written or _next_sequence_nr() != first_sequence_nr:
                    self._record(op, clock, first_sequence_nr, args, kwargs, operands, written, result, step)
                if op in _EXPANDS or torch.is_inference_mode_enabled():
                    self._note_origin(op, tensors_in((result,)))
                if sources is not None:
                    self.checkup.flow.note_op(Call(op, args, operands, sources, result))
                if self.non_finite and step:
                    self.non_finite.after(step, operands, written, result)
        except NonFiniteError:
            raise
        except Exception as error:
            self.session.add_internal_error(error)
        return result

    def stack(self) -> Stack:
        """On a GPU a backward runs on torch's own thread, whose stack does not lead back to the program."""
        stack = take_stack(sys._getframe(1))
        for backward in self.running[::-1]:
            if backward.thread != threading.get_ident() and torch._C._current_graph_task_id() != -1:
                return stack.called_from(backward.stack)
        return stack

    def _record(
        self,
        op: str,
        clock: int,
        first_sequence_nr: int,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        operands: list[torch.Tensor],
        written: list[torch.Tensor],
        result: object,
        step: Step | None,
    ) -> None:
        stack = step.stack if step else self.stack()
        if written:
            by_flag = bool(kwargs.get("inplace")) or op in _MAX_NORM_OPS
            layer = self._calling_layer() if by_flag else None
            is_fused = op.startswith("_fused_")
            for tensor in written:
                history = self.histories.get(tensor)
                region = _region_of_item(tensor, args[1]) if op == "__setitem__" else Region.of(tensor)
                history.exposed |= is_fused
                in_graph = tensor.requires_grad and torch.is_grad_enabled()
                write = Write(
                    clock=clock,
                    stack=stack,
                    op=op,
                    region=region,
                    by_flag=by_flag,
                    layer=layer,
                    rebound=None,
                    to_parameter=is_parameter(tensor),
                    in_graph=in_graph,
                )
                history.add(write, self.last_forward)
                if history.exposed:
                    self._note_unchecked(clock, stack)
        if _next_sequence_nr() != first_sequence_nr:
            bases = [tensor._base for tensor in written if tensor._base is not None]
            outputs = tensors_in((result,))
            is_hidden = bases or not graph.CAN_READ_SAVED
            histories = tuple(map(self.histories.get, operands + outputs)) if is_hidden else ()
            built = Built(clock, stack, op, True, histories, step)
            if self.timeline.takes_notes():
                self.timeline.add_op(built, range(first_sequence_nr, _next_sequence_nr()))
            elif nodes := _nodes_of(with_unwrapped([*outputs, *written, *bases])):
                note_built(nodes, built, first_sequence_nr)
            else:
                return
            self.last_forward = clock

    def _write(self, op: str, clock: int, kwargs: Mapping[str, Any]) -> Write:
        by_flag = bool(kwargs.get("inplace"))
        return Write(clock, self.stack(), op, None, by_flag, self._calling_layer() if by_flag else None)

    def _calling_layer(self) -> Layer | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and (is_tracer(frame.f_code) or is_torch(frame.f_code)):
            if frame.f_code.co_name == "forward" and isinstance(layer := frame.f_locals.get("self"), torch.nn.Module):
                made = self.layers.get(layer) if type(layer).__hash__ is object.__hash__ else None
                return Layer(type(layer).__name__, made)
            frame = frame.f_back
        return None

    def _digest_before_write(self, op: str, targets: list[torch.Tensor], clock: int) -> None:
        if op.endswith("__") and not op.startswith(("__i", "__set")):
            return
        for tensor in targets:
            history = self.histories.find(tensor)
            if history and history.exposed and history.latest <= self.last_forward:
                history.add_digest(clock, tensor)

    def _note_data(self, tensor: torch.Tensor, replacement: object = None) -> None:
        old = self.histories.get(tensor)
        old.exposed = True
        if not isinstance(replacement, torch.Tensor) or storage_of(replacement) is storage_of(tensor):
            return
        stack = self.stack()
        if is_library_call(stack):  # moving or sharding a model rebinds parameters to the same values
            return
        clock = next(_ticks)
        new = self.histories.get(replacement)
        if old.latest <= self.last_forward:
            old.add_digest(clock, tensor if self.last_forward > self.last_freeing_backward else None)
        new.exposed = True
        new.digests = old.digests
        new.latest = clock
        new.digests_left = old.digests_left
        new.add(Write(clock, stack, "__set__", None, rebound=tensor._cdata), self.last_forward)
        self._note_unchecked(clock, stack)

    def _note_unchecked(self, clock: int, stack: Stack) -> None:
        self.last_unchecked_write = clock
        self.timeline.add_unchecked_write(stack)

    def _note_origin(self, op: str, outputs: list[torch.Tensor]) -> None:
        for tensor in outputs:
            if op in _EXPANDS or tensor.is_inference():
                history = self.histories.get(tensor)
                if op in _EXPANDS or history.origin is None:
                    history.origin = self.stack()


def _versions_of(tensors: list[torch.Tensor]) -> list[int]:
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _written(op: str, args: Sequence[Any], operands: list[torch.Tensor], before: list[int]) -> list[torch.Tensor]:
    """Torch's version counters say what was written, so no list of in-place ops is needed."""
    if op.startswith("_fused_") and op.endswith("_"):  # these leave the counters alone
        return tensors_in(args[:1])
    after = _versions_of(operands)
    if after == before:
        return []
    changed = [tensor for tensor, old, new in zip(operands, before, after, strict=True) if old != new]
    if op[-1:] == "_" and args and changed[0] is args[0]:  # the others are views that share its counter
        return changed[:1]
    return changed


def _nodes_of(tensors: Iterable[torch.Tensor]) -> list[Any]:
    nodes = []
    for tensor in tensors:
        try:
            if (node := tensor.grad_fn) is not None:
                nodes.append(node)
        except RuntimeError:  # a view that torch will refuse when it is next used
            continue
    return nodes


def _region_of_item(tensor: torch.Tensor, index: object) -> Region | None:
    parts = index if isinstance(index, tuple) else (index,)
    if all(part is None or part is ... or type(part) is int or _is_plain_slice(part) for part in parts):
        with unobserved():
            return Region.of(tensor.detach()[parts])
    return Region.of(tensor)


def _is_plain_slice(part: object) -> bool:
    return isinstance(part, slice) and all(type(end) in (int, type(None)) for end in (part.start, part.stop, part.step))
