"""Turn tracing on: at once, or when the program imports torch. Importing this module does not import torch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from inplace_lint.trace import collector
from inplace_lint.trace.session import Session


class UnsupportedTorchError(RuntimeError):
    """The installed torch lacks one of the internals that the tracer attaches to."""


@contextmanager
def tracing(session: Session) -> Iterator[None]:
    import torch

    with ExitStack() as undo:
        try:
            from inplace_lint.trace import graph
            from inplace_lint.trace.install import installed

            undo.enter_context(installed(session))
        except (AttributeError, KeyError) as error:
            raise UnsupportedTorchError(
                f"cannot trace torch {torch.__version__}, whose internals differ: {error}"
            ) from error
        if not graph.CAN_READ_SAVED:
            missed = "does not show its saved tensors, so writes that raise nothing are not reported"
            print(f"inplace-lint: torch {torch.__version__} {missed}", file=sys.__stderr__)
        yield


def trace_once_imported(session: Session, undo: ExitStack) -> None:
    """Programs set variables such as OMP_NUM_THREADS before they import torch, so it must not be imported for them."""
    if "torch" in sys.modules:
        undo.enter_context(tracing(session))
    else:
        finder = _TorchFinder(lambda: undo.enter_context(tracing(session)))
        sys.meta_path.insert(0, finder)
        undo.callback(finder.withdraw)


class _TorchFinder:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        self._finding = False

    def withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._finding:
            return None
        self._finding = True
        try:
            spec = find_spec(name)
        finally:
            self._finding = False
        if spec is None or spec.loader is None:
            return spec
        loader = spec.loader
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            del loader.exec_module
            with collector.paused():
                execute(module)
                if module.__name__ == "torch" and self in sys.meta_path:
                    self.withdraw()
                    self._action()

        loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec
