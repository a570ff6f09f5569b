"""Run a script or a module as `python` would, with tracing from the moment that it imports torch."""

from __future__ import annotations

import builtins
import io
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder, SourceFileLoader
from types import ModuleType

from inplace_lint.trace import collector
from inplace_lint.trace.attach import UnsupportedTorchError, trace_once_imported
from inplace_lint.trace.exits import before_hard_exit, exit_with_workers
from inplace_lint.trace.session import NonFiniteError, Session, StepsDone
from inplace_lint.trace.stacks import end_stacks_at

INTERRUPTED = -signal.SIGINT


def run_program(session: Session, start: Callable[[], int], report: Callable[[int], int]) -> int:
    """`start` runs the program. `report` gets its status, or `INTERRUPTED`, and gives the status to return.

    The process is the program's from here on: nothing is put back.
    """
    collector.resume()
    end_stacks_at(sys._getframe())
    undo = ExitStack()

    def finish(status: int) -> int:
        session.has_ended = True
        undo.close()
        return report(status)

    with before_hard_exit(finish):
        try:
            trace_once_imported(session, undo)
            status = start()
        except UnsupportedTorchError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 2
        except StepsDone:
            status = 0
        except BaseException as error:
            session.explain_failure(error)
            status = _leave_as_python_does(error)
        others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
        if not session.is_stopped and not all(thread.daemon for thread in others):
            threading._shutdown()  # type: ignore[attr-defined]  # unlike join, this also ends idle thread pools
    status = finish(status)
    if session.is_stopped:
        exit_with_workers(status)
    return status


def run_as_main(target: str, arguments: Sequence[str], *, is_module: bool) -> int:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    path = os.path.join(os.getcwd(), target)
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what the interpreter itself calls
    sys.argv = ["-m" if is_module else target, *arguments]
    if is_module:
        put_first_on_path(os.getcwd())
        run_module(target)
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        put_first_on_path(path, always=True)
        run_module("__main__", alter_argv=False)
    else:
        put_first_on_path(os.path.dirname(os.path.realpath(path)))
        vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        with io.open_code(path) as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    return 0


def put_first_on_path(folder: str, *, always: bool = False) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)
    else:
        return
    _forget_modules_shadowed_by(folder)


def _forget_modules_shadowed_by(folder: str) -> None:
    """Under plain Python the program's own `secrets.py` wins over the standard one, which we may have imported."""
    loaded = list(sys.modules)
    ours = loaded[loaded.index("site") + 1 :] if "site" in loaded else []  # Python's start-up ends with `site`
    for name in {name.partition(".")[0] for name in ours} - {"__main__", "inplace_lint"}:
        spec = PathFinder.find_spec(name, [folder])
        is_built_in = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
        if spec and spec.origin and spec.origin != getattr(sys.modules.get(name), "__file__", None) and not is_built_in:
            for each in ours:
                if each.partition(".")[0] == name:
                    del sys.modules[each]


def _leave_as_python_does(error: BaseException) -> int:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) % 256 if os.name == "posix" else error.code or 0
        print(error.code, file=sys.stderr)
    elif not isinstance(error, NonFiniteError):  # its finding says more than a traceback would
        sys.excepthook(type(error), error, error.__traceback__)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
