"""Modules that a loop builds alike are one module, until the program changes one of them."""

from __future__ import annotations

from inplace_lint.interp import calls
from inplace_lint.interp.values import Args, Class, Instance, SymbolicInfo, Unknown, Value
from inplace_lint.tape.events import Site, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.torchmodel import reach
from inplace_lint.torchmodel.state import Role, TorchMachine, role
from inplace_lint.torchmodel.summaries import shapes
from inplace_lint.torchmodel.summaries.library import Reuse
from inplace_lint.torchmodel.summaries.memo import NotInert
from inplace_lint.torchmodel.summaries.omissions import SHARED

_GENERAL = "general"


def call(m: TorchMachine, cls: Class, args: Args) -> Value:
    memo = m.memo
    if cls.scope is not None and not cls.scope.is_model and m.skips_calls():
        return Unknown(cls.name, role=Role(is_module=True, in_module=True))
    if memo.is_trial:
        raise NotInert
    if memo.reuse < Reuse.ALL or cls.node is None:
        return build(m, cls, args, m.site())
    try:
        exact = shapes.of_arguments(args)
    except shapes.NoShape:
        return build(m, cls, args, m.site())
    if not memo.allows(SHARED) or not memo.constructing or m.loop_pass is None:
        return _build_of_kind(m, cls, args, exact)
    sizes = {place for place, value in _by_place(args).items() if _is_size(value)}
    rough = frozenset((place, shape) for place, shape in exact.items() if place not in sizes)
    alike = memo.built.setdefault((cls, m.node, m.path, memo.constructing[0], rough), {})
    key: object = frozenset(exact.items())
    if alike and key not in alike:
        # The program may test a size or an index, so one module with those unknown stands for all the others.
        key = _GENERAL
        if key not in alike:
            args = _without(args, sizes)
            exact = shapes.of_arguments(args)
    if key not in alike:
        alike[key] = _build_of_kind(m, cls, args, exact)
    elif memo.effects.changed_at.get(alike[key], 0) > role(alike[key]).built_at:
        return _build_of_kind(m, cls, args, exact)
    elif alike[key] not in memo.omissions.shared:
        parts = reach.everything([alike[key]])
        memo.omissions.shared.update(part.storage if isinstance(part, Tensor) else part for part in parts)
    return alike[key]


def build(m: TorchMachine, cls: Class, args: Args, site: Site) -> Instance:
    module = Instance(cls, m.path, site)
    if cls.managed:
        module.attributes["training"] = True
        m.tick()
        m.reshaped += 1
    m.memo.constructing.append(module)
    try:
        calls.initialise(m, module, args)
    finally:
        m.memo.constructing.pop()
    return module


def _build_of_kind(m: TorchMachine, cls: Class, args: Args, exact: dict[object, object]) -> Instance:
    gaps, first_decision = len(m.tape.gaps), len(m.decided)
    module = build(m, cls, args, m.site())
    if len(m.tape.gaps) == gaps:
        # Under a condition, the constructor may have left out branches that another entry point would take.
        context = (m.memo.token, m.path) if m.has_relied_on_path(first_decision) else None
        role(module).arguments = args
        role(module).kind = cls.node, context, frozenset(exact.items())
        role(module).built_at = len(m.memo.effects.stored_in)
    return module


def _by_place(args: Args) -> dict[object, Value]:
    return dict((*enumerate(args.positional), *args.keywords.items()))


def _is_size(value: Value) -> bool:
    return isinstance(value, (int, float)) and value > 0 and value != 1


def _without(args: Args, sizes: set[object]) -> Args:
    def general(place: object, value: Value) -> Value:
        if place not in sizes:
            return value
        facts = SymbolicInfo(answers={"truth": ALWAYS, ("==", None): NEVER}, at_least=2 if type(value) is int else 0)
        return Unknown(scalar=True, known=facts)

    positional = [general(place, value) for place, value in enumerate(args.positional)]
    return Args(positional, {name: general(name, value) for name, value in args.keywords.items()})
