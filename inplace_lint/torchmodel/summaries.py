"""Stand-ins for submodules that their syntax, or an earlier entry point of the file, shows to be harmless.

A stand-in is an unknown module, so it hides what the real one saves and returns. That is checked afterwards: if
anything on the tape could depend on it, the entry point runs again with the real modules.
"""

from __future__ import annotations

from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Class, Dict, Function, Instance, Partial, Seq, Unknown, alternatives
from inplace_lint.tape.events import Op, Write
from inplace_lint.tape.operands import External, Value
from inplace_lint.torchmodel import duck_typing

_RANGE_SENSITIVE = frozenset(
    ("log", "log2", "log10", "log1p", "sqrt", "hypot", "exp", "acos", "arccos", "asin", "arcsin", "atanh")
)


def kind_of(cls: Class, args: Args) -> object:
    """A class with the arguments that can change which ops it runs. Sizes cannot."""
    given = (*enumerate(args.positional), *args.keywords.items())
    return cls.node, frozenset((place, trait) for place, value in given if (trait := _trait(value)))


def _trait(value: Value) -> object:
    if isinstance(value, (Class, Function)):
        return value.node or value
    if isinstance(value, Partial):
        return _trait(value.function), *map(_trait, value.args.keywords.values())
    if isinstance(value, Instance):
        return value.kind or _trait(value.cls)
    if isinstance(value, Seq):
        return frozenset(filter(None, map(_trait, value.items)))
    if isinstance(value, (str, bool, External)):
        return (value,)
    options = alternatives(value)
    return frozenset(filter(None, (_trait(option) for _, option in options))) if options[0][1] is not value else None


def _is_inert(m: Machine, value: Value) -> bool:
    """Whether a class, or an argument for one, plainly brings no write with it."""
    if isinstance(value, Class):
        node, scope = value.node, value.scope
        return node is None or scope is None or not (scope.is_model or m.lessons.may_act(scope.path, node))
    if isinstance(value, Partial):
        return "inplace" not in value.args.keywords and _is_inert(m, value.function)
    parts = value.items if isinstance(value, Seq) else [option for _, option in alternatives(value)]
    if parts and parts[0] is not value:
        return all(_is_inert(m, part) for part in parts)
    return not isinstance(value, (Function, Dict)) and not _is_layer(value)


def stand_in(m: Machine, cls: Class, args: Args, kind: object) -> Unknown | None:
    if m.stand_ins is None or not m.module_depth:
        return None
    is_harmless = m.lessons.harmless_modules.get(kind)
    if is_harmless is None:
        given = (*args.positional, *args.keywords.values())
        is_harmless = _is_inert(m, cls) and all(_is_inert(m, value) for value in given)
    if not is_harmless:
        return None
    module = Unknown(cls.name, is_module=True, in_module=True)
    m.stand_ins.add(duck_typing.weights_of(m, module, is_certain=True).storage)
    m.last_effect = m.steps
    return module


def _is_layer(value: Value) -> bool:
    return isinstance(value, Instance) and "training" in value.attributes


def learn(m: Machine, module: Instance, start: int, first_op: int, first_write: int, stores: int) -> None:
    """Judge a call of a module that began at the time `start`."""
    known = m.lessons.harmless_modules
    if module.kind is not None and known.get(module.kind, True) and m.modes.grad:
        known[module.kind] = (
            stores == m.module_stores
            and all(_is_private(write, start) for write in m.tape.writes[first_write:])
            and not any(map(_depends_on_range, m.tape.ops[first_op:]))
        )


def _is_private(write: Write, start: int) -> bool:
    tensor, maker = write.tensor, write.tensor.storage_maker
    is_sound = not (write.clobbers or write.leaf or tensor.protection)
    return is_sound and maker is not None and maker.time > start and maker.form is not None


def _depends_on_range(op: Op) -> bool:
    name, exponent = op.name.rpartition(".")[2].strip("_"), op.args.get("exponent")
    is_root = name == "pow" and isinstance(exponent, float) and not exponent.is_integer()
    return bool(op.tracked) and (is_root or name in _RANGE_SENSITIVE)


def may_have_hidden_a_hazard(m: Machine) -> bool:
    tape, stand_ins = m.tape, m.stand_ins
    if not stand_ins:
        return False
    if any(
        write.tensor.storage.role == "parameter" and write.op.grad_mode and write.op.tracked for write in tape.writes
    ):
        return True
    calls = {op for op in tape.ops if op.form is None and any(e.tensor.storage in stand_ins for e in op.inputs)}
    if not calls:
        return False
    given = {edge.tensor.storage for op in calls for edge in op.inputs}
    for write in tape.writes:
        tensor = write.tensor
        if write.clobbers or tensor.protection or tensor.storage in given or tensor.storage_maker in calls:
            return True
    first = min(op.time for op in calls)
    is_reused = len(tape.backwards) > 1 or any(not backward.assumed for backward in tape.backwards)
    return is_reused or m.may_have_written or any(op.time > first and _depends_on_range(op) for op in tape.ops)
