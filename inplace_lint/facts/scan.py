"""Read the statements of one definition, and find its suspects."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from inplace_lint import conventions
from inplace_lint.facts import vocabulary
from inplace_lint.facts.records import (
    ANY,
    BOX,
    DATA,
    DECORATES,
    DERIVED,
    EPSILON,
    FRESH,
    GIVEN,
    HELD,
    TENSOR,
    WEIGHT,
    Facts,
    Sort,
)
from inplace_lint.facts.sorts import Reader, root_of
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name

_MAX_REREAD_DEPTH = 4  # each loop around a statement can double the times that it is read
_CONTAINER_TYPE = re.compile(r"(Optional\[)?(\w+\.)?([Dd]ict|[Ll]ist|MutableMapping|ndarray)\b")
_INTEGER_OPERATORS = frozenset(("//", "<<", ">>"))


@per_node
def facts_of(node: ir.Node) -> Facts:
    """Of a function, of the top level of a module or a class, or of one statement there."""
    scan = _Scan(node)
    if isinstance(node, ir.Function):
        scan.enter(node)
    scan.block(node.body if isinstance(node, (ir.Function, ir.ClassDef, ir.Module)) else (node,))
    return scan.facts()


class _Scan(Reader):
    """Follows the sort of each variable through branches and loops."""

    def __init__(self, node: ir.Node) -> None:
        super().__init__(is_constructor=getattr(node, "name", "") == "__init__" or isinstance(node, ir.ClassDef))
        self._is_function = isinstance(node, ir.Function)
        self._imports: list[ir.Import | ir.ImportFrom] = []
        self._nested: dict[ir.Function, Facts] = {}
        self._reductions: set[str] = set()
        self._reduces = False

    def enter(self, function: ir.Function) -> None:
        self.statement = function
        for decorator in function.decorators:
            self.read(decorator)
            self.grad_is_off |= last_name(decorator) in ("no_grad", "inference_mode")
        self.names = dict.fromkeys(self.names, DECORATES)
        for param in function.params:
            if param.default is not None:
                self.read(param.default)
            if param.name == "inplace" and getattr(param.default, "value", None) is True:
                self.note("flag", param)
            self.variables[param.name] = _sort_of(param)
            self.uses_tensors |= "Tensor" in (param.annotation or "")
            if getattr(param.default, "value", ...) is None:  # a model is also run with an object of this class
                self.names.update(dict.fromkeys(re.findall(r"\w+", param.annotation or ""), 0))

    def facts(self) -> Facts:
        suspects = tuple(self.suspects.values())
        if self.selects:  # `torch.where(ok, a / b, 0)` hides the division from the value, and not from the gradient
            suspects = tuple(replace(suspect, is_opt_in=False) for suspect in suspects)
        live = [suspect for suspect in suspects if not suspect.cleared]
        for inner in self._nested.values():
            live += inner.live
            self._imports += inner.imports
            self.uses_tensors |= inner.uses_tensors
            self.calls_a_value |= inner.calls_a_value
            self.passed_to_values |= inner.passed_to_values
            for own, theirs in (
                (self.names, inner.names),
                (self.attributes, inner.attributes),
                (self.members, inner.members),
            ):
                own.update({name: sort | HELD | own.get(name, 0) for name, sort in theirs.items()})
        return Facts(
            suspects=suspects,
            live=tuple(live),
            names=self.names,
            attributes=self.attributes,
            members=self.members,
            imports=tuple(self._imports),
            uses_tensors=self.uses_tensors,
            calls_a_value=self.calls_a_value,
            passed_to_values=self.passed_to_values,
            reduces=self._reduces,
        )

    def block(self, body: Iterable[ir.Node]) -> None:
        for statement in body:
            if (read := _STATEMENTS.get(type(statement))) is not None:
                self.statement = statement
                read(self, statement)

    def _join(self, other: dict[str, Sort]) -> None:
        variables = self.variables
        for name, sort in other.items() - variables.items():
            variables[name] = sort | variables.get(name, ANY if "." in name else 0)

    def _assign(self, node: ir.Assign) -> None:
        sort = self.read(node.value)
        for target in node.targets:
            self._bind(target, sort if len(node.targets) == 1 else self.used(sort), node.value)

    def _declare(self, node: ir.Declare) -> None:
        if node.value is not None:
            self._bind(node.target, self.read(node.value), node.value)

    def _bind(self, target: ir.Expr, sort: Sort, value: ir.Expr) -> None:
        if type(target) is ir.Subscript:
            self._assign_item(target, value)
        elif type(target) is ir.Attribute:
            self._assign_attribute(target, sort, value)
        else:
            self.bind(target, sort)
            if type(target) is ir.Name and self._is_reduced(value):
                self._reductions.add(target.id)

    def _assign_item(self, target: ir.Subscript, value: ir.Expr) -> None:
        self.read(target.index)
        self.note_selection(self.statement, value)
        owner = self.peek(target.value)
        if _is_text(target.index) or not owner & TENSOR:
            self.note("write", self.statement, cleared="it fills a list, a dict or an array")
        else:
            self.note_write(self.statement, target.value, owner)
        if root_of(target) == "self" and not self.is_constructor:
            self.note("store", self.statement)

    def _assign_attribute(self, target: ir.Attribute, sort: Sort, value: ir.Expr) -> None:
        owner = self.read(target.value)
        if target.attr == "data":
            self.note_write(self.statement, target, owner)
        elif target.attr == "inplace" and root_of(target) != "self":
            self.note("flag", self.statement)
        elif self._may_keep_a_graph(sort, value):
            self.note("store", self.statement)
        if type(target.value) is ir.Name:
            self.variables[f"{target.value.id}.{target.attr}"] = self.used(sort)

    def _may_keep_a_graph(self, sort: Sort, value: ir.Expr) -> bool:
        """A constructor can keep one that it computed from weights, or hide layers in a plain list."""
        if self.is_constructor:
            return bool(sort & BOX or (sort & WEIGHT and last_name(value) != "Parameter"))
        return bool(sort & DATA) and last_name(value) not in ("detach", "data", "item")

    def _augment(self, node: ir.AugAssign) -> None:
        operand = self.read(node.value)
        target = node.target
        before = self.peek(target)
        if (
            node.op in _INTEGER_OPERATORS
            or _is_text(node.value)
            or type(node.value) in (ir.Collection, ir.Comprehension)
        ):
            self.note("write", node, cleared="it changes a number, a text or a list")
            after = before | (BOX if operand & DATA else 0)
        elif type(target) is ir.Attribute and node.op == "+" and getattr(node.value, "value", None) == 1:
            self.note("store", node)  # a counter, which only its own class can have saved
            return
        else:
            self.note_write(node, target, before)
            after = before | (operand & (DERIVED | WEIGHT)) | (FRESH if operand & TENSOR else 0)
        self.note_arithmetic(node, node.op, before, operand, node.value)
        if type(target) is ir.Name:
            self.variables[target.id] = self.used(after) if node.op == "**" else after

    def _evaluate(self, node: ir.Evaluate) -> None:
        self.read(node.value)

    def _return(self, node: ir.Return) -> None:
        if node.value is not None:
            self.read(node.value)
            self._reduces |= self._is_reduced(node.value)

    def _is_reduced(self, node: ir.Expr) -> bool:
        if type(node) is ir.BinOp:
            sides = [side for side in (node.left, node.right) if type(side) not in (ir.Const, ir.Attribute)]
            return bool(sides) and all(map(self._is_reduced, sides[:1] if node.op == "/" else sides))
        if type(node) is ir.UnaryOp:
            return self._is_reduced(node.operand)
        if type(node) is ir.Call:
            name = last_name(node)
            is_partial = name in ("mean", "sum") and (node.keywords or len(node.args) > (root_of(node) == "torch"))
            return vocabulary.is_reduction(name) and not is_partial
        return type(node) is ir.Name and node.id in self._reductions

    def _if(self, node: ir.If) -> None:
        self.read(node.test)
        before = dict(self.variables)
        self.block(node.body)
        after = self.variables
        self.variables = before
        self.block(node.orelse)
        if not (node.body and type(node.body[-1]) in (ir.Return, ir.Raise)):
            self._join(after)

    def _loop(self, node: ir.For | ir.While) -> None:
        element = self.element_of(self.read(node.iterable)) if type(node) is ir.For else 0
        self.loops += 1
        for _ in range(2):
            if self.loops > _MAX_REREAD_DEPTH:
                self.variables = {name: sort | ANY for name, sort in self.variables.items()}
            before = dict(self.variables)
            self.statement = node
            if isinstance(node, ir.For):
                self.bind(node.target, element)
            else:
                self.read(node.test)
            self.block(node.body)
            self._join(before)
            if self.loops > _MAX_REREAD_DEPTH or before.items() <= self.variables.items():
                break
        self.loops -= 1
        self.block(node.orelse)

    def _with(self, node: ir.With) -> None:
        self.read(node.manager)
        if node.target is not None:
            self.bind(node.target, ANY)
        before = self.grad_is_off
        manager = last_name(node.manager)
        self.grad_is_off = manager in ("no_grad", "inference_mode") or (before and "grad" not in manager)
        self.block(node.body)
        self.grad_is_off = before

    def _try(self, node: ir.Try) -> None:
        for body in (node.body, *node.handlers, node.orelse, node.final):
            before = dict(self.variables)
            self.block(body)
            self._join(before)

    def _define(self, node: ir.Function | ir.ClassDef) -> None:
        """What a function defines runs with its variables. The definitions of a module or a class stand alone."""
        if not self._is_function:
            return
        self.has_closures = True
        self.variables = {name: self.used(sort) for name, sort in self.variables.items()}
        for inner in (node,) if isinstance(node, ir.Function) else node.body:
            if isinstance(inner, ir.Function):
                self._nested[inner] = facts_of(inner)
        for base in getattr(node, "bases", ()):
            self.read(base)

    def _import(self, node: ir.Import | ir.ImportFrom) -> None:
        self._imports.append(node)

    def _outer(self, node: ir.Outer) -> None:
        self.note("store", node)


def _sort_of(param: ir.Param) -> Sort:
    annotation = param.annotation or ""
    if param.name in ("self", "cls"):
        return ANY
    if conventions.SCALAR_TYPE.fullmatch(annotation) or type(getattr(param.default, "value", None)) in (bool, str):
        return EPSILON if conventions.EPSILON.search(param.name) else 0
    if param.kind in ("star", "double_star") or _CONTAINER_TYPE.match(annotation):
        return BOX | GIVEN | DERIVED
    return ANY | (EPSILON if conventions.EPSILON.search(param.name) else GIVEN | DERIVED)


def _is_text(node: ir.Node) -> bool:
    return type(node) is ir.FString or (type(node) is ir.Const and isinstance(node.value, str))


_STATEMENTS: dict[type, Callable[[_Scan, Any], None]] = {
    ir.Assign: _Scan._assign,
    ir.Declare: _Scan._declare,
    ir.AugAssign: _Scan._augment,
    ir.Evaluate: _Scan._evaluate,
    ir.Return: _Scan._return,
    ir.If: _Scan._if,
    ir.For: _Scan._loop,
    ir.While: _Scan._loop,
    ir.With: _Scan._with,
    ir.Try: _Scan._try,
    ir.Function: _Scan._define,
    ir.ClassDef: _Scan._define,
    ir.Import: _Scan._import,
    ir.ImportFrom: _Scan._import,
    ir.Outer: _Scan._outer,
}
