"""Lower a libcst module to the IR, statement by statement."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import libcst as cst

from inplace_lint.syntax import ir, literals
from inplace_lint.syntax.lower_expressions import OPERATORS, Lowering
from inplace_lint.syntax.lower_patterns import combine, lower_pattern
from inplace_lint.syntax.ordinals import Origins
from inplace_lint.syntax.walk import dotted_name

_Block: TypeAlias = tuple[ir.Stmt, ...]


def lower(tree: cst.Module) -> tuple[ir.Module, Origins]:
    """The IR of `tree`, and the libcst node behind each ordinal."""
    lowering = Lowering()
    return ir.Module(lowering.number(tree), _statements(lowering, tree.body)), lowering.origins


def _statements(lowering: Lowering, nodes: Iterable[cst.CSTNode]) -> _Block:
    block: list[ir.Stmt] = []
    for node in nodes:
        handler = _STATEMENTS.get(type(node))
        if handler is None:  # `pass` and type aliases have none
            continue
        if lowering.prefix is not None and (name := _name_assigned(node)):
            with lowering.definition(name):
                block += handler(lowering, node)
        else:
            block += handler(lowering, node)
    return tuple(block)


def _name_assigned(node: cst.CSTNode) -> str | None:
    target = node.target if type(node) is cst.AnnAssign else None
    if type(node) is cst.Assign:
        target = node.targets[0].target
    return target.value if type(target) is cst.Name else None


def _suite(lowering: Lowering, node: cst.BaseSuite) -> _Block:
    return lowering.nested(lambda: _statements(lowering, node.body))


def _clause(lowering: Lowering, node: cst.If | cst.Else | cst.Finally | None) -> _Block:
    if node is None:
        return ()
    return lowering.nested(lambda: _if(lowering, node)) if type(node) is cst.If else _suite(lowering, node.body)


def _function(lowering: Lowering, node: cst.FunctionDef) -> _Block:
    name = literals.identifier(node.name)
    with lowering.definition(name):
        return (lowering.function(node, name, node.decorators, lambda: _suite(lowering, node.body)),)


def _class(lowering: Lowering, node: cst.ClassDef) -> _Block:
    name = literals.identifier(node.name)
    with lowering.definition(name, is_class=True):
        return (_named_class(lowering, node, name),)


def _named_class(lowering: Lowering, node: cst.ClassDef, name: str) -> ir.ClassDef:
    at = lowering.number(node)
    decorators = tuple([lowering.expression(item.decorator) for item in node.decorators])
    bases: list[ir.Expr] = []
    for base in node.bases:
        value = lowering.expression(base.value)
        bases.append(ir.Starred(lowering.number(base), value) if base.star else value)
    keywords = [
        ir.Keyword(lowering.number(it), literals.identifier(it.keyword), lowering.expression(it.value))
        for it in node.keywords
        if it.keyword
    ]
    return ir.ClassDef(at, name, tuple(bases), _suite(lowering, node.body), decorators, tuple(keywords))


def _evaluate(lowering: Lowering, node: cst.Expr) -> _Block:
    if type(node.value) is cst.SimpleString:
        return ()
    at = lowering.number(node)
    value = lowering.expression(node.value)
    return () if isinstance(value, (ir.Const, ir.Dots, ir.Opaque)) else (ir.Evaluate(at, value),)


def _assign(lowering: Lowering, node: cst.Assign) -> _Block:
    at = lowering.number(node)
    targets = tuple([lowering.target(item.target) for item in node.targets])
    return (ir.Assign(at, targets, lowering.expression(node.value)),)


def _declare(lowering: Lowering, node: cst.AnnAssign) -> _Block:
    at = lowering.number(node)
    target = lowering.expression(node.target) if node.value is None else lowering.target(node.target)
    return (
        ir.Declare(at, target, literals.annotation_text(node.annotation.annotation), lowering.optional(node.value)),
    )


def _augment(lowering: Lowering, node: cst.AugAssign) -> _Block:
    op = OPERATORS[type(node.operator)]
    lowering.summary.writes = True
    lowering.summary.operators.add(op)
    return (ir.AugAssign(lowering.number(node), op, lowering.target(node.target), lowering.expression(node.value)),)


def _delete(lowering: Lowering, node: cst.Del) -> _Block:
    def flatten(target: ir.Expr) -> tuple[ir.Expr, ...]:
        if isinstance(target, ir.Collection):
            return tuple(leaf for item in target.items for leaf in flatten(item))
        return (target,)

    return (ir.Delete(lowering.number(node), flatten(lowering.expression(node.target))),)


def _if(lowering: Lowering, node: cst.If) -> _Block:
    at = lowering.number(node)
    test = lowering.expression(node.test)
    return (ir.If(at, test, _suite(lowering, node.body), _clause(lowering, node.orelse)),)


def _for(lowering: Lowering, node: cst.For) -> _Block:
    at = lowering.number(node)
    target = lowering.target(node.target)
    iterable = lowering.expression(node.iter)
    return (ir.For(at, target, iterable, _suite(lowering, node.body), _clause(lowering, node.orelse)),)


def _while(lowering: Lowering, node: cst.While) -> _Block:
    at = lowering.number(node)
    test = lowering.expression(node.test)
    return (ir.While(at, test, _suite(lowering, node.body), _clause(lowering, node.orelse)),)


def _with(lowering: Lowering, node: cst.With, first: int = 0) -> _Block:
    item = node.items[first]
    at = lowering.number(node)
    manager = lowering.expression(item.item)
    target = None if item.asname is None else lowering.target(item.asname.name)
    is_last = first + 1 == len(node.items)
    body = _suite(lowering, node.body) if is_last else lowering.nested(lambda: _with(lowering, node, first + 1))
    if dotted_name(manager) in ("suppress", "contextlib.suppress"):
        return (ir.Try(at, body, ((),), (), (), _modules_imported(body)),)
    return (ir.With(at, manager, target, body),)


def _try(lowering: Lowering, node: cst.Try | cst.TryStar) -> _Block:
    at = lowering.number(node)
    body = _suite(lowering, node.body)
    handlers = tuple([_suite(lowering, handler.body) for handler in node.handlers])
    orelse, final = _clause(lowering, node.orelse), _clause(lowering, node.finalbody)
    return (ir.Try(at, body, handlers, orelse, final, _modules_imported(body)),)


def _modules_imported(body: _Block) -> tuple[str, ...]:
    imports = (statement for statement in body if isinstance(statement, (ir.Import, ir.ImportFrom)))
    return tuple(dict.fromkeys("." * getattr(statement, "level", 0) + statement.module for statement in imports))


def _match(lowering: Lowering, node: cst.Match) -> _Block:
    at = lowering.number(node)

    def subject(origin: cst.CSTNode) -> ir.Expr:
        return ir.Name(lowering.number(origin), f"<match {at}>")

    def cases(first: int) -> _Block:
        if first == len(node.cases):
            return ()
        case = node.cases[first]
        captures: list[ir.Stmt] = []
        test = lower_pattern(lowering, case.pattern, subject, captures)
        test = combine(lowering, case, "and", [test, lowering.optional(case.guard)])
        body = _suite(lowering, case.body)
        if test is None:
            return (*captures, *body)
        orelse = lowering.nested(lambda: cases(first + 1))
        if case.guard is None:
            return (ir.If(lowering.number(case), test, (*captures, *body), orelse),)
        return (*captures, ir.If(lowering.number(case), test, body, cases(first + 1)))  # the guard reads the captures

    return (ir.Assign(at, (subject(node.subject),), lowering.expression(node.subject)), *cases(0))


def _alias(node: cst.ImportAlias) -> str | None:
    return None if node.asname is None else literals.dotted_name(node.asname.name)


def _number_import(lowering: Lowering, node: cst.CSTNode, name: str) -> int:
    with lowering.definition(name):
        return lowering.number(node)


def _import(lowering: Lowering, node: cst.Import | cst.LazyImport) -> _Block:
    modules = [(literals.dotted_name(item.name), _alias(item)) for item in node.names]
    return tuple([ir.Import(_number_import(lowering, node, module), module, alias) for module, alias in modules])


def _import_from(lowering: Lowering, node: cst.ImportFrom | cst.LazyImportFrom) -> _Block:
    module = literals.dotted_name(node.module)
    level = len(node.relative)
    if isinstance(node.names, cst.ImportStar):
        return (ir.ImportFrom(_number_import(lowering, node, module), module, level, "*", None),)
    names = [(literals.dotted_name(item.name), _alias(item)) for item in node.names]
    return tuple(
        [ir.ImportFrom(_number_import(lowering, node, name), module, level, name, alias) for name, alias in names]
    )


def _outer(lowering: Lowering, node: cst.Global | cst.Nonlocal) -> _Block:
    names = tuple([literals.identifier(item.name) for item in node.names])
    return (ir.Outer(lowering.number(node), names, type(node) is cst.Global),)


_STATEMENTS: dict[type[cst.CSTNode], Callable[[Lowering, Any], _Block]] = {
    cst.SimpleStatementLine: lambda lowering, node: _statements(lowering, node.body),
    cst.FunctionDef: _function,
    cst.ClassDef: _class,
    cst.Expr: _evaluate,
    cst.Assign: _assign,
    cst.AnnAssign: _declare,
    cst.AugAssign: _augment,
    cst.Del: _delete,
    cst.Return: lambda lowering, node: (ir.Return(lowering.number(node), lowering.optional(node.value)),),
    cst.Raise: lambda lowering, node: (ir.Raise(lowering.number(node)),),
    cst.Break: lambda lowering, node: (ir.Break(lowering.number(node)),),
    cst.Continue: lambda lowering, node: (ir.Continue(lowering.number(node)),),
    cst.Assert: lambda lowering, node: (ir.Assert(lowering.number(node), lowering.expression(node.test)),),
    cst.If: _if,
    cst.For: _for,
    cst.While: _while,
    cst.With: _with,
    cst.Try: _try,
    cst.TryStar: _try,
    cst.Match: _match,
    cst.Import: _import,
    cst.ImportFrom: _import_from,
    cst.LazyImport: _import,
    cst.LazyImportFrom: _import_from,
    cst.Global: _outer,
    cst.Nonlocal: _outer,
}
