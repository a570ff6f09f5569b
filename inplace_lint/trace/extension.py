"""`%load_ext inplace_lint`: trace each cell, and show its findings under its output."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from inplace_lint.findings import Location
from inplace_lint.report import OutputFormat, write_report, write_text
from inplace_lint.report.training import tree
from inplace_lint.sources.source import Source
from inplace_lint.trace.attach import trace_once_imported
from inplace_lint.trace.cells import Cells
from inplace_lint.trace.session import Session

_undo = ExitStack()


def load(shell: Any) -> None:
    session = Session(non_finite=False)

    def text_of(count: int) -> str:
        return "".join(shell.history_manager.input_hist_raw[count : count + 1])

    cells = Cells(shell, text_of)

    def named_as_in_tracebacks(compiled: Location) -> Location:
        at = cells.locate(compiled)
        if at.cell is None:
            return at
        source = Source(f"Cell In[{at.cell}]", text_of(at.cell))
        session.keep(source)
        return replace(at, path=source.path, cell=None)

    def before_cell(info: Any) -> None:
        cells.note_start(info.raw_cell)
        session.may_restart = True
        session.has_failed = False

    def show_findings() -> None:
        if session.has_news:
            write_report(session.report(os.getcwd()), OutputFormat.FULL, sys.stderr)
        session.forget()

    def show_checkup() -> None:
        """At once, since the cell may train for hours."""
        session.may_restart = False
        report = session.report(os.getcwd())
        show_findings()
        if report.training and report.training.steps:
            write_text(sys.stderr, tree(report))

    def after_cell(result: object) -> None:
        if session.checkup and session.checkup.can_judge:
            session.conclude()
        show_findings()

    session.relocate = named_as_in_tracebacks
    session.on_conclusion = show_checkup
    trace_once_imported(session, _undo)
    for event, handler in (("pre_run_cell", before_cell), ("post_run_cell", after_cell)):
        shell.events.register(event, handler)
        _undo.callback(shell.events.unregister, event, handler)
    _undo.callback(setattr, shell, "showtraceback", shell.showtraceback)
    explain_failures(shell, session)


def unload() -> None:
    _undo.close()


def explain_failures(shell: Any, session: Session) -> None:
    show = shell.showtraceback

    def show_untraced(*args: Any, **kwargs: Any) -> None:
        if error := sys.exc_info()[1]:
            session.explain_failure(error)
        show(*args, **kwargs)

    shell.showtraceback = show_untraced
