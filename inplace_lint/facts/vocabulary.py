"""What the last name of a call means in torch's own vocabulary."""

from __future__ import annotations

from functools import cache

from inplace_lint.ops import arithmetic, table
from inplace_lint.ops.schema import RESULT, Row
from inplace_lint.syntax import ir

BACKWARDS = frozenset(("backward", "manual_backward", "update_params", "grad"))
CUTS = frozenset((
    "detach", "detach_", "item", "numpy", "tolist", "tensor", "new_tensor", "Tensor", "FloatTensor", "Variable",
    "no_grad", "set_grad_enabled", "argmax", "argmin", "round", "floor", "ceil", "sign", "checkpoint", "Parameter",
))  # fmt: skip
SWITCHES = frozenset((
    "no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "autocast", "checkpoint", "clone", "detach",
    "eval", "requires_grad_",
))  # fmt: skip
# Their scalars are keyword-only, so any further positional argument is the overload from before torch 1.5.
TENSOR_COUNTS = {"add": 2, "sub": 2} | dict.fromkeys(
    ("addcmul", "addcdiv", "addmm", "addmv", "addr", "addbmm", "baddbmm"), 3
)
_NOT_WRITES = frozenset(("requires_grad_", "share_memory_", "detach_"))
_OPERATOR_WRITES = frozenset(("iadd", "isub", "imul", "itruediv", "setitem", "load_state_dict"))
_PYTHON_METHODS = frozenset(name for kind in (str, list, dict, set, float) for name in dir(kind))


def trains(function: ir.Function) -> bool:
    return not BACKWARDS.isdisjoint(function.calls) or "zero_grad" in function.calls


def computes(function: ir.Function) -> bool:
    """Whether a function's own code may write, or run an op."""
    return bool(function.writes or function.operators) or any(map(is_tensor_method, function.calls - _NOT_WRITES))


@cache
def _rows(name: str) -> tuple[Row, ...]:
    rows = (table.row(prefix + name) for prefix in ("torch.", "Tensor.", "torch.nn.functional.", "torch.nn."))
    return tuple(row for row in rows if row is not None)


@cache
def is_tensor_method(name: str) -> bool:
    return name not in _PYTHON_METHODS and (table.row(f"Tensor.{name}") is not None or name in ("detach", "backward"))


@cache
def writes(name: str) -> bool:
    """A method with no row counts too, unless it is private or special."""
    has_the_suffix = name.endswith("_") and not name.endswith("__") and name not in _NOT_WRITES
    return has_the_suffix or name.strip("_") in _OPERATOR_WRITES


@cache
def leaves_result_free(name: str) -> bool:
    """Whether every op of this name gives new memory, or writes, and does not save its result."""
    forms = [form for row in _rows(name) for form in row.forms]
    return bool(forms) and all(
        (form.result == "fresh" or form.writes) and not any(slot.startswith(RESULT) for slot in form.saves)
        for form in forms
    )


@cache
def may_alias(name: str) -> bool:
    """Unknown code may return its argument too."""
    forms = [form for row in _rows(name) for form in row.forms]
    return not forms or any(form.result not in ("fresh", "python") for form in forms)


@cache
def place_of_inplace(name: str) -> int | None:
    """Which positional argument of a layer or a function is its `inplace`."""
    for row in _rows(name):
        params = row.layer.options if row.layer else row.params
        if "inplace" in params:
            return params.index("inplace")
    return None


@cache
def domain_of(name: str) -> arithmetic.Family | None:
    return arithmetic.LIMITED_DOMAINS.get(arithmetic.kind_of(name) or "")


@cache
def is_reduction(name: str) -> bool:
    return name in ("mean", "sum") or (bool(_rows(name)) and name.endswith(("_loss", "entropy", "_logits", "kl_div")))
