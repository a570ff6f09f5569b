"""What `check` and `run` both say, and which rule a stale save belongs to. Names come already quoted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from inplace_lint.rules import advice
from inplace_lint.rules.wording import listed

Stale = Literal["value", "activation", "step", "state", "carried", "unchecked"]

MAX_NAMES = 3

UNCHECKED: dict[str | None, str] = {
    "data": "`.data` hides the write",
    "fused": "a fused step hides the write",
    "checkpoint": "checkpointing skips the version check",
    "hooks": "saved-tensor hooks skip the version check",
}
VIEWS: dict[str | None, str] = {
    "multi_output": "one of several views returned by {op}",
    "iteration": "a row from iterating over a tensor",
    "expanded": "a view from {op} whose elements share memory",
    "function": "a view returned by the custom Function {op}",
    "hook": "a view made by a module's full backward hook",
    "no_grad": "a view made under `no_grad`",
}
RENORMALISES = "this lookup renormalises the embedding's weight for `max_norm`"

CONVERT_FIRST = "convert, move or scale the data first, and make the parameter from the result"
IN_PLACE = "change the tensor in place, under `torch.no_grad()`"
NEVER_MOVED = "so their optimizer never moves them"
OR_FREEZE = "; if they should stay as they are, freeze them with `requires_grad_(False)`"
CUT_HELP = {
    "detach": "leave this tensor attached on the way to the loss; detach it only for uses that should train nothing",
    "data": "use the tensor itself, without `.data`",
    "item": "keep the tensor for the loss, and take the number only for printing",
    "numpy": "compute this with torch's own ops, on the tensor",
    "tensor": "use the tensors as they are; `torch.stack` joins several and keeps their graphs",
    "no_grad": "compute it with gradients on; `requires_grad_(False)` freezes a network and still lets gradients pass",
    "grad": "pass `create_graph=True`, so that the gradient can be differentiated in turn",
    "checkpoint": "pass `use_reentrant=False`, which needs no input that requires grad",
    "op": "use a smooth stand-in in the loss, such as the probabilities themselves, and keep this one for metrics",
}
CUT_NAMES = {
    "grad": "`autograd.grad` without `create_graph=True`",
    "checkpoint": "a reentrant checkpoint with no input that requires grad",
    "data": "`.data`",
}
ATTACHED_TWINS = {
    "sample": "use `rsample()`, through which gradients pass",
    "state_dict": "use `named_parameters()`, through which gradients pass",
}


class Words(NamedTuple):
    message: str
    label: str
    help: str


def stale_kind(write: str, *, is_unchecked: bool, is_carried: bool, is_of_state: bool) -> Stale:
    """`write` is "step", "activation", "state" or any other kind. `is_of_state` is for a weight or a buffer."""
    if is_unchecked:
        return "unchecked"
    if is_carried and write in ("step", "state"):
        return "carried"
    if write == "step":
        return "step"
    if write == "activation":
        return "activation"
    return "state" if write == "state" or is_of_state else "value"


def saved_by(change: str, saver: str) -> str:
    return f"{change}, which {saver} saved for its backward"


def stepped_too_soon(steps: list[str], loss: str) -> str:
    return f"{listed(steps)} change{'s' if len(steps) == 1 else ''} weights that the backward of {loss} needs"


def unchecked(change: str | None, saver: str, why: str | None) -> str:
    """With no `change`, it is a step."""
    subject = f"{change}, which" if change else "this step changes weights that"
    return f"{subject} {saver} saved; {UNCHECKED[why]}, so gradients are silently wrong"


def carried(name: str, others: Iterable[str] = ()) -> Words:
    message = f"{name} carries this training step's graph into the next"
    places = " and in ".join(dict.fromkeys((name, *others)))
    return Words(message, "kept here with its graph", advice.for_carried(places))


def freed(loss: str, *, is_repeat: bool) -> str:
    return (
        f"the backward of {loss} needs a graph that {'its own first run' if is_repeat else 'an earlier backward'} freed"
    )


def leaf_write(change: str, computing: str, *, is_view: bool, is_parameter: bool) -> Words:
    leaf = "a parameter" if is_parameter else "a leaf that requires grad"
    help = f"to set its values, do this under `torch.no_grad()`; to compute with it, {computing}"
    return Words(f"{change}, {'a view of ' if is_view else ''}{leaf}", "written with gradients on", help)


def out_with_grad(op: str) -> Words:
    return Words(
        f"{op} has `out=` and takes a tensor that requires grad, which autograd refuses",
        "called with gradients on",
        "drop `out=` and use the result, with `copy_` if other code reads that tensor; "
        "or, if no gradient should pass here, call it under `torch.no_grad()`",
    )


def inference_tensor(action: str, *, is_write: bool) -> Words:
    return Words(
        f"{action} a tensor that was made under `inference_mode`",
        "and written to here" if is_write else "and saved for a backward here",
        "make it under `torch.no_grad()` or `torch.inference_mode(False)`, or use a `clone()` of it here",
    )


def some_of(names: Iterable[str]) -> str:
    shown = list(dict.fromkeys(names))
    if len(shown) > MAX_NAMES:
        shown[MAX_NAMES - 1 :] = [f"{len(shown) - MAX_NAMES + 1} more"]
    return listed(shown) or "the model"


def cut_off(cut: str, loss: str, weights: str, outcome: str, help: str) -> Words:
    return Words(f"{cut} cuts {loss} off from {weights}, {outcome}", "the graph ends here", help)


def never_stepped(weights: str) -> Words:
    message = f"this optimizer is never stepped, so the weights of {weights} do not train"
    return Words(message, "made here", "call its `step()` after the backward")


def unregistered(attribute: str, container: str | None, registered: str) -> Words:
    return Words(
        f"`{attribute}` is a plain {container}, which `parameters()` does not look into, "
        "so the weights in it never train",
        "not registered with the module",
        f"use `nn.{registered}`",
    )


def made_too_late(weights: str) -> Words:
    return Words(
        f"the weights of {weights} are made after the optimizer, so they never train",
        "but these are made later",
        "build the optimizer once the model is complete, or give it the new weights with `add_param_group`",
    )


def made_anew(weights: str, help: str) -> Words:
    message = f"this makes {weights} anew, and the optimizer goes on stepping the old weights"
    return Words(message, "but replaced here", help)


def no_leaf(weights: str, where: str = "") -> Words:
    message = f"{where}this makes {weights} a computed tensor, and the optimizer refuses one that is no leaf"
    return Words(message, "the result is no leaf", CONVERT_FIRST)


def cleared_too_soon(gradients: str) -> Words:
    return Words(
        f"`zero_grad` clears {gradients} before their step, so they never train",
        "but cleared here",
        "clear the gradients after the step, or before the backward",
    )


def not_accumulated(gradients: str) -> Words:
    return Words(
        f"`zero_grad` runs on every pass, so {gradients} are not accumulated",
        "but cleared here",
        "clear the gradients right after the step, under the same condition",
    )


def accumulated_in_vain(gradients: str) -> Words:
    return Words(
        f"under `accumulate` this clears {gradients} just before their last backward, so they are not accumulated",
        "it acts only on the pass that steps",
        "clear the gradients right after the step",
    )


def piled_up(gradients: str, scope: str = "loop") -> Words:
    return Words(
        f"nothing in this {scope} clears {gradients}, so they pile up",
        "and each step uses them all again",
        "call `zero_grad()` on this optimizer after each step, or before each backward",
    )


def clipped_in_vain(gradients: str, when: str, label: str) -> Words:
    return Words(
        f"this clips {gradients} {when}, so no update is clipped", label, "clip between the backward and the step"
    )


def clipped_while_scaled(gradients: str) -> Words:
    return Words(
        f"this clips {gradients} while they are still scaled, so the updates are far too small",
        "the gradients are clipped here",
        "call `scaler.unscale_(optimizer)` before clipping",
    )


def graphs_kept(target: str, *, in_eval_mode: bool) -> Words:
    if in_eval_mode:
        message = f"{target} keeps the graph of every pass, with all that it saved, and no backward uses it"
        return Words(message, "the graph is kept here", "run this loop under `torch.no_grad()`")
    message = f"{target} keeps the graph of every training step, so memory grows with each"
    return Words(message, "the graph is kept here", "`detach()` the value, or take its `.item()`")
