"""Keep the tracer's frames out of the program's tracebacks and warnings."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import FrameType, TracebackType

_TRACER = os.path.dirname(__file__) + os.sep


def untraced_traceback(error: BaseException) -> TracebackType | None:
    """Rewrite the tracebacks of `error` and its causes to what they would be without the tracer."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        pending += [each.__cause__, each.__context__]
        entries = []
        entry = each.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        added = _added_by_tracing([entry.tb_frame for entry in entries])
        following = None
        for index, kept in reversed(list(enumerate(entries))):
            if index not in added:  # relinked in place, because a `with` statement keeps its own reference
                kept.tb_next, following = following, kept
        each.__traceback__ = following
    return error.__traceback__


def relocating(show: Callable[[warnings.WarningMessage], None]) -> Callable[[warnings.WarningMessage], None]:
    """Wrap the function that shows warnings, so that each is charged to the line that plain Python would name."""
    reissued: list[Warning | str] = []

    def show_in_place(warning: warnings.WarningMessage) -> None:
        moved = None if warning.message in reissued else _charged_and_true_frame(warning)
        if moved is None:
            show(warning)
            return
        charged, true = moved
        # Else the same warning from another of the program's lines would count as a repeat.
        charged.f_globals.get("__warningregistry__", {}).clear()
        reissued.append(warning.message)
        try:
            warnings.warn_explicit(
                warning.message,
                warning.category,
                true.f_code.co_filename,
                true.f_lineno,
                true.f_globals.get("__name__"),
                true.f_globals.setdefault("__warningregistry__", {}),
            )
        finally:
            reissued.remove(warning.message)

    return show_in_place


def _charged_and_true_frame(warning: warnings.WarningMessage) -> tuple[FrameType, FrameType] | None:
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    added = _added_by_tracing(frames[::-1])
    untraced = [frame for index, frame in enumerate(reversed(frames)) if index not in added][::-1]
    for depth, (charged, true) in enumerate(zip(frames, untraced, strict=False)):
        if (charged.f_code.co_filename, charged.f_lineno) == (warning.filename, warning.lineno):
            return None if charged is true else (charged, untraced[depth])
    return None


def _added_by_tracing(frames: Sequence[FrameType]) -> set[int]:
    """Indices in `frames`, outermost first. A torch function written in Python is entered twice under a mode."""
    added = set()
    for index, frame in enumerate(frames):
        if frame.f_code.co_filename.startswith(_TRACER):
            added.add(index)
            if index >= 2 and frames[index - 1].f_code.co_name == "handle_torch_function":
                added.update((index - 1, index - 2))
    return added
