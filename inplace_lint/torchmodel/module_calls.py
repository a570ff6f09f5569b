"""Calling a module, with its hooks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from inplace_lint.interp import calls, conditions, containers, iteration, subscripts
from inplace_lint.interp.values import (
    Args,
    Context,
    Dict,
    Instance,
    Native,
    Seq,
    Value,
    alternatives,
    tuple_of,
)
from inplace_lint.tape.events import BACKWARD_HOOK, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.torchmodel import record, results
from inplace_lint.torchmodel.modules import method
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries import forwards

_BEFORE = "<pre hooks>"
_AFTER = "<hooks>"
_BACKWARD = "<backward hooks>"


def _register(kind: str, m: TorchMachine, module: Instance, args: Args) -> Value:
    m.memo.note_change(module)
    m.note_store(m.changes.attributes, "forward", None, args.get(0, "hook"), module.born)
    hooks = module.attributes.setdefault(kind, Seq("list", [], module.created_under))
    assert isinstance(hooks, Seq)
    entry = Dict({"hook": args.get(0, "hook"), "with_kwargs": args.keywords.get("with_kwargs")})
    place = 0 if args.keywords.get("prepend") is True else len(hooks.items)
    hooks.items.insert(place, iteration.guarded(m, m.path, entry, hooks.created_under))

    def remove(m: TorchMachine, _: Args) -> None:
        places = (place for place, item in enumerate(hooks.items) if subscripts.bare(item) is entry)
        subscripts.remove(m, hooks, [(m.path, place) for place in places])

    def while_registered(body: Callable[[Value], None]) -> None:
        body(handle)
        remove(m, args)

    handle = Context(while_registered, {"remove": Native(remove)})
    return handle


method("register_forward_pre_hook")(partial(_register, _BEFORE))
method("register_forward_hook")(partial(_register, _AFTER))
method("register_full_backward_hook", "register_full_backward_pre_hook")(partial(_register, _BACKWARD))


@method("__call__")
def _call(m: TorchMachine, module: Instance, args: Args) -> Value:
    outer = m.outer_module
    m.used.add(module)
    m.outer_module = outer or module
    m.managed_depth = m.managed_depth + 1
    if _BEFORE in module.attributes:
        args = _run_hooks_before(m, module, args)
    hooked = conditions.truth(m, module.attributes[_BACKWARD]) if _BACKWARD in module.attributes else NEVER
    if hooked:
        args = Args([_hooked(m, module, value, hooked) for value in args.positional], args.keywords)
    result = forwards.call(m, module, args)
    if _AFTER in module.attributes:
        result = _run_hooks_after(m, module, args, result)
    m.outer_module = outer
    m.managed_depth = m.managed_depth - 1
    return _hooked(m, module, result, hooked) if hooked else result


def _each_hook(m: TorchMachine, module: Instance, kind: str, run: Callable[[Value, bool], None]) -> None:
    def unpack(entry: Value) -> None:
        assert isinstance(entry, Dict)
        run(entry.entries["hook"], entry.entries["with_kwargs"] is True)

    for item in iteration.as_seq(m, module.attributes[kind]).items:
        iteration.visit_element(m, item, unpack)


def _replacements(returned: Value) -> list[tuple[Guard, Value]]:
    """The paths on which a hook gave something to use in place of what it was shown. An unknown hook does not."""
    options = alternatives(returned)
    return [(guard, it) for guard, it in options if record.is_tensor(it) or isinstance(it, (Seq, Dict, Instance))]


def _run_hooks_before(m: TorchMachine, module: Instance, args: Args) -> Args:
    positional = args.positional[:]
    keywords = Dict(dict(args.keywords.items()), m.path)
    entry = m.path

    def take(returned: Value, with_kwargs: bool) -> None:
        if with_kwargs:
            returned, named = iteration.unpacked(m, returned, 2, None)
            containers.update(m, keywords, named)
        for place, value in enumerate(returned.items if isinstance(returned, Seq) else [returned]):
            if place < len(positional):
                positional[place] = m.updated(positional[place], value, entry)

    def run(hook: Value, with_kwargs: bool) -> None:
        returned = calls.call_with(m, hook, module, tuple_of(*positional), *[keywords] * with_kwargs)
        for guard, option in _replacements(returned):
            m.under(guard, partial(take, option, with_kwargs))

    _each_hook(m, module, _BEFORE, run)
    return Args(positional, {name: value for name, value in keywords.entries.items() if isinstance(name, str)})


def _run_hooks_after(m: TorchMachine, module: Instance, args: Args, result: Value) -> Value:
    entry = m.path

    def take(returned: Value) -> None:
        nonlocal result
        result = m.updated(result, returned, entry)

    def run(hook: Value, with_kwargs: bool) -> None:
        given: list[Value] = [tuple_of(*args.positional)]
        if with_kwargs:
            given.append(Dict(dict(args.keywords), m.path))
        for guard, option in _replacements(calls.call_with(m, hook, module, *given, m.narrow(result))):
            m.under(guard, partial(take, option))

    _each_hook(m, module, _AFTER, run)
    return result


def _hooked(m: TorchMachine, module: Instance, value: Value, hooked: Guard) -> Value:
    def wrap(option: Value) -> Value:
        if isinstance(option, Seq) and option.kind == "tuple":
            return Seq("tuple", [wrap(item) for item in option.items], fields=option.fields)
        if not isinstance(option, Tensor) or not m.guards.meet(option.history.needs_grad, m.modes.grad):
            return option
        op = record.record_op(m, BACKWARD_HOOK, None, {}, [record.new_input(m, "input", ALWAYS, option)])
        op.layer_site = module.site
        return results.view(m, op, option, protection="hook")

    wrapped = m.under(hooked, lambda: m.fork(value, wrap))
    return m.join([(hooked, wrapped), (m.guards.negate(hooked), value)], m.path)
