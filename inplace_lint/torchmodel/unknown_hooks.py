"""Forward hooks on the layers of an unknown module, which is how features are taken from a pretrained network."""

from __future__ import annotations

from functools import partial

from inplace_lint.interp import calls
from inplace_lint.interp.values import Args, Native, Unknown, Value
from inplace_lint.tape.events import Op
from inplace_lint.torchmodel.state import TorchMachine, role


def register(m: TorchMachine, layer: Unknown, hook: Value) -> Value:
    def remove(m: TorchMachine, _: Args) -> None:
        m.unknown_hooks = [it for it in m.unknown_hooks if it is not entry]

    entry = m.path, layer, hook
    m.unknown_hooks.append(entry)
    m.note_change()
    return Unknown(members={"remove": Native(remove)})


def run(m: TorchMachine, module: Unknown, call: Op) -> None:
    """Each layer's input and output are taken to have the graph of the whole call."""
    node = m.node
    hooks = m.unknown_hooks
    m.unknown_hooks = []  # a hook may call its layer
    for guard, layer, hook in hooks:
        if _is_within(layer, module):
            given, made = (Unknown(origin=call if call.tracked else None) for _ in range(2))
            m.under(guard, partial(calls.call_with, m, hook, layer, given, made))
    m.node, m.unknown_hooks = node, hooks


def _is_within(layer: Unknown | None, module: Unknown) -> bool:
    while layer is not None and layer is not module:
        layer = layer.parent or role(layer).holder
    return layer is not None
