"""Findings for the writes and saves that torch forbids outright."""

from __future__ import annotations

import contextlib

import torch

from inplace_lint.findings import Finding
from inplace_lint.trace import graph
from inplace_lint.trace.storages import Histories, Write
from inplace_lint.trace.story import Story, torch_said, written_name

OVERLAP = "more than one element of the written-to tensor"

_COPY_THE_VIEW = "compute a new tensor instead, or `.clone()` the view before writing to it"
_PROTECTED_VIEWS = {
    "BackwardHookFunction": "the output of a module with a full backward hook",
    "inside a custom Function": "a view that a custom Function returned",
    "returns multiple views": "one of several views that were made together",
    "created in no_grad mode": "a view that was made under `no_grad`",
    "created in inference mode": "a view that was made under `inference_mode`",
    OVERLAP: "an expanded view, whose elements share memory",
}


def explain(error: RuntimeError, op: Write, operands: list[torch.Tensor], histories: Histories) -> Finding | None:
    """`op` is the refused call, which need not be a write."""
    text = str(error)
    if not operands or getattr(error, "_inplace_lint_explained", False):
        return None
    if "leaf Variable that requires grad is being used in an in-place" in text:
        finding = _leaf_write(error, op, operands[0])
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
                message = f"{written_name(write, 'this')} is {_PROTECTED_VIEWS[OVERLAP]}, and must not be written"
                device = graph.device_of(node)
                return story.finding("IPL104", message, "written here", _COPY_THE_VIEW, torch_said(error), device)
    return None


def _leaf_write(error: RuntimeError, write: Write, target: torch.Tensor) -> Finding:
    story = Story(write.stack, write.op)
    story.add_layer(write)
    what = "a leaf that requires grad" if target._base is None else "a view of a leaf that requires grad"
    if target._base is not None:
        _add_view_origin(story, target)
    name = written_name(write, "")
    return story.finding(
        "IPL103",
        f"{name} is {what}, and is written in grad mode" if name else f"this writes to {what}, in grad mode",
        "written here",
        "to set its values, write under `with torch.no_grad():`; to compute with it, write to a `.clone()`",
        torch_said(error),
        target.device.type,
    )


def _protected_view(
    error: RuntimeError, op: Write, kind: str, operands: list[torch.Tensor], histories: Histories
) -> Finding:
    target = operands[0]
    story = Story(op.stack, op.op)
    write = op
    if "another view of its base has been modified" in str(error):  # refused at its next use, not at the write
        views = [histories.get(tensor).writes_after(0) for tensor in operands if tensor._base is not None]
        write = max((writes[-1] for writes in views if writes), key=lambda each: each.clock, default=op)
        story = Story(write.stack, write.op)
        story.add("read", "and the view is used here", op.stack, op.op)
        message = f"this write changes {kind}"
    else:
        name = written_name(write, "")
        message = f"{name} is {kind}, and must not be written" if name else f"this writes to {kind}"
        if kind.startswith("an expanded") and (origin := histories.get(target).origin):
            story.add("defined", "the view is made here", origin, "expand")
        else:
            _add_view_origin(story, target)
    story.add_layer(write)
    help = _COPY_THE_VIEW
    if write.by_flag:
        help = f"set `inplace=False` on this one {'layer' if write.layer else 'call'}"
        message = f"the in-place `{write.layer.name if write.layer else write.op}` writes to {kind}"
    return story.finding("IPL104", message, "written here", help, torch_said(error), target.device.type)


def _add_view_origin(story: Story, view: torch.Tensor) -> None:
    with contextlib.suppress(RuntimeError):  # torch can refuse even to name the node of such a view
        if view.grad_fn and (built := graph.find_built(view.grad_fn)):
            story.add("defined", "the view is made here", built.stack, built.op)


def _inference_tensor(error: RuntimeError, op: Write, operands: list[torch.Tensor], histories: Histories) -> Finding:
    story = Story(op.stack, op.op)
    for tensor in operands:
        if tensor.is_inference() and (origin := histories.get(tensor).origin):
            story.add("defined", "the tensor is made here, under `inference_mode`", origin)
    verb, label = ("saves", "saved for the backward here") if "saved" in str(error) else ("writes to", "written here")
    return story.finding(
        "IPL105",
        f"{story.site.quote('this op')} {verb} a tensor that was made under `inference_mode`",
        label,
        "make the tensor under `torch.no_grad()` instead, or `.clone()` it once outside `inference_mode`",
        torch_said(error),
        operands[0].device.type,
    )
