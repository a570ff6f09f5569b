"""Lower libcst's expressions to the IR.

Dispatch is one dictionary look-up on the node's type: libcst's nodes are abstract base classes, so a failing
`isinstance` on them is slow, and its visitors cost several times the parse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import libcst as cst
from msgspec import Struct, field

from inplace_lint.syntax import ir, literals
from inplace_lint.syntax.nesting import MAX_DEPTH
from inplace_lint.syntax.ordinals import SERIES, Origins

T = TypeVar("T")

_KEYWORD_CONSTANTS = {"True": True, "False": False, "None": None}
_WRITING_KEYWORDS = ("out", "inplace")

# fmt: off
OPERATORS: dict[type[cst.CSTNode], str] = {
    cst.Add: "+", cst.Subtract: "-", cst.Multiply: "*", cst.Divide: "/", cst.FloorDivide: "//", cst.Modulo: "%",
    cst.Power: "**", cst.MatrixMultiply: "@", cst.LeftShift: "<<", cst.RightShift: ">>",
    cst.BitOr: "|", cst.BitAnd: "&", cst.BitXor: "^",
    cst.AddAssign: "+", cst.SubtractAssign: "-", cst.MultiplyAssign: "*", cst.DivideAssign: "/",
    cst.FloorDivideAssign: "//", cst.ModuloAssign: "%", cst.PowerAssign: "**", cst.MatrixMultiplyAssign: "@",
    cst.LeftShiftAssign: "<<", cst.RightShiftAssign: ">>",
    cst.BitOrAssign: "|", cst.BitAndAssign: "&", cst.BitXorAssign: "^",
    cst.Minus: "-", cst.Plus: "+", cst.BitInvert: "~", cst.Not: "not",
    cst.Equal: "==", cst.NotEqual: "!=", cst.LessThan: "<", cst.LessThanEqual: "<=",
    cst.GreaterThan: ">", cst.GreaterThanEqual: ">=",
    cst.Is: "is", cst.IsNot: "is not", cst.In: "in", cst.NotIn: "not in",
}
# fmt: on


class TooDeepError(Exception):
    """The IR would be more than `MAX_DEPTH` deep."""


class Summary(Struct):
    """The last fields of the `ir.Function` that is being lowered."""

    calls: set[str] = field(default_factory=set)
    assigned_attributes: set[str] = field(default_factory=set)
    writes: bool = False
    operators: set[str] = field(default_factory=set)
    is_generator: bool = False


class Lowering:
    """The state of one file's lowering. `origins[at]` is the libcst node behind the IR node `at`."""

    __slots__ = ("depth", "origins", "prefix", "series", "summary")

    def __init__(self) -> None:
        self.origins = Origins()
        self.series = self.origins.series("")
        self.prefix: str | None = ""  # the classes around what is being lowered, or None in a function
        self.summary = Summary()
        self.depth = 0

    def number(self, node: cst.CSTNode) -> int:
        """A new ordinal, which leads back to `node`."""
        index, nodes = self.series
        nodes.append(node)
        return (len(nodes) - 1) * SERIES + index

    @contextmanager
    def definition(self, name: str, *, is_class: bool = False) -> Iterator[None]:
        """Number what a file or a class defines under a name apart from the rest."""
        series = self.series
        prefix = self.prefix
        if prefix is not None:
            self.series = self.origins.series(prefix + name)
            self.prefix = f"{prefix}{name}." if is_class else None
        yield
        self.series, self.prefix = series, prefix

    def expression(self, node: cst.CSTNode) -> ir.Expr:
        depth = self.depth
        if depth >= MAX_DEPTH:
            raise TooDeepError
        self.depth = depth + 1
        result = _EXPRESSIONS.get(type(node), _opaque)(self, node)
        self.depth = depth
        return result

    def nested(self, lower: Callable[[], T]) -> T:
        """Call `lower` for something that lies one level deeper in the IR."""
        if self.depth >= MAX_DEPTH:
            raise TooDeepError
        self.depth += 1
        result = lower()
        self.depth -= 1
        return result

    def optional(self, node: cst.CSTNode | None) -> ir.Expr | None:
        return None if node is None else self.expression(node)

    def target(self, node: cst.CSTNode) -> ir.Expr:
        """An expression that is assigned to."""
        target = self.expression(node)
        self._note_target(target)
        return target

    def _note_target(self, target: ir.Expr) -> None:
        if type(target) is ir.Attribute:
            self.summary.assigned_attributes.add(target.attr)
        elif type(target) is ir.Subscript:
            self.summary.writes = True
        elif type(target) is ir.Starred:
            self._note_target(target.value)
        elif type(target) is ir.Collection:
            for item in target.items:
                self._note_target(item)

    def function(
        self,
        node: cst.FunctionDef | cst.Lambda,
        name: str,
        decorators: Sequence[cst.Decorator],
        lower_body: Callable[[], tuple[ir.Stmt, ...]],
    ) -> ir.Function:
        at = self.number(node)
        lowered_decorators = tuple([self.expression(item.decorator) for item in decorators])
        params = self._params(node.params)
        outer = self.summary
        inner = Summary()
        self.summary = inner
        body = lower_body()
        self.summary = outer
        outer.calls |= inner.calls
        outer.assigned_attributes |= inner.assigned_attributes
        outer.writes |= inner.writes
        outer.operators |= inner.operators
        return ir.Function(
            at,
            name,
            params,
            body,
            lowered_decorators,
            frozenset(inner.calls),
            frozenset(inner.assigned_attributes),
            inner.writes,
            frozenset(inner.operators),
            inner.is_generator,
        )

    def _params(self, node: cst.Parameters) -> tuple[ir.Param, ...]:
        params = [self._param(param, "positional") for param in (*node.posonly_params, *node.params)]
        if type(node.star_arg) is cst.Param:
            params.append(self._param(node.star_arg, "star"))
        params += [self._param(param, "keyword") for param in node.kwonly_params]
        if node.star_kwarg is not None:
            params.append(self._param(node.star_kwarg, "double_star"))
        return tuple(params)

    def _param(self, node: cst.Param, kind: Literal["positional", "star", "keyword", "double_star"]) -> ir.Param:
        annotation = None if node.annotation is None else literals.annotation_text(node.annotation.annotation)
        return ir.Param(
            self.number(node), literals.identifier(node.name), kind, self.optional(node.default), annotation
        )


def _opaque(lowering: Lowering, node: cst.CSTNode) -> ir.Expr:
    return ir.Opaque(lowering.number(node))


def _constant(lowering: Lowering, node: cst.CSTNode, value: int | str | None) -> ir.Expr:
    """A literal whose value may be beyond the model, which None stands for."""
    return _opaque(lowering, node) if value is None else ir.Const(lowering.number(node), value)


def _name(lowering: Lowering, node: cst.Name) -> ir.Expr:
    if node.value in _KEYWORD_CONSTANTS:
        return ir.Const(lowering.number(node), _KEYWORD_CONSTANTS[node.value])
    return ir.Name(lowering.number(node), literals.identifier(node))


def _attribute(lowering: Lowering, node: cst.Attribute) -> ir.Expr:
    return ir.Attribute(lowering.number(node), lowering.expression(node.value), literals.identifier(node.attr))


def _subscript(lowering: Lowering, node: cst.Subscript) -> ir.Expr:
    at = lowering.number(node)
    value = lowering.expression(node.value)
    indices = tuple([lowering.expression(element.slice) for element in node.slice])
    if len(indices) == 1 and type(node.slice[0].comma) is not cst.Comma and type(indices[0]) is not ir.Starred:
        return ir.Subscript(at, value, indices[0])
    return ir.Subscript(at, value, ir.Collection(lowering.number(node), "tuple", indices))


def _index(lowering: Lowering, node: cst.Index) -> ir.Expr:
    return _starred(lowering, node) if node.star else lowering.expression(node.value)


def _slice(lowering: Lowering, node: cst.Slice) -> ir.Expr:
    optional = lowering.optional
    return ir.Slice(lowering.number(node), optional(node.lower), optional(node.upper), optional(node.step))


def _starred(lowering: Lowering, node: cst.StarredElement | cst.Index | cst.Arg) -> ir.Expr:
    return ir.Starred(lowering.number(node), lowering.expression(node.value))


def _call(lowering: Lowering, node: cst.Call) -> ir.Expr:
    at = lowering.number(node)
    func = lowering.expression(node.func)
    if type(func) is ir.Attribute:
        lowering.summary.calls.add(func.attr)
    elif type(func) is ir.Name:
        lowering.summary.calls.add(func.id)
    args: list[ir.Expr] = []
    keywords: list[ir.Keyword] = []
    for arg in node.args:
        if arg.keyword is not None:
            name = literals.identifier(arg.keyword)
            if name in _WRITING_KEYWORDS:
                lowering.summary.writes = True
            keywords.append(ir.Keyword(lowering.number(arg), name, lowering.expression(arg.value)))
        elif not arg.star:
            args.append(lowering.expression(arg.value))
        elif arg.star == "*":
            args.append(_starred(lowering, arg))
        else:
            keywords.append(ir.Keyword(lowering.number(arg), None, lowering.expression(arg.value)))
    return ir.Call(at, func, tuple(args), tuple(keywords))


def _binary(lowering: Lowering, node: cst.BinaryOperation) -> ir.Expr:
    op = OPERATORS[type(node.operator)]
    lowering.summary.operators.add(op)
    return ir.BinOp(lowering.number(node), op, lowering.expression(node.left), lowering.expression(node.right))


def _unary(lowering: Lowering, node: cst.UnaryOperation) -> ir.Expr:
    at = lowering.number(node)
    op = OPERATORS[type(node.operator)]
    operand = lowering.expression(node.expression)
    if op == "-" and type(operand) is ir.Const and (type(operand.value) is int or type(operand.value) is float):
        return ir.Const(at, -operand.value)
    return ir.UnaryOp(at, op, operand)


def _boolean(lowering: Lowering, node: cst.BooleanOperation) -> ir.Expr:
    op: Literal["and", "or"] = "and" if type(node.operator) is cst.And else "or"
    return ir.BoolOp(lowering.number(node), op, lowering.expression(node.left), lowering.expression(node.right))


def _comparison(lowering: Lowering, node: cst.Comparison) -> ir.Expr:
    return ir.Compare(
        lowering.number(node),
        lowering.expression(node.left),
        tuple([OPERATORS[type(item.operator)] for item in node.comparisons]),
        tuple([lowering.expression(item.comparator) for item in node.comparisons]),
    )


def _conditional(lowering: Lowering, node: cst.IfExp) -> ir.Expr:
    lower = lowering.expression
    return ir.IfExp(lowering.number(node), lower(node.test), lower(node.body), lower(node.orelse))


def _collection(lowering: Lowering, node: cst.Tuple | cst.List | cst.Set) -> ir.Expr:
    at = lowering.number(node)
    items = tuple([lowering.expression(item.value if type(item) is cst.Element else item) for item in node.elements])
    return ir.Collection(at, "tuple" if type(node) is cst.Tuple else "list" if type(node) is cst.List else "set", items)


def _dictionary(lowering: Lowering, node: cst.Dict) -> ir.Expr:
    at = lowering.number(node)
    keys: list[ir.Expr | None] = []
    values: list[ir.Expr] = []
    for item in node.elements:
        keys.append(lowering.expression(item.key) if type(item) is cst.DictElement else None)
        values.append(lowering.expression(item.value))
    return ir.DictDisplay(at, tuple(keys), tuple(values))


def _clauses(lowering: Lowering, node: cst.CompFor | None) -> tuple[ir.Clause, ...]:
    clauses = []
    while node is not None:
        at = lowering.number(node)
        target = lowering.target(node.target)
        iterable = lowering.expression(node.iter)
        clauses.append(ir.Clause(at, target, iterable, tuple([lowering.expression(item.test) for item in node.ifs])))
        node = node.inner_for_in
    return tuple(clauses)


def _comprehension(lowering: Lowering, node: cst.ListComp | cst.SetComp | cst.GeneratorExp) -> ir.Expr:
    at = lowering.number(node)
    element = lowering.expression(node.elt)
    clauses = _clauses(lowering, node.for_in)
    if type(element) is ir.Starred:  # `[*a for a in b]` is `[item for a in b for item in a]`
        item = ir.Name(lowering.number(node.elt), "<item>")
        clauses += (ir.Clause(element.at, item, element.value, ()),)
        element = ir.Name(lowering.number(node.elt), item.id)
    if type(node) is cst.GeneratorExp:
        return ir.Comprehension(at, "generator", None, element, clauses)
    return ir.Comprehension(at, "list" if type(node) is cst.ListComp else "set", None, element, clauses)


def _dict_comprehension(lowering: Lowering, node: cst.DictComp) -> ir.Expr:
    at = lowering.number(node)
    key = lowering.expression(node.key)
    value = lowering.expression(node.value)
    return ir.Comprehension(at, "dict", key, value, _clauses(lowering, node.for_in))


def _string(lowering: Lowering, node: cst.FormattedString | cst.ConcatenatedString) -> ir.Expr:
    pieces: list[cst.BaseString] = []
    rest: cst.BaseString = node
    while type(rest) is cst.ConcatenatedString:
        pieces.append(rest.left)
        rest = rest.right
    pieces.append(rest)

    if not any(type(piece) is cst.FormattedString for piece in pieces):
        texts = [literals.string(piece) if type(piece) is cst.SimpleString else None for piece in pieces]
        return _constant(lowering, node, None if None in texts else "".join(filter(None, texts)))

    at = lowering.number(node)
    parts: list[ir.Expr] = []
    for piece in pieces:
        if type(piece) is not cst.FormattedString:
            parts.append(lowering.expression(piece))
            continue
        for part in piece.parts:
            if type(part) is cst.FormattedStringText:
                parts.append(_constant(lowering, part, literals.formatted_text(part, piece.prefix)))
            elif type(part) is cst.FormattedStringExpression:
                parts.append(lowering.expression(part.expression))
                if part.conversion or part.format_spec or part.equal:
                    parts.append(_opaque(lowering, part))
    return ir.FString(at, tuple(parts))


def _walrus(lowering: Lowering, node: cst.NamedExpr) -> ir.Expr:
    return ir.Walrus(lowering.number(node), literals.dotted_name(node.target), lowering.expression(node.value))


def _yield(lowering: Lowering, node: cst.Yield) -> ir.Expr:
    lowering.summary.is_generator = True
    if type(node.value) is cst.From:
        return ir.Yield(lowering.number(node), lowering.expression(node.value.item), True)
    return ir.Yield(lowering.number(node), lowering.optional(node.value), False)


def _lambda(lowering: Lowering, node: cst.Lambda) -> ir.Expr:
    def lower_body() -> tuple[ir.Stmt, ...]:
        return (ir.Return(lowering.number(node.body), lowering.expression(node.body)),)

    return lowering.function(node, "<lambda>", (), lower_body)


_EXPRESSIONS: dict[type[cst.CSTNode], Callable[[Lowering, Any], ir.Expr]] = {
    cst.Name: _name,
    cst.Integer: lambda lowering, node: _constant(lowering, node, literals.integer(node)),
    cst.Float: lambda lowering, node: ir.Const(lowering.number(node), float(node.value)),
    cst.SimpleString: lambda lowering, node: _constant(lowering, node, literals.string(node)),
    cst.FormattedString: _string,
    cst.ConcatenatedString: _string,
    cst.Ellipsis: lambda lowering, node: ir.Dots(lowering.number(node)),
    cst.Attribute: _attribute,
    cst.Subscript: _subscript,
    cst.Index: _index,
    cst.Slice: _slice,
    cst.StarredElement: _starred,
    cst.Call: _call,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.Tuple: _collection,
    cst.List: _collection,
    cst.Set: _collection,
    cst.Dict: _dictionary,
    cst.ListComp: _comprehension,
    cst.SetComp: _comprehension,
    cst.GeneratorExp: _comprehension,
    cst.DictComp: _dict_comprehension,
    cst.NamedExpr: _walrus,
    cst.Yield: _yield,
    cst.Await: lambda lowering, node: lowering.expression(node.expression),
    cst.Lambda: _lambda,
}
