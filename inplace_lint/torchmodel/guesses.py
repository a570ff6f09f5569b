"""Note on the tape what is handed to unknown code, and which calls a library's model stands in for."""

from __future__ import annotations

from collections.abc import Callable

from inplace_lint.interp import calls
from inplace_lint.interp.values import Args, Function, Instance, Partial, Value
from inplace_lint.tape.guesses import Escape, LibraryCall
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine


def note_escapes(m: TorchMachine, args: Args) -> None:
    for given in (*args.positional, *args.keywords.values()):
        value = given.function if type(given) is Partial else given
        if type(value) is Instance:
            m.tape.guesses.escapes.append(Escape(m.time, m.site(), value.attributes))
        elif type(value) is Function and value.node.assigned_attributes:
            m.tape.guesses.escapes.append(Escape(m.time, m.site(), value.node.assigned_attributes, value.node.name))


def call_distribution(m: TorchMachine, function: Function, args: Args) -> Value:
    """A function or method of the model of `torch.distributions`."""
    receiver = args.get(0)
    if function.owner is None or not isinstance(receiver, Instance) or m.frame.scope.path == function.scope.path:
        return calls.call_function(m, function, args)
    name = f"torch.distributions.{receiver.cls.name}"
    return noted(m, name, args.after(1), lambda: calls.call_function(m, function, args), function.node.name, receiver)


def noted(
    m: TorchMachine, name: str, args: Args, run: Callable[[], Value], method: str = "", receiver: object = None
) -> Value:
    start = m.tick()
    site = m.site()
    first_op = len(m.tape.ops)
    positional = tuple(map(record.frozen, args.positional))
    keywords = {key: record.frozen(value) for key, value in args.keywords.items()}
    result = run()
    call = LibraryCall(
        start=start,
        end=m.tick(),
        site=site,
        guard=m.path,
        grad_mode=m.modes.grad,
        name=name,
        method=method,
        receiver=receiver,
        args=positional,
        keywords=keywords,
        result=record.frozen(result),
    )
    for op in m.tape.ops[first_op:]:
        op.library = name.rpartition(".")[2] if method in ("", "__init__") else method
    m.tape.guesses.library_calls.append(call)
    return result
