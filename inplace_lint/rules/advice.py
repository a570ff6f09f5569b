"""Help that needs no tape, which the rules and the tracer share. Names come already quoted."""

from __future__ import annotations

INPLACE_OFF = "turn `inplace` off here; the other in-place layers can stay as they are"
WITHOUT_DATA = "compute a new tensor without `.data`, so that the change is part of the graph"
NEW_VARIABLE = "keep the result in a new variable and use that, since a module's parameter cannot be assigned to"


def clone_saved(saver: str, *, is_result: bool) -> str:
    """This cures any write to a saved tensor, whoever else sees that write."""
    if is_result:
        return f"go on with a `clone()` of the result of {saver}, which keeps the saved one apart"
    return f"give {saver} a `clone()` of what it saves, which keeps the old values for its backward"


def reorder(step: str, loss: str) -> str:
    return (
        f"move {step} after the backward of {loss}, to take the gradients at the old weights; with several optimizers, "
        "pass each backward the weights that it trains as `inputs=`"
    )


def for_update(saver: str) -> str:
    return f"make this update after the backward and its step, or before {saver} runs"


def for_lookup(saver: str) -> str:
    return f"give {saver} a `clone()` of the weight; or do the lookup first, so that it uses the new one"


def for_carried(name: str) -> str:
    return (
        f"`detach()` what is kept in {name}, to keep its value while gradients stop at the start of each step; "
        "or reset it before each step, to start afresh"
    )


def for_total(name: str) -> str:
    return (
        f"the loss is made from what earlier steps left in {name}, so reset it before each step; `detach()` it only if "
        "the old values should stay in the loss, where they would train nothing"
    )


def for_swapped(first: str, second: str) -> str:
    return f"exchange {first} and {second}: each holds the weights that the other's loss trains"


def for_swapped_or_left_out(first: str, second: str) -> str:
    return f"{for_swapped(first, second)}; or, if they are right, compute each loss with its own optimizer's weights"
