"""Rewrite a module into a form that mypyc compiles to fast code, and to code that does the same.

The source stays plain Python, written for readers and for the pure build. Only a copy is rewritten.
"""

from __future__ import annotations

import ast
import itertools
import re
from typing import NamedTuple

SUPPORT = "inplace_lint._support"
_CONSTANT = re.compile(r"_?[A-Z][A-Z0-9_]+")
_REPLACE_FROM = ("dataclasses", "msgspec.structs")


class Field(NamedTuple):
    name: str
    annotation: str
    default: str = ""
    factory: str = ""
    is_argument: bool = True


class Base(NamedTuple):
    module: str
    fields: list[Field]


def rewritten(name: str, source: str, records: dict[str, Base]) -> str:
    """`records` has the fields of the classes in the modules before this one, and gains those of this one."""
    module = ast.parse(source)
    _Expressions().visit(module)
    imports = ["import typing", f"from {SUPPORT} import DEPTH, replace"]
    for cls in (it for it in module.body if isinstance(it, ast.ClassDef)):
        bases = [records[it] for it in map(ast.unparse, cls.bases) if it in records]
        imports += (line for base in bases for line in _imports_for(base))
        if fields := _make_native(cls, [field for base in bases for field in base.fields]):
            records[cls.name] = Base(name, fields)
    _limit_recursion(module)
    body: list[ast.stmt] = []
    for statement in module.body:
        lambdas = _Lambdas()
        lambdas.visit(statement)
        body += lambdas.functions + _at_top_level(statement)
    first = next(place for place, it in enumerate(body) if getattr(it, "module", "") == "__future__") + 1
    body[first:first] = ast.parse("\n".join(imports)).body
    return ast.unparse(ast.fix_missing_locations(ast.Module(body, [])))


class _Expressions(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        """mypyc turns an int that is declared a `float` into one, which would change the program under analysis.

        It also fails to find `object` for the field of a named tuple.
        """
        for name in ("annotation", "returns"):
            if annotation := getattr(node, name, None):
                setattr(node, name, _expression(re.sub(r"\bfloat\b|^object$", "typing.Any", ast.unparse(annotation))))
        return super().generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        """In `lambda *_: 0`, mypyc gives the tuple the type of the first argument."""
        self.generic_visit(node)
        return _expression(f"typing.cast(typing.Any, {ast.unparse(node)})") if node.args.vararg else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | list[ast.stmt]:
        """mypyc checks the values of `a, b = b, a` against what the tests before have shown of their targets."""
        match node:
            case ast.Assign([ast.Tuple([ast.Name(a), ast.Name(b)])], value) if ast.unparse(value) == f"({b}, {a})":
                return ast.parse(f"_was{node.lineno} = {a}; {a} = {b}; {b} = _was{node.lineno}").body
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.comparators = list(map(_without_stars, node.comparators))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) == "m.spend":  # a bound method in an attribute is quick only in pure Python
            node.func = _expression("m.budget.spend")
        if ast.unparse(node.func) == "isinstance":
            node.args[1] = _without_stars(node.args[1])
        return self.generic_visit(node)


def _without_stars(node: ast.expr) -> ast.expr:
    """mypyc takes the tuple in `x in (*a, b)` apart, and crashes on the star."""
    has_star = isinstance(node, ast.Tuple) and any(isinstance(it, ast.Starred) for it in node.elts)
    return _expression(f"tuple({ast.unparse(node)})") if has_star else node


def _at_top_level(statement: ast.stmt) -> list[ast.stmt]:
    """Constants become `Final`, so that they are not looked up, and `replace` is one that knows native classes."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]) if _CONSTANT.fullmatch(name):
            return ast.parse(f"{name}: typing.Final = {ast.unparse(statement.value)}").body
        case ast.AnnAssign(target=ast.Name(id="Value" | "Operand")):  # each call would test for every member
            statement.value = _expression("typing.Any")
        case ast.AnnAssign(annotation=ast.Name(id="Final")):
            pass
        case ast.AnnAssign(target=ast.Name(id=name)) if _CONSTANT.fullmatch(name):
            statement.annotation = _expression(f"typing.Final[{ast.unparse(statement.annotation)}]")
        case ast.ImportFrom(module=module) if module in _REPLACE_FROM:
            statement.names = [it for it in statement.names if it.name != "replace"]
            return [statement] if statement.names else []
    return [statement]


class _Lambdas(ast.NodeTransformer):
    """mypyc crashes on a lambda in a lambda at a module's top level, so the outer one becomes a function."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self.functions: list[ast.stmt] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        if not any(isinstance(it, (ast.Lambda, ast.GeneratorExp)) for it in ast.walk(node.body)):
            return node
        name = f"_lambda_{next(self._numbers)}"
        for parameter in filter(None, (*node.args.args, node.args.vararg)):
            parameter.annotation = _expression("typing.Any")
        text = f"def {name}({ast.unparse(node.args)}) -> typing.Any: return {ast.unparse(node.body)}"
        self.functions += ast.parse(text).body
        return ast.Name(name)


def _imports_for(base: Base) -> list[str]:
    """A subclass repeats the fields of its base."""
    names = re.findall(r"\b[A-Z]\w+", " ".join(f"{it.annotation} {it.default}" for it in base.fields))
    return [f"from {base.module} import {name}" for name in sorted(set(names) - {"None", "True", "False"})]


def _make_native(cls: ast.ClassDef, inherited: list[Field]) -> list[Field]:
    """A record that compares by identity becomes a plain class. mypyc builds those without a call into Python."""
    decorator = next((it for it in cls.decorator_list if ast.unparse(it).startswith("dataclass(")), None)
    options = {it.arg: ast.literal_eval(it.value) for it in getattr(decorator, "keywords", ())}
    if isinstance(decorator, ast.Call):  # a native class has slots, and cannot be made again with them
        decorator.keywords = [it for it in decorator.keywords if it.arg != "slots"]
    bases = list(map(ast.unparse, cls.bases))
    if bases != ["Record"] and options.get("eq", True):
        return []
    own = [_field(it) for it in cls.body if isinstance(it, ast.AnnAssign)]
    fields = inherited + own
    cls.decorator_list, cls.bases = [], [it for it in cls.bases if ast.unparse(it) != "Record"]
    methods = ast.parse(_methods(cls.name, fields, own, by_keyword=options.get("kw_only", False))).body
    cls.body = methods + [it for it in cls.body if not isinstance(it, ast.AnnAssign)]
    return fields


def _field(declaration: ast.AnnAssign) -> Field:
    name = ast.unparse(declaration.target)
    annotation = ast.unparse(declaration.annotation)
    value = declaration.value
    if not (isinstance(value, ast.Call) and ast.unparse(value.func) in ("field", "msgspec.field")):
        return Field(name, annotation, ast.unparse(value) if value else "")
    options = {it.arg: ast.unparse(it.value) for it in value.keywords}
    factory = options.get("default_factory", "")
    is_argument = options.get("init") != "False"
    return Field(name, annotation, options.get("default", ""), factory, is_argument)


def _methods(name: str, fields: list[Field], own: list[Field], *, by_keyword: bool) -> str:
    parameters = ["self", *["*"] * by_keyword]
    lines = []
    for field in fields:
        value = f"({field.factory})()" if field.factory else field.default
        if field.is_argument and field.factory:
            parameters.append(f"{field.name}: typing.Optional[{field.annotation}] = None")
            value = f"{value} if {field.name} is None else {field.name}"
        elif field.is_argument:
            parameters.append(f"{field.name}: {field.annotation}" + f" = {field.default}" * bool(field.default))
            value = field.name
        lines.append(f"self.{field.name}{f': {field.annotation}' * (field in own)} = {value}")
    same = ", ".join(f"{it.name}=self.{it.name}" for it in fields if it.is_argument)
    return (
        f"def __init__({', '.join(parameters)}) -> None: {'; '.join(lines)}\n"
        f"def __copy__(self) -> {name}: return {name}({same})"
    )


def _limit_recursion(module: ast.Module) -> None:
    """Compiled calls do not count towards Python's limit, so a value that holds itself would crash the process."""
    functions = [it for it in ast.walk(module) if isinstance(it, ast.FunctionDef)]
    mentions: dict[str, set[str]] = {}
    for function in functions:
        mentions.setdefault(function.name, set()).update(_names_in(function))
    for function in functions:
        reached = list(_names_in(function) & mentions.keys())
        for name in reached:
            reached += mentions[name] & mentions.keys() - set(reached)
        if function.name in reached:
            leave = ast.parse("DEPTH.leave()").body
            function.body = [*ast.parse("DEPTH.enter()").body, ast.Try(function.body, [], [], leave)]


def _names_in(function: ast.FunctionDef) -> set[str]:
    names = {it.id for it in ast.walk(function) if isinstance(it, ast.Name)}
    methods = (it for it in ast.walk(function) if isinstance(it, ast.Attribute))
    return names | {it.attr for it in methods if ast.unparse(it.value) == "self"}


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
