"""The only way from a value or a name of the checked code into a script."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from keyword import iskeyword

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.witness import TORCH_CONSTANTS, Argument, Constant, Either, Group, Result

_CONSTANTS = {
    **{name: f"torch.{name}" for name in TORCH_CONSTANTS},
    **{name: f"torch.optim.{name}" for name in OPTIMIZERS},
    **{name: f'float("{name}")' for name in ("inf", "-inf", "nan")},
    **{name: name for name in ("...", "device")},
}
_TEXT = re.compile(r"[A-Za-z0-9_ ,.()*>-]{0,120}")  # an option, or a pattern of einsum or einops
_DEVICE = re.compile("cuda|mps|xpu|npu|meta|pin_memory|torch")
_NAME = re.compile(r"_?[A-Za-z]\w*", re.ASCII)


class Unreplayable(Exception):
    """No script can be written for a witness. The message says why."""


def text_of(argument: Argument) -> str:
    match argument:
        case None | int() | float():
            return repr(argument)
        case str() if _TEXT.fullmatch(argument) and not _DEVICE.match(argument):
            return f'"{argument}"'
        case Constant(name=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case Result(number=number, copied=copied):
            return f"(t{number:d}.clone() if control else t{number:d})" if copied else f"t{number:d}"
        case Either(hazard=hazard, control=control):
            return f"({text_of(control)} if control else {text_of(hazard)})"
        case Group(kind="slice", items=items):
            return f"slice({', '.join(map(text_of, items))})"
        case Group(kind="tuple", items=items):
            return f"({', '.join(map(text_of, items))}{',' if len(items) == 1 else ''})"
    raise Unreplayable("an argument is not a plain literal")


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name) or iskeyword(name):
        raise Unreplayable("an argument is not a plain literal")
    return name


def listed(args: Iterable[str], keywords: Mapping[str, str]) -> str:
    return ", ".join([*args, *(f"{checked_name(name)}={text}" for name, text in keywords.items())])
