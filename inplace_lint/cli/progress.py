"""A progress bar that appears only on a terminal, and only once a run has proved long."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

from inplace_lint.report import Color
from inplace_lint.report.output import terminal_of

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


class ProgressBar:
    def __init__(self, enabled: bool, color: Color) -> None:
        self._enabled = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._color = color
        self._next_draw = time.monotonic() + DELAY_SECONDS
        self._bar: Progress | None = None

    def update(self, done: int, total: int) -> None:
        if not self._enabled or time.monotonic() < self._next_draw:
            return
        self._next_draw = time.monotonic() + _REDRAW_SECONDS
        if self._bar is None:
            self._bar = self._start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _start(self) -> Progress:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        console = Console(stderr=True, color_system="auto" if terminal_of(sys.stderr, self._color).color else None)
        # No refresh thread and no redirected streams: the engine may fork while the bar is up.
        bar = Progress(
            "Checking",
            BarColumn(),
            MofNCompleteColumn(),
            console=console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("")
        bar.start()
        return bar
