"""Which files, functions and classes are worth entering on their own."""

from __future__ import annotations

import re
from functools import lru_cache

from inplace_lint.flow.numeric_relevance import may_go_non_finite
from inplace_lint.syntax import ir

TRAINING_CALLS = frozenset(("backward", "manual_backward", "zero_grad", "grad"))
_DRIVER_NAME = re.compile(r"_?(main|run|train|fit|learn)(_|$)")
_LOSS_NAME = re.compile(r"loss|criterion|penalty|objective|regulari[sz]|training_step|forward_train", re.IGNORECASE)
_BUILDER_NAME = re.compile(r"_*(init|setup|set_up|build|create|define|make|configure|prepare|construct)(?!.*weight)")
_MENTION = re.compile(r"torch|tensorflow|numpy|lightning|__main__|\.backward\(|def forward|^from \S+ import \*", re.M)
_TOP_LEVEL_CALL = re.compile(r"^(?:for |while |with |[\w.]+\()", re.M)


def may_have_entry_points(text: str) -> bool:
    """A quick test that spares a parse. A file that fails it can still be imported by one that passes."""
    return bool(_MENTION.search(text) or _TOP_LEVEL_CALL.search(text))


def trains(function: ir.Function) -> bool:
    return not TRAINING_CALLS.isdisjoint(function.calls)


@lru_cache(maxsize=8192)
def leads_to_training(function: ir.Function) -> bool:
    return trains(function) or bool(_DRIVER_NAME.match(function.name)) or "parameters" in function.calls


def is_loss(name: str) -> bool:
    return bool(_LOSS_NAME.search(name))


def is_builder(function: ir.Function) -> bool:
    """Whether a method finishes what `__init__` began, as `initialize` and `build_model` do."""
    return bool(function.assigned_attributes and _BUILDER_NAME.match(function.name)) and not trains(function)


def writes(function: ir.Function) -> bool:
    return function.writes or any(name.endswith("_") and not name.startswith("__") for name in function.calls)


def is_relevant(function: ir.Function) -> bool:
    if leads_to_training(function) or is_loss(function.name):
        return True
    return writes(function) or may_go_non_finite(function)
