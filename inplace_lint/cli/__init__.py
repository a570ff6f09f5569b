"""The command line."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Sequence

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    if arguments is None:  # the process is ours alone, and short-lived unless `run` hands it to a program
        gc.disable()
        if "run" not in sys.argv:
            atexit.register(gc.freeze)
    try:
        from inplace_lint.cli.app import app  # imported here, so that Ctrl-C during start-up is quiet too

        app(arguments, prog_name="inplace-lint")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
