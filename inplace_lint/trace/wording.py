"""What only a run can say of some weights, whose `names` come already quoted."""

from __future__ import annotations

import torch

from inplace_lint.rules import advice, messages
from inplace_lint.rules.messages import Words
from inplace_lint.trace.stacks import Stack

_FIND_THE_NAN = "`inplace-lint run --non-finite` stops at the op that is the cause"


def left_out(names: str) -> Words:
    message = f"the weights of {names} get gradients, but no optimizer holds them"
    help = "give them to this optimizer; `parameters()` is a generator, so call it anew for each pass over it"
    return Words(message, "they are left out here", help + messages.OR_FREEZE)


def given_others(names: str, *, held: str) -> Words:
    help = f"give them to this optimizer in place of {held}, which another one holds"
    return left_out(names)._replace(help=help)


def never_stepped(names: str) -> Words:
    return messages.never_stepped(names)._replace(label="it only clears their gradients")


def no_backward(names: str) -> Words:
    message = f"no backward comes before this step, so the weights of {names} do not train"
    return Words(message, "it finds no gradient", "call `backward()` on the loss before this step")


def only_renamed(names: str) -> Words:
    message = f"this update only rebinds a variable, so the weights of {names} stay as they are"
    return Words(message, "the result is a new tensor", messages.IN_PLACE)


def made_in_forward(names: str) -> Words:
    return messages.made_anew(names, "make the weights once, in `__init__`, and let `forward` only compute with them")


def rebound(names: str) -> Words:
    return messages.made_anew(names, messages.IN_PLACE)


def not_finite(names: str) -> Words:
    message = f"the gradients of {names} are NaN or infinite, and the step uses them"
    return Words(message, "computed here", _FIND_THE_NAN)


def unscheduled(names: str) -> Words:
    message = f"this scheduler has not been stepped, so the learning rate stays 0 and {names} cannot train"
    return Words(message, "it starts at a rate of 0", "call its `step()` after each step of the optimizer")


def rate_of_zero(names: str) -> Words:
    message = f"the learning rate stays at 0, so {names} cannot train"
    return Words(message, "this optimizer has a rate of 0", "set `lr` above 0, here and wherever it is changed")


def zeros(names: str) -> Words:
    help = "look for a factor of zero, or an op that is flat at these values, such as `round` or a dead ReLU"
    return Words(f"the gradients of {names} are always zero", "only zeros come back from here", help)


def cancelled(names: str) -> Words:
    message = f"the gradients of {names} cancel, because this takes a value from itself"
    return Words(message, "both sides get a gradient", "`detach()` the side that is the fixed reference")


def always_skipped(names: str) -> Words:
    message = f"the GradScaler lets no step through, so {names} cannot train"
    help = f"call `scaler.step(optimizer)`; if that is done, the gradients are not finite, and {_FIND_THE_NAN}"
    return Words(message, "the gradients are computed here", help)


def scheduled_to_zero(names: str) -> Words:
    message = f"this schedule keeps the learning rate at 0, so {names} cannot train"
    return Words(message, "it is stepped, and gives 0", "check its number of steps, and how often it is stepped")


def cleared(names: str, *, at: Stack) -> Words:
    return of_clearing(messages.cleared_too_soon(f"the gradients of {names}"), at)


def of_clearing(words: Words, at: Stack) -> Words:
    """`p.grad = None` clears too."""
    return words if at.is_in_call("zero_grad") else words._replace(message=words.message.replace("`zero_grad`", "this"))


def piled_up(names: str, optimizer: type) -> Words:
    words = messages.piled_up(f"the gradients of {names}")
    if issubclass(optimizer, torch.optim.LBFGS):
        words = messages.piled_up(f"the gradients of {names}", "step's closure")
        return words._replace(help="call `zero_grad()` at the start of the closure, which one step calls many times")
    return words


def piled_up_by_hand(names: str) -> Words:
    words = messages.piled_up(f"the gradients of {names}")
    return words._replace(label="this adds to the old ones", help="call the model's `zero_grad()` after each update")


def left_over(names: str, others: str) -> Words:
    message = f"this step also uses the gradients that the loss of {others} left in {names}"
    return Words(message, "both losses move the weights", "call its `zero_grad()` just before its own backward")


def rounded(names: str, *, rate: float, dtype: str, is_half: bool) -> Words:
    message = f"at a rate of {rate:g}, the updates of {names} are too small for {dtype}, and are rounded away"
    in_float32 = "keep the weights in float32, and use `torch.autocast` to compute in half precision"
    return Words(message, "the rate is set here", in_float32 if is_half else "raise the rate, or the scale of the loss")


def swapped(variables: list[str | None], held: list[str]) -> Words:
    first, second = (f"`{each}`" for each in variables) if all(variables) else ("one optimizer", "another")
    return Words(
        f"{first} and {second} are swapped: they hold {held[0]} and {held[1]}, "
        "but each steps after the loss of the other's weights",
        "named here",
        advice.for_swapped_or_left_out(first, second),
    )
