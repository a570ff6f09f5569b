"""What a run has changed, so that a call can be told to have left its caller's world as it was."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from inplace_lint.interp.values import Unknown
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.operands import LITERALS, Value

# As the birth of what was changed.
NOTHING = sys.maxsize
EVERYTHING = 0


@dataclass(slots=True, eq=False)
class Changes:
    """Times are those of `values.now`."""

    attributes: dict[str, int] = field(default_factory=dict)  # when one of each name last changed
    variables: dict[str, int] = field(default_factory=dict)  # likewise, for those that other functions can see
    oldest: int = NOTHING  # the birth of the oldest object that has taken more than a number or a text
    repeatable: list[tuple[Guard, Callable[[], object]]] = field(default_factory=list)  # as `model.eval()` is


def is_alike(old: Value, new: Value) -> bool:
    """Whether code does the same with two values."""
    if type(old) is not type(new):
        return False
    if type(old) is Unknown and type(new) is Unknown and old.scalar and new.scalar:
        return True
    return old is new or (type(new) in LITERALS and old == new)
