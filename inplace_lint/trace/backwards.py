"""Look over a graph around each backward, and over tensors that the program's own hooks pack."""

from __future__ import annotations

import inspect
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import torch

from inplace_lint.trace import causes, explain_backwards, explain_refusals, graph
from inplace_lint.trace.graph import Backward, Built, Node
from inplace_lint.trace.recorder import Recorder, tick
from inplace_lint.trace.stacks import is_torch_machinery
from inplace_lint.trace.storages import History, Region, Write
from inplace_lint.trace.tensors import tensors_in, unobserved

_FREED = "backward through the graph a second time"

_Blame: TypeAlias = tuple[Node, explain_backwards.Save, list[Write]]


class BackwardWatch:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._session = recorder.session
        self._refused_argument: _Blame | None = None

    def run(self, engine: Callable[..., Any], outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        """Stands in for torch's call of the autograd engine, whose next arguments are these four."""
        options = dict(zip(("grad_tensors", "keep_graph", "create_graph", "inputs"), args, strict=False)) | kwargs
        recorder = self._recorder
        backward = Backward(tick(), recorder.stack(), threading.get_ident())
        nodes: list[Node] = []
        leaves: list[torch.Tensor] = []
        entered: list[Node] = []
        checkup = recorder.checkup
        after_backward = None
        finished = False
        with ExitStack() as cleanup:
            with self._session.shielded(), torch._C.DisableTorchFunction():
                if recorder.timeline.wants_graph_inspected():
                    nodes, leaves = self._behind(outputs, backward)
                if checkup.is_watching and options.get("accumulate_grad"):
                    leaves = tensors_in(options["inputs"]) if options.get("inputs") else leaves
                    after_backward = checkup.before_backward(backward, outputs, nodes, leaves, cleanup)
                elif checkup.is_following:
                    checkup.flow.note_gradient_of(outputs)
                for node in graph.freed_or_older(nodes, recorder.last_unchecked_write):
                    self._hook_if_suspect(node, backward, entered, cleanup)
                if recorder.non_finite:
                    recorder.non_finite.watch_backward(outputs, nodes, options.get("inputs") or (), cleanup)
            recorder.running.append(backward)
            cleanup.callback(recorder.running.remove, backward)
            try:
                result = engine(outputs, *args, **kwargs)
                finished = True
            except RuntimeError as error:
                with self._session.shielded(), torch._C.DisableTorchFunction():
                    self._explain(error, nodes or self._behind(outputs, backward)[0], entered, backward)
                    if finding := causes.constant_loss(error, outputs, checkup.flow, backward.stack):
                        self._session.add(finding)
                raise
            finally:
                frees = not options.get("keep_graph")
                with self._session.shielded():
                    graph.note_backward(nodes, backward, frees=frees, ran_all=finished and not options.get("inputs"))
                    recorder.timeline.add_backward(backward)
                if frees:
                    recorder.last_freeing_backward = tick()
        if after_backward:
            with self._session.shielded(), torch._C.DisableTorchFunction():
                after_backward()
        return result

    def _behind(self, outputs: Sequence[Any], backward: Backward) -> tuple[list[Node], list[torch.Tensor]]:
        """The nodes, each with its note, and the leaves."""
        users, leaves = graph.behind(each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in outputs)
        for node in graph.unnoted(users):
            if not self._recorder.timeline.put_notes_on(node):  # torch made it behind the tracer's back
                near = backward if users[node] is None else graph.built_of(users[node])
                graph.note_node(node, Built(near.clock, near.stack, graph.name_of(node), exact=False))
        return list(users), leaves

    def _hook_if_suspect(self, node: Node, backward: Backward, entered: list[Node], cleanup: ExitStack) -> None:
        """Only a hook can tell whether this backward really reaches the node, and few nodes need one."""
        if graph.freed_by(node):
            cleanup.callback(node.register_prehook(lambda _: entered.append(node)).remove)
        built = graph.built_of(node)
        if built.exact and built.clock < self._recorder.last_unchecked_write:
            histories = (self._recorder.histories.find(saved.tensor) for saved in graph.saved_by(node))
            if any(history and history.exposed and history.latest > built.clock for history in histories):
                cleanup.callback(node.register_hook(partial(self._after_suspect, node, backward)).remove)

    def _after_suspect(self, node: Node, backward: Backward, gradients: tuple[Any, ...], _: object) -> None:
        with self._session.shielded(), unobserved():
            built = graph.built_of(node)
            for slot, tensor in graph.saved_by(node):
                history = self._recorder.histories.find(tensor)
                if history and graph.was_needed(node, slot, gradients) and not graph.objection_to(node, slot):
                    writes = [w for w in history.writes_after(built.clock) if w.rebound in (None, tensor._cdata)]
                    writes = [w for w in writes if not is_torch_machinery(w.stack)]
                    self.tell_unchecked(built, tensor, history, writes, backward, slot=slot)

    def tell_unchecked(
        self,
        built: Built,
        tensor: torch.Tensor,
        history: History,
        writes: list[Write],
        backward: Backward,
        hooks: str | None = None,
        region: Region | None = None,
        slot: str = "",
    ) -> None:
        if not writes or (key := (built.stack.offsets, writes[0].stack.offsets)) in self._session.told_writes:
            return
        region = region or Region.of(tensor)
        writes = [write for write in writes if not (region and write.region) or region.overlaps(write.region)]
        if writes and not history.is_as_it_was(built.clock, tensor):
            self._session.told_writes.add(key)
            save = explain_backwards.Save.of(built, tensor, slot)
            self._session.add(explain_backwards.unchecked(save, writes, backward, hooks), silent=True)

    def note_refused_argument(self, built: Built, frame: Any, message: str) -> None:
        """A checkpoint keeps its arguments in a `frame` of its own: in torch 2.11, on a node outside the graph."""
        kept = frame.saved_args if hasattr(frame, "saved_args") else frame.input_saver.grad_fn._raw_saved_tensors
        saved: list[Any] = [each for each in kept if isinstance(each, torch._C._autograd.SavedTensor)]
        for tensor in (each.data for each in saved):
            history = self._recorder.histories.get(tensor)
            if _describes(message, tensor) and history.latest > built.clock:
                save = explain_backwards.Save.of(built, tensor)
                self._refused_argument = torch._C._current_autograd_node(), save, _checked_writes(history, built)
                return

    def _explain(self, error: RuntimeError, nodes: list[Node], entered: list[Node], backward: Backward) -> None:
        if getattr(error, "_inplace_lint_explained", False):  # by a backward nested in this one
            return
        refused_argument = self._refused_argument
        self._refused_argument = None
        nodes = sorted(nodes, key=lambda node: -graph.built_of(node).clock)  # the order in which they run
        if _FREED in str(error):
            freed = entered[-1:] or [node for node in nodes if graph.is_freed(node)]
            node = next(filter(graph.freed_by, freed), freed[0] if freed else None)
            finding = node and explain_backwards.freed(error, node, nodes, backward)
        elif explain_refusals.MODIFIED in str(error) and (
            blamed := refused_argument or self._overwritten(str(error), nodes)
        ):
            finding = explain_backwards.overwritten(error, *blamed, nodes, backward)
        elif explain_refusals.OVERLAP in str(error):
            finding = explain_refusals.expanded_write(error, nodes, backward)
        else:
            return
        if finding:
            error._inplace_lint_explained = True  # type: ignore[attr-defined]
            self._session.add(finding)

    def _overwritten(self, message: str, nodes: list[Node]) -> _Blame | None:
        """Ask each saved tensor for its error, and take the one that gives the error which the backward gave."""
        for node in nodes:
            for slot, tensor in graph.saved_by(node):
                objection = _describes(message, tensor) and graph.objection_to(node, slot)
                if objection and objection.partition(" Hint:")[0] in message:
                    built = graph.built_of(node)
                    writes = _checked_writes(self._recorder.histories.get(tensor), built)
                    return node, explain_backwards.Save.of(built, tensor, slot), writes
        for strictly_later in (True, False):
            for node in nodes:
                built = graph.built_of(node)
                for history in built.operands if graph.may_hide(node, message) else ():
                    if history.latest > built.clock or (not strictly_later and history.latest == built.clock):
                        return (
                            node,
                            explain_backwards.Save(built, device=graph.device_of(node)),
                            _checked_writes(history, built),
                        )
        return None


def _describes(message: str, tensor: torch.Tensor) -> bool:
    return f"{list(tensor.shape)}]" in message and f"is at version {tensor._version};" in message


def _checked_writes(history: History, built: Built) -> list[Write]:
    """The writes that can have moved the version on. In `x *= x` the op that saves is also the one that writes."""
    if built.exact:
        writes = history.writes_after(built.clock) or history.writes_after(built.clock - 1)
    else:
        writes = history.writes_after(built.clock - 1) or history.writes_after(0)[-1:]
    writes = [write for write in writes if write.rebound is None]
    return [write for write in writes if not (write.is_fused or explain_backwards.is_through_data(write))] or writes


@dataclass(slots=True)
class _Packed:
    value: object
    built: Built
    history: History
    region: Region | None


class WatchedHooks:
    """The program's saved-tensor hooks. Torch checks no version for what they pack, so the tracer does."""

    def __init__(
        self, recorder: Recorder, backwards: BackwardWatch, pack: Callable[..., Any], unpack: Callable[..., Any]
    ) -> None:
        self._recorder, self._backwards = recorder, backwards
        self._pack, self._unpack = pack, unpack
        self._recomputes = getattr(pack, "__qualname__", "").startswith("_checkpoint_hook.")
        self._replayed_until = -math.inf
        self._checkpoint = Built(tick(), recorder.stack(), "checkpoint") if self._recomputes else None

    def pack(self, tensor: torch.Tensor) -> object:
        value = self._pack(tensor)
        with self._recorder.session.shielded(), torch._C.DisableTorchFunction():
            # The op's own write, if any, bears an earlier tick than this one.
            built = Built(tick(), self._recorder.stack(), "")
            self._replayed_until = built.clock
            history = self._recorder.histories.get(tensor)
            return _Packed(value, built, history, Region.of(tensor))
        return value

    def unpack(self, packed: object) -> Any:
        if not isinstance(packed, _Packed):
            return self._unpack(packed)
        recorder = self._recorder
        try:
            tensor = self._unpack(packed.value)
        except RuntimeError as error:
            if self._checkpoint and graph.CAN_READ_SAVED and explain_refusals.MODIFIED in str(error):
                with recorder.session.shielded(), torch._C.DisableTorchFunction():
                    frame = inspect.getclosurevars(self._unpack).nonlocals["frame"]
                    self._backwards.note_refused_argument(self._checkpoint, frame, str(error))
            raise
        if recorder.is_on and recorder.running and packed.history.latest > packed.built.clock:
            with recorder.session.shielded(), unobserved():
                writes = [w for w in packed.history.writes_after(packed.built.clock) if w.rebound is None]
                if recorder.histories.find(tensor) is not packed.history:
                    # A copy is safe, unless it is recomputed by code that also repeats the write.
                    writes = [w for w in writes if self._recomputes and w.clock < self._replayed_until]
                hooks = "checkpoint" if self._recomputes else "hooks"
                self._backwards.tell_unchecked(
                    packed.built, tensor, packed.history, writes, recorder.running[-1], hooks, packed.region
                )
        return tensor
