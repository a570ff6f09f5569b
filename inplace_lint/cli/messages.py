"""What the command line says on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator

import typer

from inplace_lint.report import Color, write_text
from inplace_lint.report.output import terminal_of
from inplace_lint.workflow.usage import UsageError

TRACEBACK_VARIABLE = "INPLACE_LINT_TRACEBACK"


def say(level: str, message: str, color: Color = Color.AUTO) -> None:
    terminal = terminal_of(sys.stderr, color)
    text = "\n  ".join(map(terminal.escape, message.split("\n")))
    with contextlib.suppress(OSError):  # there is nowhere left to complain
        write_text(sys.stderr, f"{terminal.paint(level, level)}: {text}\n")


@contextlib.contextmanager
def failures_as_one_line(color: Color = Color.AUTO) -> Iterator[None]:
    """Turn wrong usage, and any fault of our own, into a message and exit status 2."""
    try:
        yield
    except UsageError as error:
        say("error", str(error), color)
        raise typer.Exit(2) from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exc()
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        advice = f"set {TRACEBACK_VARIABLE}=1 for a traceback to put in a bug report"
        say("error", f"internal failure at {place}: {type(error).__name__}: {error} ({advice})", color)
        raise typer.Exit(2) from None
