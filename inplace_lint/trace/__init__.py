"""Watch a running program, and name the lines behind an autograd hazard.

with inplace_lint.trace.watch() as watched:
    train_step()
assert not watched.findings

`install` wraps torch's entry points, and `recorder` notes each op's saves and writes with the line that made them. When
torch raises, the `explain_*` modules turn that history into a finding, in the words of the static rules. `checkup`
follows each weight through the first steps, and `diagnosis` names the first thing that keeps one from training.
"""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "inplace_lint.trace watches PyTorch as it runs, and torch is not installed in this environment",
        name="torch",
    )

from inplace_lint.trace.session import NonFiniteError
from inplace_lint.trace.watching import Watched, watch

__all__ = ["NonFiniteError", "Watched", "watch"]
