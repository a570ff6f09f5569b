"""What a function's own syntax says that it may do to tensors."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache

from inplace_lint.entries.numeric_relevance import may_go_non_finite
from inplace_lint.entries.relevance import handles_tensors
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk

_PLAIN_DATA = re.compile(
    r"(^|_)(\w*masks?|ids?|idxs?|indices|lengths?|lens?|sizes?|shapes?|dims?|configs?|cfg|k?w?args|num|count(er)?s?"
    r"|names?|keys?|msg|message|layers|modules|blocks|channels|chs|stride|offsets?)(_|\d*$)"
)
_TAKES_INPLACE = re.compile(r"(?i)elu|dropout|silu|mish|hard|threshold|act|swish")
_HARMLESS_METHODS = frozenset(("requires_grad_", "share_memory_", "detach_", "clip_grad_norm_"))
_FACTORY = re.compile(r"(new_)?(empty|zeros|ones|full|randn?|arange|eye)(_like)?")
_INITIALISER = re.compile("normal|uniform|constant|zeros|ones|init")
_SIGNALS = frozenset(("inference_mode", "backward", "grad", "load_state_dict", "addcmul", "addcdiv", "addmm"))
_OWN_RANGE = ("softplus", "sigmoid", "softmax", "exp", "tanh", "relu", "clamp", "tensor")  # whatever they are given
_RANGE_SENSITIVE = frozenset(("log", "log2", "log10", "sqrt", "acos", "arccos", "asin", "arcsin", "atanh"))


@dataclass(slots=True)
class Outline:
    """`references` are the dotted names through which it may do more."""

    references: set[tuple[str, str]] = field(default_factory=set)
    writes: bool = False
    writes_plain_data: bool = False  # such as masks and indices, which only nearby code is likely to have saved
    sets_flags: bool = False
    needs_range: bool = False  # takes a log or a root of what may be a tensor


@lru_cache(maxsize=16384)
def outline(function: ir.Function) -> Outline:
    found = Outline(
        writes=not _SIGNALS.isdisjoint(function.calls), sets_flags="inplace" in function.assigned_attributes
    )
    constants: set[str] = set()
    defaults = (param.default for param in function.params if param.default is not None)
    for node in (node for part in (*defaults, *function.body) for node in walk(part)):
        if isinstance(node, ir.Name):
            found.references.add((node.id, ""))
        elif isinstance(node, ir.Attribute) and isinstance(node.value, ir.Name):
            found.references.add((node.value.id, node.attr))
        elif isinstance(node, (ir.AugAssign, ir.Assign, ir.Call)):
            found.needs_range |= isinstance(node, ir.Call) and _needs_range(node)
            found.sets_flags |= isinstance(node, ir.Call) and _sets_flag(node)
            if isinstance(node, ir.Assign) and _is_made_from_nothing(node.value):
                constants.update(target.id for target in node.targets if isinstance(target, ir.Name))
            for target in _written(node):
                is_plain = bool(_PLAIN_DATA.search(last_name(target).lower()))
                is_plain |= _is_made_from_nothing(target) or (
                    isinstance(node, ir.Call) and last_name(target) in constants
                )
                found.writes |= not is_plain
                found.writes_plain_data |= is_plain
    return found


def _is_made_from_nothing(node: ir.Expr) -> bool:
    """Such as `x.new_empty(shape).bernoulli_(p)`."""
    while isinstance(node, ir.Call):
        if _FACTORY.fullmatch(last_name(node.func)):
            return True
        node = node.func.value if isinstance(node.func, ir.Attribute) else node.func
    return False


def _written(node: ir.AugAssign | ir.Assign | ir.Call) -> list[ir.Expr]:
    if isinstance(node, ir.AugAssign):
        return [] if isinstance(node.value, (ir.Collection, ir.FString, ir.Comprehension)) else [node.target]
    if isinstance(node, ir.Assign):
        targets = (item for t in node.targets for item in (t.items if isinstance(t, ir.Collection) else (t,)))
        return [target for target in targets if isinstance(target, ir.Subscript) and not _is_text(target.index)]
    name = last_name(node.func)
    if not name.endswith("_") or name.endswith("__") or name in _HARMLESS_METHODS:
        return [keyword.value for keyword in node.keywords if keyword.name == "out"]
    if isinstance(node.func, ir.Attribute):
        return [] if last_name(node.func.value) == "init" else [node.func.value]
    return list(node.args[:1]) if not _INITIALISER.search(name) else []


def _needs_range(call: ir.Call) -> bool:
    callee = call.func
    operand = call.args[0] if call.args else callee.value if isinstance(callee, ir.Attribute) else None
    if isinstance(operand, ir.Call) and last_name(operand.func) in _OWN_RANGE:
        return False
    is_method = isinstance(callee, ir.Attribute) and last_name(callee.value) not in ("math", "np", "self", "logger")
    return is_method and last_name(callee) in _RANGE_SENSITIVE


def _sets_flag(call: ir.Call) -> bool:
    for keyword in call.keywords:
        if keyword.name in ("inplace", "max_norm") and not (
            isinstance(keyword.value, ir.Const) and not keyword.value.value
        ):
            return True
    name = last_name(call.func)
    is_given_a_flag = any(
        last_name(arg) == "inplace" or (isinstance(arg, ir.Const) and arg.value is True) for arg in call.args
    )
    # The only argument of a ReLU is its flag, whatever the author meant by it.
    return (is_given_a_flag and bool(_TAKES_INPLACE.search(name))) or (name in ("ReLU", "ReLU6") and bool(call.args))


def _is_text(index: ir.Expr) -> bool:
    return isinstance(index, ir.FString) or (isinstance(index, ir.Const) and isinstance(index.value, str))


def last_name(node: ir.Expr) -> str:
    while isinstance(node, ir.Subscript):
        node = node.value
    return node.id if isinstance(node, ir.Name) else node.attr if isinstance(node, ir.Attribute) else ""


def acts(function: ir.Function) -> bool:
    """Whether a function's own code may write to a tensor, keep a graph or leave an op's domain."""
    own = outline(function)
    if function.name == "__init__":  # its powers are scales, and its plain data is sizes
        return own.writes or own.sets_flags
    return own.writes or own.writes_plain_data or acts_on_others(function) or may_go_non_finite(function)


def acts_on_others(function: ir.Function) -> bool:
    """Whether what a function does can be a hazard because of what its caller does."""
    own = outline(function)
    if own.sets_flags or function.name == "__init__":
        return own.sets_flags
    keeps_state = function.name == "forward" and bool(function.assigned_attributes)
    is_about_tensors = handles_tensors(function) or len(function.calls) <= 1
    return (own.writes and is_about_tensors) or keeps_state or own.needs_range
