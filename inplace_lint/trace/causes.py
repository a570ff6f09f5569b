"""The line to blame for a lost gradient, and the finding that is made of it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from msgspec.structs import replace

from inplace_lint.findings import Finding, Location, Role
from inplace_lint.rules import messages
from inplace_lint.rules.messages import Words
from inplace_lint.trace import clues, graph
from inplace_lint.trace.flow import Cut, Flow
from inplace_lint.trace.progress import MODULE_CALL
from inplace_lint.trace.stacks import Site, Stack, innermost_site, is_torch, sites_of
from inplace_lint.trace.story import Story, torch_said
from inplace_lint.trace.weights import Model, Weight, Weights

_NO_GRAPH = "does not require grad and does not have a grad_fn"
_KINDS = {"__float__": "item", "tolist": "item", "__array__": "numpy", "as_tensor": "tensor"}


@dataclass(frozen=True)
class Place:
    """The event at `stack` is to blame. `instead` is a line near it that is the one to change."""

    stack: Stack
    op: str = ""
    instead: Site | None = None

    @property
    def site(self) -> Site:
        return self.instead or sites_of(self.stack, self.op)[0]

    @property
    def location(self) -> Location:
        return self.site.location


def warning(code: str, place: Place, words: Words, seen: str, *related: tuple[Role, str, Stack | None]) -> Finding:
    story = Story(place.stack, place.op)
    for role, text, stack in related:
        if stack and sites_of(stack)[0].location != place.location:
            story.add(role, text, stack)
    return replace(story.finding(code, *words, seen, None), level="warning", location=place.location)


def kind_of(cut: Cut) -> str:
    if cut.op == "no_grad" and _checkpoint_depth(cut.stack) is not None:
        return "checkpoint"
    kind = _KINDS.get(cut.op, cut.op)
    return kind if kind in messages.CUT_HELP else "op"


def _checkpoint_depth(stack: Stack) -> int | None:
    depths = (depth for depth, code in enumerate(stack.codes) if is_torch(code) and code.co_name == "checkpoint")
    return next(depths, None)


def place_of(cut: Cut) -> Place:
    is_checkpoint = kind_of(cut) == "checkpoint"
    return Place(cut.stack.from_depth(_checkpoint_depth(cut.stack) or 0) if is_checkpoint else cut.stack, cut.op)


def is_meant(cut: Cut) -> bool:
    return kind_of(cut) in ("detach", "no_grad") and clues.is_conditional(place_of(cut).site)


def cut_words(cut: Cut, loss: str, weights: str, outcome: str) -> Words:
    kind = kind_of(cut)
    site = place_of(cut).site
    twin = messages.ATTACHED_TWINS.get(clues.name_of(clues.callee(site)) or "")
    unquoted = f"`{cut.op.strip('_') if kind == 'op' else kind}`"
    name = messages.CUT_NAMES.get(kind) or (site.quote(unquoted) if twin or kind != "no_grad" else unquoted)
    return messages.cut_off(name, loss, weights, outcome, twin or messages.CUT_HELP[kind])


class Names:
    """What the user calls each weight. A model is named for the variable by which it is first called."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.models: dict[Model, str] = {}
        for model in dict.fromkeys(weight.model for weight in weights.all if weight.model):
            name = _variable_of(model) or model.kind
            taken = sum(each.partition("#")[0] == name for each in self.models.values())
            self.models[model] = f"{name}#{taken + 1}" if taken else name

    def of(self, weight: Weight) -> str:
        if weight.model:
            return f"{self.models[weight.model]}.{weight.name}" if len(self.models) > 1 else weight.name
        if weight.optimizer is None:
            return "(no module)"
        siblings = [each for each in self._weights.all if each.bit & weight.optimizer.bits]
        made = weight.optimizer.made
        listed = clues.listed_names(sites_of(made.stack)[0]) if made and len(siblings) < 10 else []
        index = siblings.index(weight)
        name = listed[index] if len(listed) == len(siblings) else None
        return name or f"({weight.optimizer.kind.__name__}).{index}"

    def quoted(self, weights: Iterable[Weight] | int) -> str:
        """By the largest modules that have no other weights."""
        chosen = (
            {each for each in self._weights.all if each.bit & weights} if isinstance(weights, int) else set(weights)
        )
        paths = {weight: self._path(weight) for weight in self._weights.all}
        others = [path for weight, path in paths.items() if weight not in chosen]
        shared = {path[:length] for path in others for length in range(len(path) + 1)}
        modules = (
            next((path[:length] for length in range(1, len(path)) if path[:length] not in shared), path)
            for weight, path in paths.items()
            if weight in chosen
        )
        return messages.some_of(f"`{'.'.join(path)}`" for path in modules)

    def _path(self, weight: Weight) -> tuple[str, ...]:
        return (self.models[weight.model], *weight.name.split(".")) if weight.model else (self.of(weight),)


def _variable_of(model: Model) -> str | None:
    codes = model.called.codes if model.called else ()
    outermost = max((depth for depth, code in enumerate(codes) if code is MODULE_CALL), default=len(codes))
    caller = next((depth for depth in range(outermost, len(codes)) if not is_torch(codes[depth])), None)
    if model.called is None or caller is None:
        return None
    site = innermost_site(model.called.from_depth(caller))
    return None if site.is_library else clues.name_of(clues.callee(site))


def constant_loss(error: RuntimeError, roots: Sequence[object], flow: Flow, backward: Stack) -> Finding | None:
    """Torch refuses a backward from a loss with no graph, and does not say where the graph was lost."""
    cuts = flow.cuts_among(flow.behind(roots).cuts) if _NO_GRAPH in str(error) else []
    if not cuts:
        return None
    place = place_of(cuts[0])
    story = Story(place.stack, place.op)
    story.add("backward", "so this backward has no graph", backward, "backward")
    named = f"the weights of {Names(flow.weights).quoted(cuts[0].weights)}"
    words = cut_words(cuts[0], "the loss", named, "so its backward raises")
    return story.finding("IPL601", *words, torch_said(error), None)


def refused_weight(error: ValueError, tensors: Iterable[object], optimizer: Stack) -> Finding | None:
    """`nn.Parameter(data).double()` is computed from a leaf, and is none itself."""
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and tensor.grad_fn and (built := graph.find_built(tensor.grad_fn)):
            story = Story(built.stack, built.op)
            story.add("defined", "and this raises", optimizer)
            return story.finding("IPL603", *messages.no_leaf(_target(story.site)), torch_said(error), None)
    return None


def rebound_by_update(tensor: torch.Tensor, reader: Stack) -> Finding | None:
    """After `w = w - rate * w.grad`, the next backward leaves `w.grad` at None."""
    built = graph.find_built(tensor.grad_fn)
    if built is None or not graph.first_backward_of(tensor.grad_fn):
        return None
    place = Place(built.stack, built.op)
    if not clues.reads_a_gradient(place.site):
        return None
    message = f"this update makes {_target(place.site)} a computed tensor, which gets no `.grad`"
    words = Words(message, "the result is no leaf", f"{messages.IN_PLACE}, and then clear its `.grad`")
    return warning(
        "IPL603", place, words, "after the next backward its `.grad` is None", ("read", "as read here", reader)
    )


def _target(site: Site) -> str:
    return site.quote("a weight", site.statement.targets[0]) if isinstance(site.statement, ast.Assign) else "a weight"
