"""Which weights are float16 when an optimizer steps them. In doubt, they are taken to be float32 again."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.interp.values import Args, Unknown, Value, alternatives
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.guards import NEVER, Guard
from inplace_lint.tape.operands import Choice, External
from inplace_lint.tape.training import HalfStep, Optimizer, Weights
from inplace_lint.torchmodel import reach
from inplace_lint.torchmodel.state import TorchMachine

MOVES: tuple[str, ...] = ("cuda", "cpu", "share_memory")
CASTS: tuple[str, ...] = ("to", "type", "half", "float", "double", "bfloat16")


def bears_on_weights(m: TorchMachine, method: str, args: Args) -> bool:
    """Whether `convert` has anything to note. Finding a module's weights costs more than this test."""
    return _to_half(m, method, args) != NEVER or (bool(m.halved) and _may_cast(method, args))


def convert(m: TorchMachine, weights: Weights, method: str, args: Args) -> None:
    """A module's `half()`, `to(dtype)` or the like."""
    to_half = m.guards.both(m.path, _to_half(m, method, args))
    forget(m, [weight for _, weight in weights])
    if to_half:
        m.note_change()
        site = m.site()
        for guard, weight in weights:
            before, _ = m.halved.get(weight, (NEVER, site))
            m.halved[weight] = m.guards.either(before, m.guards.both(guard, to_half)), site


def forget(m: TorchMachine, values: list[Value]) -> None:
    """Code that is not followed may cast whatever it can reach."""
    for part in reach.everything(values) if m.halved else ():
        if isinstance(part, Tensor) and part in m.halved:
            guard, site = m.halved.pop(part)
            if guard := m.guards.without(guard, m.path):
                m.halved[part] = guard, site


def note_step(m: TorchMachine, optimizer: Optimizer) -> None:
    """A library that steps for the user, as DeepSpeed does, may keep a float32 copy of the weights."""
    if not (m.halved and optimizer.plain) or m.frame.scope.is_model:
        return
    for held, weight in optimizer.weights or ():
        is_half, cast = m.halved.get(weight, (NEVER, None))
        if cast and (guard := m.guards.all_of(is_half, held, m.path, weight.history.has_grad)):
            m.tape.training.half_steps.setdefault(optimizer, HalfStep(m.site(), guard, cast))
            return


def _to_half(m: TorchMachine, method: str, args: Args) -> Guard:
    if conventions.TO_HALF.search(method):
        return m.path
    given = (it for value in args.values for it in alternatives(value)) if method in ("to", "type") else ()
    return m.guards.any_of(guard for guard, it in given if isinstance(it, External) and dtypes.named(it) == "float16")


def _may_cast(method: str, args: Args) -> bool:
    """`to("cuda")` and `to(device)` only move."""
    if method != "to":
        return method not in MOVES
    return "dtype" in args.keywords or any(map(_may_be_a_dtype, args.positional))


def _may_be_a_dtype(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(_may_be_a_dtype(option) for _, option in value.options)
    if isinstance(value, Unknown):
        return bool(value.name) and not conventions.DEVICE.search(value.name)
    return not isinstance(value, (str, int))
