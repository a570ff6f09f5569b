"""The context manager for notebooks and tests."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from inplace_lint.findings import Finding
from inplace_lint.report import OutputFormat, write_report, write_text
from inplace_lint.report.training import Training, tree
from inplace_lint.trace.attach import tracing
from inplace_lint.trace.exits import before_hard_exit
from inplace_lint.trace.session import Session


class Watched:
    """What `watch` yields."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings so far, in the order in which they were made."""
        return self._session.findings

    @property
    def training(self) -> Training:
        """The check-up: what has become of each weight so far."""
        return self._session.training


@contextmanager
def watch(*, non_finite: bool = False, quiet: bool = False) -> Iterator[Watched]:
    """Trace the torch code in the block, and print the findings and the check-up as it ends, unless `quiet`.

    The block must hold the forward as well as the backward. Torch's own errors pass through it unchanged.
    With `non_finite`, the first op that makes a NaN or an infinity raises `NonFiniteError`.
    """
    session = Session(non_finite=non_finite)
    undo = ExitStack()

    def finish(status: int = 0) -> int:
        undo.close()
        if not quiet:
            report = session.report(os.getcwd())
            write_report(report, OutputFormat.FULL, sys.stderr)
            if report.training and report.training.steps:
                write_text(sys.stderr, tree(report))
        return status

    undo.enter_context(tracing(session))
    try:
        with before_hard_exit(finish):
            yield Watched(session)
    except BaseException as error:
        session.explain_failure(error)
        raise
    finally:
        finish()
