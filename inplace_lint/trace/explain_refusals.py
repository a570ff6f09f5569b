"""Findings for the writes and saves that torch forbids outright."""

from __future__ import annotations

import contextlib

import torch

from inplace_lint.findings import Finding
from inplace_lint.rules import advice, messages
from inplace_lint.trace import graph
from inplace_lint.trace.stacks import stack_of
from inplace_lint.trace.storages import Histories, Write
from inplace_lint.trace.story import Story, change_by, torch_said
from inplace_lint.trace.tensors import is_parameter

MODIFIED = "modified by an inplace operation"
_LEAF = "leaf Variable that requires grad is being used in an in-place"
_OUT = "functions with out=... arguments don't support automatic differentiation"
OVERLAP = "more than one element of the written-to tensor"

_COPY_THE_VIEW = "compute a new tensor instead, or `.clone()` the view before writing to it"
_PROTECTED_VIEWS = {
    "BackwardHookFunction": "hook",
    "inside a custom Function": "function",
    "returns multiple views": "multi_output",
    "created in no_grad mode": "no_grad",
    "created in inference mode": "no_grad",
    OVERLAP: "expanded",
}
_CODES = {MODIFIED: "IPL101", _LEAF: "IPL103", _OUT: "IPL107", **dict.fromkeys(_PROTECTED_VIEWS, "IPL104")}


def explain(error: RuntimeError, op: Write, operands: list[torch.Tensor], histories: Histories) -> Finding | None:
    """`op` is the refused call, which need not be a write."""
    text = str(error)
    if not operands or getattr(error, "_inplace_lint_explained", False):
        return None
    if _LEAF in text:
        finding = _leaf_write(error, op, operands[0])
    elif _OUT in text:
        words = messages.out_with_grad(f"`{op.op}`")
        finding = Story(op.stack, op.op).finding("IPL107", *words, torch_said(error), operands[0].device.type)
    elif "Inference tensors cannot be saved" in text or "Inplace update to inference tensor" in text:
        finding = _inference_tensor(error, op, operands, histories)
    elif kind := next((kind for phrase, kind in _PROTECTED_VIEWS.items() if phrase in text), None):
        finding = _protected_view(error, op, kind, operands, histories)
    else:
        return None
    error._inplace_lint_explained = True  # type: ignore[attr-defined]  # a custom Function around the op sees it too
    return finding


def expanded_write(error: RuntimeError, nodes: list[graph.Node], backward: graph.Backward) -> Finding | None:
    """Torch lets a masked or indexed write to an expanded view pass, and fails on it in the backward."""
    for node in nodes:
        built = graph.built_of(node)
        for history in built.operands[:1]:
            write = history.writes.get(built.stack.offsets)
            if write and write.region and write.region.is_expanded:
                story = Story(write.stack, write.op)
                if history.origin:
                    story.add("defined", "the view is made here", history.origin, "expand")
                story.add("backward", "and this backward fails on it", backward.stack, "backward")
                message = f"{change_by(write, 'writes to')}, {messages.VIEWS['expanded'].format(op='expand')}"
                device = graph.device_of(node)
                return story.finding("IPL104", message, "written here", _COPY_THE_VIEW, torch_said(error), device)
    return None


def failed_compilation(error: BaseException) -> Finding | None:
    """The compiler runs the backward as it compiles, on stand-ins for the tensors, where no line can be traced."""
    if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
        return None
    found = next(
        ((line, code) for line in str(error).splitlines() for phrase, code in _CODES.items() if phrase in line), None
    )
    if found is None:
        return None
    line, code = found
    return Story(stack_of(error)).finding(
        code,
        "`torch.compile` failed on an in-place write somewhere inside this call",
        "compiled here",
        "run again with `TORCHDYNAMO_DISABLE=1` set in the environment, to see the line of the write",
        line.strip().partition(" Hint:")[0],
        None,
    )


def _leaf_write(error: RuntimeError, write: Write, target: torch.Tensor) -> Finding:
    story = Story(write.stack, write.op)
    story.add_layer(write)
    is_view = target._base is not None
    if is_view:
        _add_view_origin(story, target)
    computing = advice.NEW_VARIABLE if is_parameter(target) else "write to a `clone()`"
    change = change_by(write, "writes to")
    words = messages.leaf_write(change, computing, is_view=is_view, is_parameter=is_parameter(target))
    return story.finding("IPL103", *words, torch_said(error), target.device.type)


def _protected_view(
    error: RuntimeError, op: Write, kind: str, operands: list[torch.Tensor], histories: Histories
) -> Finding:
    target = operands[0]
    write = op
    is_of_base = "another view of its base has been modified" in str(error)  # refused at its next use
    if is_of_base:
        views = [histories.get(tensor).writes_after(0) for tensor in operands if tensor._base is not None]
        write = max((writes[-1] for writes in views if writes), key=lambda each: each.clock, default=op)
    story = Story(write.stack, write.op)
    maker = None
    if is_of_base:
        story.add("read", "and the view is used here", op.stack, op.op)
    elif kind == "expanded" and (origin := histories.get(target).origin):
        story.add("defined", "the view is made here", origin, "expand")
    else:
        maker = _add_view_origin(story, target)
    story.add_layer(write)
    view = messages.VIEWS[kind].format(op=maker or {"expanded": "expand", "function": ""}.get(kind, "one op")).strip()
    message = f"{change_by(write, 'writes to')}, {'the base of ' if is_of_base else ''}{view}"
    help = advice.INPLACE_OFF if write.by_flag else _COPY_THE_VIEW
    return story.finding("IPL104", message, "written here", help, torch_said(error), target.device.type)


def _add_view_origin(story: Story, view: torch.Tensor) -> str | None:
    """Gives the op that made it."""
    with contextlib.suppress(RuntimeError):  # torch can refuse even to name the node of such a view
        if view.grad_fn and (built := graph.find_built(view.grad_fn)):
            story.add("defined", "the view is made here", built.stack, built.op)
            return built.op
    return None


def _inference_tensor(error: RuntimeError, op: Write, operands: list[torch.Tensor], histories: Histories) -> Finding:
    story = Story(op.stack, op.op)
    for tensor in operands:
        if tensor.is_inference() and (origin := histories.get(tensor).origin):
            story.add("defined", "the tensor is made here, under `inference_mode`", origin)
    is_write = "saved" not in str(error)
    action = f"{story.site.quote('this op')} {'writes to' if is_write else 'saves'}"
    words = messages.inference_tensor(action, is_write=is_write)
    return story.finding("IPL105", *words, torch_said(error), operands[0].device.type)
