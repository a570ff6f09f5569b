"""`def` and `class` statements, and their decorators."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.interp import attributes, calls, expressions, registry, scopes
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Descriptor,
    Function,
    Instance,
    Native,
    Partial,
    Scope,
    Unknown,
    Value,
)
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.walk import dotted_name, methods_of
from inplace_lint.tape.operands import Choice, External


def enclosing(scope: Scope) -> Scope:
    """A method does not see the names of its class body."""
    return scope.parent if scope.kind == "class" and scope.parent else scope


def make_function(m: Machine, node: ir.Function) -> Function:
    scope = m.frame.scope
    owner = scope.owner if scope.kind == "class" else m.frame.function.owner if m.frame.function else None
    function = Function(node, enclosing(scope), owner)
    function.scope.is_captured = True
    if scope.kind == "function":  # other defaults cannot change, so they wait until a call needs them
        for param in node.params:
            if param.default is not None:
                function.defaults[param.name] = expressions.evaluate(m, param.default)
    return function


def define_function(m: Machine, node: ir.Function) -> None:
    value: Value = make_function(m, node)
    for decorator in reversed(node.decorators):
        maker = decorator.func if isinstance(decorator, ir.Call) else decorator
        if not (isinstance(maker, ir.Name) and m.host.is_transparent(m, expressions.evaluate(m, maker))):
            value = _decorated(m, decorator, value)
    scopes.store(m, node.name, value)


def _decorated(m: Machine, decorator: ir.Expr, value: Value) -> Value:
    """An unknown decorator is taken to leave the function as it is."""
    callee = expressions.evaluate(m, decorator)
    if isinstance(callee, Unknown) or (isinstance(callee, External) and not m.host.is_modelled(callee.name)):
        m.tape.guesses.ignores_a_wrapper = True
        return value
    m.node = decorator
    result = calls.call(m, callee, Args([value]))
    if isinstance(result, Choice):
        result = next((option for _, option in result.options if isinstance(option, Function)), value)
    is_known = isinstance(result, (Function, Descriptor, Native, Partial, Instance))
    m.tape.guesses.ignores_a_wrapper |= not is_known
    return result if is_known else value


def run_decorators(m: Machine, scope: Scope, definition: ir.ClassDef | ir.Function) -> None:
    """Run what may put a definition in a registry."""
    value = scopes.member(m, scope, definition.name)
    if isinstance(value, (Class, Function)):
        for decorator in reversed(definition.decorators):
            _register(m, scope, decorator, value)
    if isinstance(cls := value, Class) and cls.node is definition:
        scopes.at_import_time(m, scope, definition, lambda: announce(m, cls))


def _register(m: Machine, scope: Scope, decorator: ir.Expr, value: Value) -> None:
    scopes.at_import_time(m, scope, decorator, lambda: _decorated(m, decorator, value))


def define_class(m: Machine, node: ir.ClassDef) -> None:
    outer = m.frame.scope
    bases = [base for expression in node.bases if (base := registry.as_base(_base_value(m, expression)))]
    pending = bindings.statements_by_name(node)
    scope = Scope(
        outer.path, enclosing(outer), created_under=m.path, kind="class", pending=pending, is_model=outer.is_model
    )
    cls = scope.owner = Class(node.name, node, scope)
    m.classes.append(cls)
    cls.mro = [cls, *_linearised(bases)]
    cls.opaque = any(ancestor.opaque for ancestor in cls.mro)
    if cls.opaque and (implied := m.host.implied_base(cls)):
        cls.mro += implied.mro
    cls.managed = any(ancestor.managed for ancestor in cls.mro)
    cls.keeps_own_attributes = cls.managed and all(
        any(attributes.defines(it, name) for it in cls.mro if it.scope) for name in ("__setattr__", "__getattr__")
    )
    cls.lineage = frozenset(ancestor.external for ancestor in cls.mro if ancestor.external)
    cls.is_record = "typing.NamedTuple" in cls.lineage or any(
        conventions.RECORD_DECORATOR.search(dotted_name(decorator)) for decorator in node.decorators
    )
    scopes.store(m, node.name, cls)
    if bases and outer.pending is None:  # elsewhere, a search of a registry does it
        announce(m, cls)


def announce(m: Machine, cls: Class) -> None:
    """Run the `__init_subclass__` and the metaclass by which a class may enter a registry."""
    assert cls.node is not None and cls.scope is not None
    if not cls.scope.start("<announced>"):
        return
    hook = attributes.inherited(m, cls.mro[1:], "__init_subclass__")
    if isinstance(function := hook.function if isinstance(hook, Descriptor) else hook, Function):
        given = {it.name: expressions.evaluate(m, it.value) for it in cls.node.keywords if it.name}
        calls.call(m, function, Args([cls], given))
    for ancestor in cls.mro:
        for keyword in ancestor.node.keywords if ancestor.node else ():
            if keyword.name == "metaclass" and ancestor.scope and isinstance(keyword.value, ir.Name):
                maker = scopes.member(m, enclosing(ancestor.scope), keyword.value.id)
                if isinstance(maker, Class) and isinstance(it := attributes.find(m, maker, "__init__"), Function):
                    calls.call_with(m, it, cls, cls.name, Unknown(), Unknown())
                return


def _base_value(m: Machine, expression: ir.Expr) -> Value:
    value = expressions.evaluate(m, expression.value if isinstance(expression, ir.Subscript) else expression)
    return value.options[0][1] if isinstance(value, Choice) else value


def _linearised(bases: list[Class]) -> list[Class]:
    """Each ancestor at its last place in a depth-first walk, which is C3's order for ordinary hierarchies."""
    walked = [ancestor for base in bases for ancestor in base.mro]
    return list(reversed(dict.fromkeys(reversed(walked))))


def decorate_with(context: Context, function: Value) -> Value:
    """A context manager used as a decorator."""
    if isinstance(function, Descriptor):
        return Descriptor(function.kind, decorate_with(context, function.function))

    def wrapper(m: Machine, args: Args) -> Value:
        results: list[Value] = []
        context.around(lambda _: results.append(calls.call(m, function, args)))
        return results[0] if results else Unknown()

    return Native(wrapper, binds=True)


def find_method(cls: Class, name: str) -> tuple[str, ir.Function] | None:
    """With its file, and without its decorators. The methods of a library's model do not count."""
    for ancestor in cls.mro:
        if ancestor.node and ancestor.scope and not ancestor.scope.is_model:
            for method in reversed(methods_of(ancestor.node)):
                if method.name == name:
                    return ancestor.scope.path, method
    return None
