"""Where in training an op runs: in which step, and in which module."""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass
from types import FrameType

from torch import nn

MODULE_CALL = nn.Module._call_impl.__code__


@dataclass(frozen=True, slots=True)
class Moment:
    """`modules` are those that were being called, outermost first."""

    optimizer_steps: int
    backwards: int
    modules: tuple[weakref.ref[nn.Module], ...]

    def __str__(self) -> str:
        module = self._module_path()
        return f"in step {(self.optimizer_steps or self.backwards) + 1}" + (f", in module {module}" if module else "")

    @property
    def counted(self) -> str:
        return f"optimizer steps before it: {self.optimizer_steps}; backward passes before it: {self.backwards}"

    def _module_path(self) -> str | None:
        """The innermost module, as the outermost one that holds it names it."""
        modules = [module for each in self.modules if (module := each()) is not None]
        for root in modules:
            for path, module in root.named_modules():
                if module is modules[-1]:
                    return f"`{path}` of `{type(root).__name__}`" if path else f"`{type(root).__name__}`"
        return None


def running_modules() -> list[nn.Module]:
    """Outermost first."""
    modules = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code is MODULE_CALL:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return modules[::-1]
