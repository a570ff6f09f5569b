"""What the entry points of one file have learned about their callees, so that later ones can skip them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from inplace_lint.syntax import ir


@dataclass(slots=True)
class Lessons:
    """Keys other than plain functions also describe the arguments, since those decide what a callee does."""

    may_act: Callable[[str, ir.ClassDef], bool]  # what the syntax of a class, and of all that it names, allows
    idle: dict[ir.Function, int] = field(default_factory=dict)  # how long each ran without touching a tensor
    costly: dict[ir.Function, int] = field(default_factory=dict)  # how long each ran without finishing
    productive: set[ir.Function] = field(default_factory=set)  # has made a layer, so is never taken for idle
    quiet_calls: Counter[object] = field(default_factory=Counter)  # how often each changed nothing that matters
    loud_calls: set[object] = field(default_factory=set)
    harmless_modules: dict[object, bool] = field(default_factory=dict)
