"""Lower the patterns of a `match` statement to tests and assignments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

import libcst as cst

from inplace_lint.syntax import ir, literals
from inplace_lint.syntax.lower_expressions import Lowering

# Makes a new node for the value being matched, since no IR node may appear twice.
Subject: TypeAlias = Callable[[cst.CSTNode], ir.Expr]


def lower_pattern(lowering: Lowering, node: cst.CSTNode, subject: Subject, captures: list[ir.Stmt]) -> ir.Expr | None:
    """The test that `node` makes, or None if it always matches. The names that it binds are added to `captures`."""

    def capture(name: cst.Name | None, value: Subject) -> None:
        if name is not None:
            captures.append(ir.Assign(lowering.number(name), (lowering.expression(name),), value(name)))

    def unknown(origin: cst.CSTNode) -> ir.Expr:
        return ir.Opaque(lowering.number(origin))

    def attribute(name: cst.Name) -> Subject:
        return lambda origin: ir.Attribute(lowering.number(origin), subject(origin), literals.identifier(name))

    match node:
        case cst.MatchValue() | cst.MatchSingleton():
            op = "is" if isinstance(node, cst.MatchSingleton) else "=="
            return ir.Compare(
                lowering.number(node.value), subject(node.value), (op,), (lowering.expression(node.value),)
            )
        case cst.MatchAs():
            test = None if node.pattern is None else lower_pattern(lowering, node.pattern, subject, captures)
            capture(node.name, subject)
            return test
        case cst.MatchOr():
            bound: list[ir.Stmt] = []
            tests = [lower_pattern(lowering, item.pattern, subject, bound) for item in node.patterns]
            # Which alternative gave a name its value is not known.
            captures += [
                ir.Assign(item.at, item.targets, unknown(node)) for item in bound if isinstance(item, ir.Assign)
            ]
            return None if None in tests else combine(lowering, node, "or", tests)
        case cst.MatchClass():
            check = ir.Name(lowering.number(node), "isinstance")
            lowering.summary.calls.add(check.id)
            tests = [ir.Call(lowering.number(node), check, (subject(node), lowering.expression(node.cls)), ())]
            tests += [lower_pattern(lowering, item.value, unknown, captures) for item in node.patterns]
            tests += [lower_pattern(lowering, item.pattern, attribute(item.key), captures) for item in node.kwds]
            return combine(lowering, node, "and", tests)
        case cst.MatchList() | cst.MatchTuple():
            for element in node.patterns:
                if isinstance(element, cst.MatchStar):
                    capture(element.name, unknown)
                else:
                    lower_pattern(lowering, element.value, unknown, captures)
        case cst.MatchMapping():
            for entry in node.elements:
                lower_pattern(lowering, entry.pattern, unknown, captures)
            capture(node.rest, unknown)
    return unknown(node)


def combine(
    lowering: Lowering, origin: cst.CSTNode, op: Literal["and", "or"], tests: list[ir.Expr | None]
) -> ir.Expr | None:
    """Join those of `tests` that are not None."""
    result = None
    for test in tests:
        if test is not None:
            result = test if result is None else ir.BoolOp(lowering.number(origin), op, result, test)
    return result
