"""What a function may do, from its syntax and that of all that it names, at any distance.

A hazard needs a tensor and an act: a write, a backward or an op with a limited domain. Only torch's vocabulary
counts as a sign of either. The names that a project chose play no part.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Set
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache, lru_cache
from typing import Literal, TypeAlias

from inplace_lint import conventions
from inplace_lint.interp import attributes, imports, scopes
from inplace_lint.interp.values import Class, Function, ProjectModule, Scope
from inplace_lint.ops import arithmetic, spellings, table
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, last_name, walk
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.tape.operands import ABSENT, External, Value
from inplace_lint.torchmodel import reach, tensors
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries.memo import Depended

_Body: TypeAlias = tuple[ir.Function, Scope]
_TRAINING_CALLS = frozenset(("backward", "manual_backward", "zero_grad", "grad"))
_GRAPH_CALLS = frozenset((
    "no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "autocast", "checkpoint", "clone", "detach",
    "eval", "requires_grad_",
))  # fmt: skip
_Role: TypeAlias = Literal["computes", "connects", "delegates"]
_ENTRANCES = frozenset(("__init__", "forward", "__call__"))
_DIVISORS = frozenset(("norm", "vector_norm", "std", "var", "sum", "amax", "where", "half"))  # they can give zero
_BUILTINS = frozenset(dir(builtins))
_PYTHON_METHODS = frozenset(name for kind in (str, list, dict, set, float) for name in dir(kind))


class Signs(Flag):
    NONE = 0
    TENSORS = auto()
    ACTS = auto()
    AUTOGRAD = auto()  # changes how gradients are recorded
    TRAINS = auto()
    HAZARD = TENSORS | ACTS


_TRAINING = Signs.HAZARD | Signs.AUTOGRAD | Signs.TRAINS


def trains(function: ir.Function) -> bool:
    return not _TRAINING_CALLS.isdisjoint(function.calls)


class Effects:
    """`m` is used only to look names up."""

    def __init__(self, m: TorchMachine) -> None:
        self._m = m
        self._resolved: dict[tuple[Scope, str], tuple[Signs, Value]] = {}
        m.runs_decorators = False

    def shows(
        self, wanted: Signs, path: str, node: ir.Function | ir.ClassDef, owner: ir.ClassDef | None = None
    ) -> bool:
        """Whether a function, or building and calling a class, may do all that is wanted."""
        m = self._m
        m.budget.grant(m.budget.size)
        saved = m.save()
        try:
            return self._search(wanted, imports.module_scope(m, path), node, owner)
        except (OutOfBudget, Depended):
            m.restore(saved)
            return True

    def _search(self, wanted: Signs, home: Scope, start: ir.Function | ir.ClassDef, owner: ir.ClassDef | None) -> bool:
        cls = owner and scopes.member(self._m, home, owner.name)
        classes = [cls] if isinstance(cls, Class) else []
        if isinstance(start, ir.ClassDef) and not classes:
            return True
        role = (
            self._role_of(home, start, classes) if wanted == Signs.HAZARD and isinstance(start, ir.Function) else None
        )
        if role == "delegates":  # its one callee is an entry point itself
            return False
        found = Signs.TENSORS if classes and classes[0].managed else Signs.NONE
        members = _Members()
        entrances = [body for cls in classes for body in members.add(cls)]
        pending = [(start, home)] if isinstance(start, ir.Function) else entrances
        members.postpone(entrances)
        seen, builds_a_module = {node for node, _ in pending}, False
        for node, scope in pending:
            outline = _outline(node)
            found |= outline.signs
            reached = members.read(outline.attributes)
            for name in outline.names:
                signs, value = self._resolve(scope, name)
                found |= signs
                for part in reach.callables(value):
                    if isinstance(part, Function):
                        reached.append((part.node, part.scope))
                    elif part not in members.classes:
                        builds_a_module |= part.managed
                        reached += members.add(part)
            if builds_a_module:
                found |= Signs.TENSORS
                if role == "connects":  # unless it trains, it is a factory, and the model has its own entry point
                    wanted |= Signs.TRAINS
            if wanted in found and (role != "connects" or Signs.TRAINS in found):
                return True
            fresh = dict(body for body in reached if body[0] not in seen)
            seen.update(fresh)
            pending += fresh.items()
        return wanted in found

    def _role_of(self, scope: Scope, function: ir.Function, owners: list[Class]) -> _Role:
        outline, callees = _outline(function), 0
        methods = {name for owner in owners for name in attributes.names_of(owner)}
        for name in outline.callees:
            (signs, value), last = self._resolve(scope, name), name.rpartition(".")[2]
            if Signs.TRAINS in signs:
                return "computes"
            if (
                name in _BUILTINS
                or last in _PYTHON_METHODS
                or (isinstance(value, External) and not (signs and last.islower()))
            ):
                continue
            may_be_network = value is ABSENT and last not in methods and name in outline.fed
            if signs or may_be_network:
                return "computes"
            callees += 1
        if Signs.TENSORS in outline.signs:
            return "computes"
        return "connects" if callees > 1 or outline.signs else "delegates"

    def _resolve(self, scope: Scope, dotted: str) -> tuple[Signs, Value]:
        if (scope, dotted) not in self._resolved:
            m, (first, *rest) = self._m, dotted.split(".")
            value = scopes.member(m, scope, first)
            value = imports.from_stars(m, scope, first) if value is ABSENT else value
            while rest and isinstance(value, ProjectModule):
                value = imports.module_member(m, value, rest.pop(0))
            signs = Signs.TENSORS if m.host.owns(value) else Signs.NONE
            if isinstance(value, External):
                name = ".".join((value.name, *rest))
                if name.startswith("torch.") or spellings.spelling(name):
                    signs = _signs_of_op(name.rpartition(".")[2])
                elif name.endswith(".Trainer") and m.host.is_modelled(name):
                    signs = _TRAINING
            elif isinstance(value, Class) and value.name == "Trainer" and value.scope and value.scope.is_model:
                signs = _TRAINING
            elif rest and not isinstance(value, (Function, Class)):
                signs = _signs_of_method(rest[-1])
            self._resolved[scope, dotted] = signs, value
        return self._resolved[scope, dotted]


class _Members:
    """Matches the attributes that a search has seen read with the methods of the classes that it has met."""

    def __init__(self) -> None:
        self.classes: set[Class] = set()
        self._read: set[str] = set()
        self._unread: dict[str, list[_Body]] = {}

    def add(self, cls: Class) -> list[_Body]:
        """Meet a class. Gives the methods that may run."""
        found: list[_Body] = []
        for ancestor in cls.mro:
            scope = ancestor.scope
            if scope and scope.parent and scope.pending and not scope.is_model and ancestor not in self.classes:
                for name, statements in scope.pending.items():
                    methods = [(it, scope.parent) for it in statements if isinstance(it, ir.Function)]
                    may_run = name in self._read or name in _ENTRANCES
                    (found if may_run else self._unread.setdefault(name, [])).extend(methods)
        self.classes.update(cls.mro)
        return found

    def postpone(self, methods: list[_Body]) -> None:
        for body in methods:
            self._unread.setdefault(body[0].name, []).append(body)

    def read(self, names: Set[str]) -> list[_Body]:
        self._read |= names
        return [body for name in sorted(self._unread.keys() & names) for body in self._unread.pop(name)]


@dataclass(frozen=True, slots=True)
class _Outline:
    """A function's own signs, the dotted `names` that it calls or hands on, and the `attributes` that it reads."""

    signs: Signs
    names: tuple[str, ...] = ()
    attributes: frozenset[str] = frozenset()
    callees: tuple[str, ...] = ()  # one for each call
    fed: frozenset[str] = frozenset()  # those that are given more than constants


@lru_cache(maxsize=16384)
def _outline(function: ir.Function) -> _Outline:
    if trains(function):
        return _Outline(_TRAINING)
    signs = Signs.TENSORS if any("Tensor" in (param.annotation or "") for param in function.params) else Signs.NONE
    if "/" in function.operators and not _DIVISORS.isdisjoint(function.calls):
        signs |= Signs.ACTS
    names: dict[str, None] = {}
    read: set[str] = set()
    callees: list[str] = []
    fed: set[str] = set()
    own = {param.name for param in function.params}
    for param in function.params:  # an entry point may be given an object of such a class
        if param.default is not None and conventions.FOR_INFERENCE.search(param.name):
            names.update(dict.fromkeys(re.findall(r"\w+", param.annotation or "")))
    defaults = (param.default for param in function.params if param.default is not None)
    for node in (node for part in (*defaults, *function.body) for node in walk(part)):
        if isinstance(node, ir.Name):
            if node.id not in own:
                names[node.id] = None
        elif isinstance(node, ir.Attribute):
            read.add(node.attr)
        elif isinstance(node, ir.Call):
            callees.append(dotted_name(node))
            if not all(isinstance(it, ir.Const) for it in (*node.args, *(it.value for it in node.keywords))):
                fed.add(callees[-1])
            if _asks_for_a_write(node):
                signs |= Signs.ACTS
        elif _acts(node, is_constructor=function.name == "__init__"):
            signs |= Signs.ACTS
    if not read.isdisjoint(("requires_grad", "grad", "parameters")):
        signs |= Signs.TENSORS
    return _Outline(signs, tuple(dict.fromkeys((*names, *callees))), frozenset(read), tuple(callees), frozenset(fed))


def _asks_for_a_write(call: ir.Call) -> bool:
    flags = [keyword.value for keyword in call.keywords if keyword.name in ("out", "inplace", "max_norm")]
    name = last_name(call)
    if (row := table.row(f"torch.nn.{name}")) and row.layer and "inplace" in row.layer.options[: len(call.args)]:
        flags.append(call.args[row.layer.options.index("inplace")])
    is_on = any(not isinstance(flag, ir.Const) or flag.value for flag in flags)
    return is_on or name in ("step", "load_state_dict", "inference_mode")


def _acts(node: ir.Node, *, is_constructor: bool) -> bool:
    match node:
        case ir.AugAssign(value=value):
            return not isinstance(value, (ir.Collection, ir.FString, ir.Comprehension)) and not _is_text(value)
        case ir.Assign(targets=targets):
            parts = (part for target in targets for part in getattr(target, "items", (target,)))
            return any(_is_written(part) for part in parts)
        case ir.BinOp(op="**", left=left, right=right) if not is_constructor:  # there, it is a scale
            return not isinstance(left, ir.Const) and not (isinstance(right, ir.Const) and type(right.value) is int)
    return False


def _is_written(target: ir.Expr) -> bool:
    if isinstance(target, ir.Attribute):
        return target.attr in ("data", "inplace")
    return isinstance(target, ir.Subscript) and not _is_text(target.index)


def _is_text(node: ir.Expr) -> bool:
    return isinstance(node, ir.FString) or (isinstance(node, ir.Const) and isinstance(node.value, str))


@cache
def _signs_of_op(name: str) -> Signs:
    signs = Signs.TENSORS | (Signs.AUTOGRAD if name in _GRAPH_CALLS else Signs.NONE)
    if name.endswith("_") and not name.endswith("__") and name not in ("requires_grad_", "share_memory_"):
        return signs | Signs.ACTS | Signs.AUTOGRAD
    return signs | Signs.ACTS if arithmetic.kind_of(name) in arithmetic.LIMITED_DOMAINS else signs


def _signs_of_method(name: str) -> Signs:
    return _signs_of_op(name) if tensors.is_method(name) and name not in _PYTHON_METHODS else Signs.NONE


def computes(function: ir.Function) -> bool:
    """Whether a function's own code may write, or run an op."""
    ops = {name for name in function.calls if _signs_of_method(name)} - {"requires_grad_"}
    return bool(ops or function.writes or function.operators)


@lru_cache(maxsize=1024)
def writes_to_arguments(function: ir.Function) -> bool:
    params = {param.name for param in function.params}
    for node in walk(function):
        match node:
            case ir.AugAssign(target=target) | ir.Assign(targets=(ir.Subscript() as target,)):
                if dotted_name(getattr(target, "value", target)) in params:
                    return True
            case ir.Call() if _asks_for_a_write(node) or (Signs.ACTS | Signs.AUTOGRAD) in _signs_of_method(
                last_name(node)
            ):
                return True
    return False
