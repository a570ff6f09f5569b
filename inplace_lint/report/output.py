"""Choose a format, and get its text to a stream or a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import TextIO

from inplace_lint.report import concise, full, github, gitlab, json_format, junit, sarif
from inplace_lint.report.checkout import from_checkout
from inplace_lint.report.report import Report
from inplace_lint.report.terminal import Terminal
from inplace_lint.sources.write import write_file


class OutputFormat(str, Enum):
    FULL = "full"
    CONCISE = "concise"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    GITLAB = "gitlab"
    JUNIT = "junit"

    @property
    def is_for_people(self) -> bool:
        return self in (OutputFormat.FULL, OutputFormat.CONCISE)


_FOR_PROGRAMS: dict[OutputFormat, Callable[[Report], str]] = {
    OutputFormat.JSON: json_format.render,
    OutputFormat.SARIF: sarif.render,
    OutputFormat.GITHUB: github.render,
    OutputFormat.GITLAB: gitlab.render,
    OutputFormat.JUNIT: junit.render,
}
_FOR_CI_SERVICES = (OutputFormat.SARIF, OutputFormat.GITHUB, OutputFormat.GITLAB)


class Color(str, Enum):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


def render(report: Report, output_format: OutputFormat | str, terminal: Terminal | None = None) -> str:
    """With `report.statistics`, the formats for people count the findings instead of listing them."""
    output_format = OutputFormat(output_format)
    terminal = terminal or Terminal()
    if not output_format.is_for_people:
        return _FOR_PROGRAMS[output_format](from_checkout(report) if output_format in _FOR_CI_SERVICES else report)
    if report.statistics is not None:
        return concise.problem_lines(report, terminal) + concise.statistics_table(report, terminal)
    return (full.render if output_format is OutputFormat.FULL else concise.render)(report, terminal)


def write_report(
    report: Report,
    output_format: OutputFormat | str = OutputFormat.FULL,
    to: TextIO | str | os.PathLike[str] | None = None,
    color: Color = Color.AUTO,
) -> None:
    """Write to a stream, to the file at a path, or to standard output. Raises `OSError` if that fails."""
    stream = to or sys.stdout
    if isinstance(stream, (str, os.PathLike)):
        write_file(os.fspath(stream), render(report, output_format).encode())
    elif output_format == OutputFormat.GITHUB and hasattr(stream, "buffer"):
        # The runner reads UTF-8 whatever the code page, and has no escape for a path. The other formats have one.
        write_bytes(stream, render(report, output_format).encode())
    else:
        write_text(stream, render(report, output_format, terminal_of(stream, color)))


def write_text(stream: TextIO | None, text: str) -> None:
    """Write and flush. A reader that has left, as `head` does, is no error."""
    if stream is None:
        return
    encoding = terminal_of(stream, Color.NEVER).encoding
    with _tolerating_a_closed_pipe(stream):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def write_bytes(stream: TextIO | None, data: bytes) -> None:
    """For what has to keep its encoding and its line ends."""
    if stream is not None:
        with _tolerating_a_closed_pipe(stream):
            stream.flush()
            stream.buffer.write(data)


@contextmanager
def _tolerating_a_closed_pipe(stream: TextIO) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # or Python would try the same bytes again as it exits
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def terminal_of(stream: TextIO | None, color: Color = Color.AUTO) -> Terminal:
    wanted = _wants_color(stream) if color is Color.AUTO else color is Color.ALWAYS
    return Terminal(wanted, getattr(stream, "encoding", None) or "utf-8")


def _wants_color(stream: TextIO | None) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    # The old Windows console prints escape sequences as text, and sets none of these.
    return os.name != "nt" or any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM", "ANSICON"))
