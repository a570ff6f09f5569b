"""What the models of libraries import from `inplace_lint`."""

from __future__ import annotations

from inplace_lint.interp import (
    conditions,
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
)
from inplace_lint.tape.operands import ABSENT, Value


@implements("inplace_lint.unknown")
def _unknown(m: Machine, args: Args) -> Value:
    """A value that the user chooses, with an optional name and default."""
    name = args.get(0, default="")
    return Unknown(name if isinstance(name, str) else "", default=args.get(1, default=ABSENT))


@implements("inplace_lint.takes")
def _takes(m: Machine, args: Args) -> Value:
    """Whether a method has a parameter of some name."""
    method = args.get(0)
    function = method.function if isinstance(method, Partial) else method
    return isinstance(function, Function) and any(param.name == args.get(1) for param in function.node.params)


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
