"""Which files, functions and classes are worth entering on their own."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from inplace_lint.entries.numeric_relevance import may_go_non_finite
from inplace_lint.ops import table
from inplace_lint.syntax import ir

TRAINING_CALLS = frozenset(("backward", "manual_backward", "zero_grad", "grad"))
_DRIVER_NAME = re.compile(r"_?(main|run|train|fit|learn)(_|$)")
_QUERY_NAME = re.compile(r"_*(is|has|use|can|should)_|.*_(available|enabled)$")
_MODE_CALLS = frozenset((
    "no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "autocast", "checkpoint", "clone", "detach",
    "deepcopy", "eval", "requires_grad_", "contextmanager", "property", "staticmethod", "classmethod",
))  # fmt: skip
# Names of torch ops that code with no tensor in it also calls.
_EVERYDAY_WORDS = frozenset((
    "add", "all", "any", "bool", "float", "index", "int", "log", "max", "min", "range", "round", "select", "set",
    "sort", "split", "sub", "sum", "type", "values",
))  # fmt: skip
_STEP_NAME = re.compile(
    r"backward|backprop|optimi[sz]e|^step$|(grad\w*|optim\w*|train)_step|update_(param|net|weight|model)"
)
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
    if leads_to_training(function) or is_loss(function.name) or any(map(_STEP_NAME.search, function.calls)):
        return True
    return may_go_non_finite(function) or (writes(function) and (handles_tensors(function) or _takes_tensor(function)))


def _takes_tensor(function: ir.Function) -> bool:
    return any("Tensor" in (param.annotation or "") for param in function.params)


@cache
def _torch_words() -> frozenset[str]:
    containers = ("Sequential", "ModuleList", "ModuleDict", "Parameter", "Variable", "detach", "size", "no_grad")
    return frozenset(name.rpartition(".")[2] for name in (*table.names(), *containers)) - _EVERYDAY_WORDS


def handles_tensors(function: ir.Function) -> bool:
    return function.name == "forward" or not _torch_words().isdisjoint(function.calls)


def is_query(function: ir.Function) -> bool:
    return bool(_QUERY_NAME.match(function.name))


def may_alter_autograd(decorator: ir.Function) -> bool:
    return trains(decorator) or not _MODE_CALLS.isdisjoint(decorator.calls)
