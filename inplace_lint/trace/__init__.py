"""Watch a running program, and name the lines behind an autograd hazard.

with inplace_lint.trace.watch() as watched:
    train_step()
assert not watched.findings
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
