"""The context manager for notebooks and tests."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from inplace_lint.findings import Finding
from inplace_lint.report import OutputFormat, write_report
from inplace_lint.trace.attach import tracing
from inplace_lint.trace.exits import before_hard_exit
from inplace_lint.trace.session import Session
from inplace_lint.trace.transparency import untraced_traceback


class Watched:
    """What `watch` yields."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far, in the order in which they were made."""
        return self._session.findings


@contextmanager
def watch(*, non_finite: bool = False, quiet: bool = False) -> Iterator[Watched]:
    """Trace the torch code in the block, and print the findings to standard error as it ends, unless `quiet`.

    The block must hold the forward as well as the backward. Torch's own errors pass through it unchanged.
    With `non_finite`, the first op that makes a NaN or an infinity raises `NonFiniteError`.
    """
    session = Session(non_finite=non_finite)
    undo = ExitStack()

    def finish(status: int = 0) -> int:
        undo.close()
        if not quiet:
            write_report(session.report(os.getcwd()), OutputFormat.FULL, sys.stderr)
        return status

    undo.enter_context(tracing(session))
    try:
        with before_hard_exit(finish):
            yield Watched(session)
    except BaseException as error:
        untraced_traceback(error)
        raise
    finally:
        finish()
