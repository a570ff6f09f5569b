"""What the models of libraries import from `inplace_lint`."""

from __future__ import annotations

from functools import partial, reduce

from inplace_lint.interp import (
    attributes,
    conditions,
    expressions,
    iteration,
    scopes,
    statements,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import (
    Args,
    Dict,
    Function,
    Instance,
    Partial,
    Seq,
    Unknown,
    Value,
    tuple_of,
)
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name
from inplace_lint.tape.operands import ABSENT


@implements("inplace_lint.unknown")
def _unknown(m: Machine, args: Args) -> Value:
    """A value that the user chooses, with an optional name and default."""
    name = args.get(0, default="")
    return Unknown(name if isinstance(name, str) else "", default=args.get(1, default=ABSENT))


@implements("inplace_lint.is_known")
def _is_known(m: Machine, args: Args) -> Value:
    """Whether an object's class is known."""
    return isinstance(args.get(0), Instance)


@implements("inplace_lint.never")
def _never(m: Machine, args: Args) -> Value:
    """No real run meets a condition."""
    statements.rule_out(m, m.guards.both(m.path, conditions.truth(m, args.get(0))), m.path)
    return None


@implements("inplace_lint.is_container")
def _is_container(m: Machine, args: Args) -> Value:
    """Whether a value is a list, a tuple or a dict whose contents are known."""
    return m.fork(args.get(0), lambda value: isinstance(value, (Seq, Dict)))


@implements("inplace_lint.iterator")
def _iterator(m: Machine, args: Args) -> Value:
    """A list's elements, for a function that gives them only once."""
    return iteration.as_iterator(m, args.get(0))


@implements("inplace_lint.unknown_call")
def _unknown_call(m: Machine, args: Args) -> Value:
    """The result of handing some values to code that is not known."""
    return m.host.opaque_call(m, args)


@implements("inplace_lint.parameters_of")
def _parameters_of(m: Machine, args: Args) -> Value:
    """The names of a bound method's parameters."""
    function = method.function if isinstance(method := args.get(0), Partial) else None
    params = function.node.params[1:] if isinstance(function, Function) else ()
    return Seq("tuple", [param.name for param in params if param.kind in ("positional", "keyword")], m.path)


@implements("inplace_lint.is_text")
def _is_text(m: Machine, args: Args) -> Value:
    """Whether a value is a string that is known."""
    return m.fork(args.get(0), lambda value: isinstance(value, str))


@implements("inplace_lint.caller_arguments")
def _caller_arguments(m: Machine, _: Args) -> Value:
    """The named parameters of the method that called the running one, with their values."""
    caller = m.frame.outer
    if caller is None or caller.function is None:
        return Dict({}, m.path)
    names = (it.name for it in caller.function.node.params[1:] if it.kind in ("positional", "keyword"))
    return Dict({name: scopes.member(m, caller.scope, name) for name in names}, m.path)


@implements("inplace_lint.registered_for")
def _registered_for(m: Machine, args: Args) -> Value:
    """The types and functions under `@function.register` in its file. They are all named `_`, so none is looked up."""
    cases = Seq("list", [], m.path)
    if not isinstance(generic := args.get(0), Function) or (module := m.project.module(generic.scope.path)) is None:
        return cases
    for node in (it for it in module.body if isinstance(it, ir.Function) and it.params):
        for decorator in (it for it in node.decorators if dotted_name(it) == f"{generic.node.name}.register"):
            kind = scopes.at_import_time(m, generic.scope, node, partial(_registered_type, m, node, decorator))
            cases.items.append(tuple_of(kind, Function(node, generic.scope)))
    return cases


def _registered_type(m: Machine, function: ir.Function, decorator: ir.Expr) -> Value:
    if isinstance(decorator, ir.Call) and decorator.args:
        return expressions.evaluate(m, decorator.args[0])
    first, *rest = (function.params[0].annotation or "").split(".")
    return reduce(partial(attributes.get, m), rest, scopes.lookup(m, first))
