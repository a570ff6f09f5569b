"""Where to look for a Python that has torch."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator

from inplace_lint.verify.options import VerifyError

NAMES = ("python.exe",) if os.name == "nt" else ("python3", "python")


def named_interpreter(name: str) -> str:
    """The interpreter that `--python` names: a file, an environment's folder, or a command on PATH."""
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.dirname(name) and (command := _on_path(name)):
        return command
    found = _in_environment(path) if os.path.isdir(path) else path
    if found is None or not os.path.exists(found):
        raise VerifyError(f"--python {name}: there is no such interpreter")
    return found


def candidate_interpreters() -> Iterator[str]:
    """Our own, the active virtual or conda environment's, then one for each folder of PATH.

    pre-commit replaces VIRTUAL_ENV with its own environment but leaves the user's on PATH. No file of the checked
    project is consulted, and relative folders are skipped because they would lead into it.
    """
    found: list[str | None] = [sys.executable or None]
    found += [_in_environment(os.environ.get(variable, "")) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    found += [_in_folder(folder) for folder in os.get_exec_path()]
    seen = set()
    for python in filter(None, found):
        # Every virtual environment links to the same binary, so the folder is what tells them apart.
        identity = (os.path.realpath(os.path.dirname(python)), os.path.realpath(python))
        if identity not in seen:
            seen.add(identity)
            yield python


def _on_path(command: str) -> str | None:
    paths = (shutil.which(os.path.join(folder, command)) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next(filter(None, paths), None)


def _in_environment(prefix: str) -> str | None:
    folders = (os.path.join(prefix, folder) for folder in ("bin", "Scripts", ""))
    return next(filter(None, map(_in_folder, folders)), None)


def _in_folder(folder: str) -> str | None:
    if not os.path.isabs(folder):
        return None
    paths = (os.path.join(folder, name) for name in NAMES)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)
