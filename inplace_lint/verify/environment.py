"""Where the Python that replays would use keeps its packages. Only folders are listed, and no process starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from inplace_lint.verify.interpreters import candidate_interpreters, named_interpreter
from inplace_lint.verify.options import VerifyError

_LAYOUTS = (
    "lib/python3*/site-packages",
    "Lib/site-packages",
    "local/lib/python3*/dist-packages",
    "lib/python3/dist-packages",
)


def package_folders(python: str | None) -> tuple[str, ...]:
    """Those of the interpreter that is named, or else of the first that has torch, or else our own."""
    try:
        interpreters = [named_interpreter(python)] if python else candidate_interpreters()
    except VerifyError:
        return ()  # the verifier reports it
    fallback: tuple[str, ...] = ()
    for interpreter in interpreters:
        folders = tuple(dict.fromkeys(_folders_of(interpreter)))
        if any(os.path.isdir(os.path.join(folder, "torch")) for folder in folders):
            return folders
        fallback = fallback or folders
    return fallback


def _folders_of(interpreter: str) -> Iterator[str]:
    if interpreter == sys.executable:
        # The first entry of `sys.path` may be the working directory, which is no part of the environment.
        named = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        yield from (it for it in sys.path if os.path.isabs(it) and (it in named or it.endswith("-packages")))
        return
    for prefix in Path(interpreter).parents[:2]:
        yield from (str(folder) for layout in _LAYOUTS for folder in sorted(prefix.glob(layout)))
