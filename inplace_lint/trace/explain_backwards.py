"""Findings for a backward that fails, or that goes through with overwritten values."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import torch

from inplace_lint.findings import Finding
from inplace_lint.rules import advice, messages
from inplace_lint.trace import clues, graph
from inplace_lint.trace.graph import Backward, Built, Node
from inplace_lint.trace.stacks import Site, Stack, is_torch, sites_of
from inplace_lint.trace.storages import Write
from inplace_lint.trace.story import Story, change_by, torch_said, written_expression
from inplace_lint.trace.tensors import is_parameter, whole_of

_FURTHER_WRITES = 2
_LONGEST_REWRITE = 80
_CODES: dict[messages.Stale, str] = {
    "value": "IPL101",
    "activation": "IPL102",
    "step": "IPL201",
    "state": "IPL202",
    "carried": "IPL203",
    "unchecked": "IPL301",
}


@dataclass(frozen=True)
class Save:
    built: Built
    is_parameter: bool = False
    requires_grad: bool = True
    device: str | None = None
    is_result: bool = False

    @staticmethod
    def of(built: Built, tensor: torch.Tensor, slot: str = "") -> Save:
        is_weight = is_parameter(tensor) or (tensor.requires_grad and whole_of(tensor).is_leaf)
        is_output = slot.startswith("result")  # kept without its node, or the two would keep each other alive
        return Save(built, is_weight, tensor.requires_grad or is_output, tensor.device.type, is_output)

    @property
    def site(self) -> Site:
        return sites_of(self.built.stack, self.built.op)[0]


def overwritten(
    error: RuntimeError, node: Node, save: Save, writes: list[Write], nodes: list[Node], backward: Backward
) -> Finding:
    seen = torch_said(error)
    if not writes:
        return _unseen_write(save, backward, seen)
    write = writes[0]
    carrier = _carrier(node, nodes)
    kind = _kind_of(save, write, is_carried=carrier is not None)
    if kind == "carried" and carrier:
        story = _carried_story(carrier, backward)
        _add_save(story, save)
        story.add("write", "and changed here, at the end of that step", write.stack, write.op)
        story.add("backward", "but the next step's backward needs the old values", backward.stack, "backward")
        return _carried_finding(story, seen, save.device)
    story = _write_story(save, writes, backward)
    saver = save.site.quote("the forward")
    if kind == "step":
        message = messages.stepped_too_soon([story.site.quote("this step")], _loss_of(backward))
    elif _renormalises(write):
        message = messages.saved_by(messages.RENORMALISES, saver)
    else:
        message = messages.saved_by(change_by(write, "changes" if kind == "state" else "overwrites"), saver)
    return story.finding(_CODES[kind], message, "but changed here", _help(kind, save, write), seen, save.device)


def unchecked(save: Save, writes: list[Write], backward: Backward, hooks: str | None) -> Finding:
    write = writes[0]
    kind = _kind_of(save, write, is_carried=False)
    why = "fused" if write.is_fused else hooks or "data"
    change = None if kind == "step" else change_by(write, "changes")
    return _write_story(save, writes, backward).finding(
        _CODES["unchecked"],
        messages.unchecked(change, save.site.quote("the forward"), why),
        "but changed here, unnoticed",
        advice.WITHOUT_DATA if (kind, why) == ("value", "data") else _help(kind, save, write),
        "the backward used the changed values, and torch raised nothing",
        save.device,
    )


def _kind_of(save: Save, write: Write, *, is_carried: bool) -> messages.Stale:
    if _is_step(write):
        by = "step"
    elif _renormalises(write) or _is_state(save, write):
        by = "state"
    else:
        by = "activation" if write.by_flag else "value"
    return messages.stale_kind(by, is_unchecked=False, is_carried=is_carried, is_of_state=False)


def _renormalises(write: Write) -> bool:
    return write.by_flag and write.op.startswith("embedding")


def _help(kind: messages.Stale, save: Save, write: Write) -> str:
    saver = save.site.quote("the forward")
    if kind == "step":
        return (
            f"{advice.reorder('this step', 'that loss')}; or run {saver} again after the step, to use the new weights"
        )
    if kind == "state":
        return advice.for_lookup(saver) if _renormalises(write) else advice.for_update(saver)
    if kind == "activation":
        return advice.INPLACE_OFF
    help = advice.clone_saved(saver, is_result=save.is_result)
    match written_expression(write)[0].node:
        case ast.AugAssign(target=ast.Name() | ast.Attribute() as whole, op=operator, value=value):
            rewritten = f"{ast.unparse(whole)} = {ast.unparse(ast.BinOp(whole, operator, value))}"
            if len(rewritten) <= _LONGEST_REWRITE:
                help += f"; or, if nothing else must see the write, write `{rewritten}`"
    return help


def _loss_of(backward: Backward) -> str:
    site = sites_of(backward.stack, "backward")[0]
    match site.node:
        case ast.Call(args=[loss, *_]) | ast.Call(func=ast.Attribute(value=loss)):
            return site.quote("the loss", loss)
    return "the loss"


def _for_freed(reused: str, earlier: Backward | None) -> str:
    if earlier and any(is_torch(code) and code.co_name == "grad" for code in earlier.stack.codes):
        return (
            "pass `autograd.grad` `create_graph=True` if the loss is made from its result, or else `retain_graph=True`"
        )
    return (
        f"if one loss should train nothing behind {reused}, `detach()` its result for that loss only; otherwise run it "
        "again for each backward, or add the losses and call `backward` once"
    )


def freed(error: RuntimeError, node: Node, nodes: list[Node], backward: Backward) -> Finding:
    built = graph.built_of(node)
    earlier = graph.freed_by(node)
    if carrier := _carrier(node, nodes):
        story = _carried_story(carrier, backward)
        story.add("saved", "the earlier step's graph is built here", built.stack, built.op)
        if earlier and _place(earlier.stack) != _place(backward.stack):
            story.add("backward", "and freed here", earlier.stack, "backward")
            story.add("backward", "but this backward reaches it again", backward.stack, "backward")
        else:
            story.add("backward", "frees that graph, and reaches it again on the next step", backward.stack, "backward")
        return _carried_finding(story, torch_said(error), graph.device_of(node))
    story = Story(backward.stack, "backward")
    story.add("saved", "the graph is built here", built.stack, built.op)
    is_loop = earlier is not None and _place(earlier.stack) == _place(backward.stack)
    if earlier:
        label = "and freed here, on an earlier pass" if is_loop else "and freed by this backward"
        story.add("backward", label, earlier.stack, "backward")
    reused = sites_of(built.stack, built.op)[0].quote("that part of the forward")
    return story.finding(
        "IPL204",
        messages.freed(_loss_of(backward), is_repeat=is_loop),
        "but needed again here",
        _for_freed(reused, earlier),
        torch_said(error),
        graph.device_of(node),
    )


def is_through_data(write: Write) -> bool:
    target = written_expression(write)[1]
    return target is not None and any(getattr(part, "attr", None) == "data" for part in ast.walk(target))


def _write_story(save: Save, writes: list[Write], backward: Backward) -> Story:
    story = Story(writes[0].stack, writes[0].op)
    _add_save(story, save)
    story.add("backward", "and needed by this backward", backward.stack, "backward")
    story.add_layer(writes[0])
    lines = {(story.site.location.path, story.site.location.line)}
    for write in writes[1:]:
        location = sites_of(write.stack, write.op)[0].location
        if (location.path, location.line) not in lines and len(lines) <= _FURTHER_WRITES:
            lines.add((location.path, location.line))
            story.add("write", "and changed again here", write.stack, write.op)
    return story


def _add_save(story: Story, save: Save) -> None:
    what = "the weights are" if save.is_parameter else "the tensor is"
    if not save.built.exact:
        label = f"{what} saved by `{save.built.op}` in untraced code, whose result is used here"
    elif save.built.op.replace("_", "").isalnum() and not save.built.op.startswith("__"):
        label = f"{what} saved here, by `{save.built.op}`"
    else:
        label = f"{what} saved here"
    story.add("saved", label, save.built.stack, save.built.op)


def _unseen_write(save: Save, backward: Backward, seen: str) -> Finding:
    story = Story(save.built.stack, save.built.op)
    story.add("backward", "and needed by this backward", backward.stack, "backward")
    return story.finding(
        "IPL202" if save.is_parameter or not save.requires_grad else "IPL101",
        f"a tensor that {story.site.quote('this op')} saved was overwritten by code that cannot be traced",
        "saved here",
        "look between the two for compiled, scripted or C++ code",
        seen,
        save.device,
    )


def _is_step(write: Write) -> bool:
    """Some trainers run the whole forward in a closure inside the step, and its writes are not the step's."""
    for code in () if write.in_graph else write.stack.codes:
        if code.co_name == "_call_impl" or "closure" in code.co_name:
            return False
        if code.co_name == "wrapper" and is_torch(code) and code.co_filename.endswith("optimizer.py"):
            return True
    return write.is_fused


def _is_state(save: Save, write: Write) -> bool:
    if save.is_parameter or write.to_parameter or write.in_graph:
        return not write.in_graph
    site, target = written_expression(write)
    while isinstance(target, ast.Subscript) or (isinstance(target, ast.Attribute) and target.attr == "data"):
        target = target.value
    is_loading = any(code.co_name == "load_state_dict" for code in write.stack.codes)
    return (
        not save.requires_grad
        and not write.by_flag
        and (isinstance(target, ast.Attribute) or is_loading or site.is_library)
    )


def _carrier(old: Node, nodes: list[Node]) -> Built | None:
    """The op whose result ties this step's graph to that of an earlier step, which holds `old`.

    Its line has run again since the earlier backward. A result that is made once and then reused is another hazard.
    """
    earlier = graph.first_backward_of(old)
    if earlier is None:
        return None
    new = [node for node in nodes if graph.built_of(node).clock > earlier.clock]
    stacks = {built.stack.offsets: built.stack for built in map(graph.built_of, new) if built.exact}
    run_again = {_place(stack) for stack in stacks.values()}
    for node in new:
        for joint, _ in node.next_functions:
            if joint is None or graph.is_leaf(joint) or (built := graph.built_of(joint)).clock > earlier.clock:
                continue
            place = _place(built.stack)
            is_repeated = place in run_again or _is_same_assignment(built.stack, graph.built_of(node).stack)
            if is_repeated and old in graph.behind([joint]).users:
                return built
    return None


def _is_same_assignment(first: Stack, second: Stack) -> bool:
    """A state's first value often comes from another arm of an `if`, in the same call."""
    one, other = sites_of(first), sites_of(second)
    if len(one) < 2 or [site.location for site in one[1:]] != [site.location for site in other[1:]]:
        return False
    return bool(clues.assigned_by(one[0].statement) & clues.assigned_by(other[0].statement))


def _place(stack: Stack) -> tuple[tuple[str, int], ...]:
    return tuple((site.location.path, site.location.line) for site in sites_of(stack))


def _carried_story(carrier: Built, backward: Backward) -> Story:
    sites = _within_training_loop(sites_of(carrier.stack, carrier.op), sites_of(backward.stack))
    attributes = [depth for depth, site in enumerate(sites) if any("." in name for name in clues.carried_names(site))]
    names = [depth for depth, site in enumerate(sites) if clues.carried_names(site)]
    return Story(carrier.stack, carrier.op, (attributes or names[::-1] or [0])[0])


def _within_training_loop(forward: list[Site], backward: list[Site]) -> list[Site]:
    """The calls around the whole loop, such as `self.model = train(self.model)`, carry nothing between its steps."""
    outside = 0
    for depth, (one, other) in enumerate(zip(reversed(forward), reversed(backward), strict=False)):
        if one.shares_loop_with(other):
            outside = depth
        if one.location != other.location:
            break
    return forward[: len(forward) - outside]


def _carried_finding(story: Story, seen: str, device: str | None) -> Finding:
    name = " or ".join(f"`{name}`" for name in clues.carried_names(story.site)) or "this value"
    return story.finding(_CODES["carried"], *messages.carried(name), seen, device)
