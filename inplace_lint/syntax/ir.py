"""The IR: Python with its layout removed, small enough to cache and quick to interpret.

A node's `at` is its ordinal, unique in its file. Positions are worked out from ordinals only for files
that have a finding. Nodes compare and hash by identity.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from inplace_lint.syntax.reads import note


class Node(Struct, array_like=True, tag=True, eq=False, gc=False):
    at: int


class Const(Node):
    value: bool | int | float | str | None


class Dots(Node):
    """The `...` literal."""


class Opaque(Node):
    """An expression whose value is not modelled, such as bytes or a complex number."""


class Name(Node):
    id: str


class Attribute(Node):
    value: Expr
    attr: str


class Subscript(Node):
    """`value[index]`. Several indices are one tuple `Collection`."""

    value: Expr
    index: Expr


class Slice(Node):
    lower: Expr | None
    upper: Expr | None
    step: Expr | None


class Starred(Node):
    value: Expr


class Keyword(Node):
    """`name=value` in a call, or `**value` when `name` is None."""

    name: str | None
    value: Expr


class Call(Node):
    func: Expr
    args: tuple[Expr, ...]
    keywords: tuple[Keyword, ...]


class BinOp(Node):
    """`op` is the operator as written, such as `+` or `//`."""

    op: str
    left: Expr
    right: Expr


class UnaryOp(Node):
    """`op` is `-`, `+`, `~` or `not`. A negated number is folded into a `Const`."""

    op: str
    operand: Expr


class BoolOp(Node):
    op: Literal["and", "or"]
    left: Expr
    right: Expr


class Compare(Node):
    """`ops` are as written, such as `<=`, `is not` or `not in`."""

    left: Expr
    ops: tuple[str, ...]
    comparators: tuple[Expr, ...]


class IfExp(Node):
    test: Expr
    body: Expr
    orelse: Expr


class Collection(Node):
    kind: Literal["tuple", "list", "set"]
    items: tuple[Expr, ...]


class DictDisplay(Node):
    """A key of None stands for `**value`."""

    keys: tuple[Expr | None, ...]
    values: tuple[Expr, ...]


class Clause(Node):
    target: Expr
    iterable: Expr
    tests: tuple[Expr, ...]


class Comprehension(Node):
    """`key` is set for a dict comprehension only."""

    kind: Literal["list", "set", "dict", "generator"]
    key: Expr | None
    element: Expr
    clauses: tuple[Clause, ...]


class FString(Node):
    """Text parts are `Const`. A field with a conversion or a format spec is an `Opaque`, after its expression."""

    parts: tuple[Expr, ...]


class Walrus(Node):
    target: str
    value: Expr


class Yield(Node):
    value: Expr | None
    delegates: bool


class Param(Node):
    """`annotation` is the annotation's text without spaces or quotes, such as `Optional[torch.Tensor]`."""

    name: str
    kind: Literal["positional", "star", "keyword", "double_star"]
    default: Expr | None
    annotation: str | None


class Function(Node):
    """A `def`, or a lambda, whose name is `<lambda>` and whose body is one `Return`.

    The last fields sum up the body, nested functions included, so that choosing entry points needs no walk.
    `calls` holds the last name of each callee: `step` for `self.opt.step()`. `assigned_attributes` holds the `y`
    of each `x.y = ...` or `x.y += ...`. `writes` says that there is an augmented assignment, an assignment to a
    subscript, or a keyword named `out` or `inplace`. `operators` holds each binary operator once.
    `is_generator` is about this function alone.

    Once it has the path of its `home`, each read of a field in `PARTS` is noted.
    """

    name: str
    params: tuple[Param, ...]
    body: tuple[Stmt, ...]
    decorators: tuple[Expr, ...]
    calls: frozenset[str]
    assigned_attributes: frozenset[str]
    writes: bool
    operators: frozenset[str]
    is_generator: bool
    home: str = ""


# A result that has only looked at what a function calls outlasts most edits to it.
PARTS = {"code": ("params", "body"), "calls": ("calls", "writes", "operators"), "stores": ("assigned_attributes",)}


def _noted(field: str, part: str) -> property:
    read = getattr(Function, field).__get__

    def get(function: Function) -> object:
        if function.home:
            note(("part", function.home, function.at, part))
        return read(function)

    return property(get)


for _part, _fields in PARTS.items():
    for _field in _fields:
        setattr(Function, _field, _noted(_field, _part))


class ClassDef(Node):
    name: str
    bases: tuple[Expr, ...]
    body: tuple[Stmt, ...]
    decorators: tuple[Expr, ...]
    keywords: tuple[Keyword, ...]


class Evaluate(Node):
    """An expression statement. Docstrings and other bare constants are dropped, like `pass`."""

    value: Expr


class Assign(Node):
    targets: tuple[Expr, ...]
    value: Expr


class Declare(Node):
    """An annotated target, with or without a value. `annotation` is as in `Param`."""

    target: Expr
    annotation: str
    value: Expr | None


class AugAssign(Node):
    """`op` is the operator without its `=`."""

    op: str
    target: Expr
    value: Expr


class Delete(Node):
    targets: tuple[Expr, ...]


class Return(Node):
    value: Expr | None


class Raise(Node):
    pass


class Break(Node):
    pass


class Continue(Node):
    pass


class Assert(Node):
    test: Expr


class If(Node):
    """An `elif` is an `If` alone in `orelse`.

    A `match` becomes an `Assign` of its subject to a name that source cannot spell, then a chain of these.
    """

    test: Expr
    body: tuple[Stmt, ...]
    orelse: tuple[Stmt, ...]


class For(Node):
    target: Expr
    iterable: Expr
    body: tuple[Stmt, ...]
    orelse: tuple[Stmt, ...]


class While(Node):
    test: Expr
    body: tuple[Stmt, ...]
    orelse: tuple[Stmt, ...]


class With(Node):
    """One context manager. Several in one statement nest."""

    manager: Expr
    target: Expr | None
    body: tuple[Stmt, ...]


class Try(Node):
    """`modules` are those that the body imports, with any leading dots."""

    body: tuple[Stmt, ...]
    handlers: tuple[tuple[Stmt, ...], ...]
    orelse: tuple[Stmt, ...]
    final: tuple[Stmt, ...]
    modules: tuple[str, ...]


class Import(Node):
    """One module of an `import` statement."""

    module: str
    alias: str | None


class ImportFrom(Node):
    """One name of a `from` statement, or `*`. `level` counts the leading dots."""

    module: str
    level: int
    name: str
    alias: str | None


class Outer(Node):
    """A `global` or a `nonlocal` statement."""

    names: tuple[str, ...]
    is_global: bool


class Module(Node):
    body: tuple[Stmt, ...]


Expr: TypeAlias = (
    Const
    | Dots
    | Opaque
    | Name
    | Attribute
    | Subscript
    | Slice
    | Starred
    | Call
    | BinOp
    | UnaryOp
    | BoolOp
    | Compare
    | IfExp
    | Collection
    | DictDisplay
    | Comprehension
    | FString
    | Walrus
    | Yield
    | Function
)
Stmt: TypeAlias = (
    Function
    | ClassDef
    | Evaluate
    | Assign
    | Declare
    | AugAssign
    | Delete
    | Return
    | Raise
    | Break
    | Continue
    | Assert
    | If
    | For
    | While
    | With
    | Try
    | Import
    | ImportFrom
    | Outer
)
