"""Put a result where the user asked for it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TextIO

from msgspec import Struct

from inplace_lint.cli.messages import say
from inplace_lint.cli.summary import diff_summary, summary
from inplace_lint.findings import Finding
from inplace_lint.report import Color, OutputFormat, Report, diff, write_report, write_text
from inplace_lint.report.concise import statistics_table
from inplace_lint.report.output import terminal_of, write_bytes
from inplace_lint.sources.discovery import SUFFIXES
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.pipeline import reading_order
from inplace_lint.workflow.result import Result
from inplace_lint.workflow.usage import UsageError


class Presentation(Struct, frozen=True):
    output_format: OutputFormat
    output_file: str | None
    color: Color
    quiet: bool
    statistics: bool
    show_refuted: bool
    written_baseline: str | None
    quiet_if_clean: bool = False

    def protect_sources(self) -> None:
        """`--output-file *.py`, with the report's name forgotten, must not cost a source file."""
        if self.output_file and self.output_file.lower().endswith(SUFFIXES) and os.path.exists(self.output_file):
            raise UsageError(f"{self.output_file}: --output-file would overwrite a source file")

    def show_diff(self, result: Result) -> None:
        report = Report(errors=result.errors)
        terminal = terminal_of(sys.stdout, self.color)
        patch = b"".join(diff.unified(report.relative(path), *versions) for path, versions in result.edited.items())
        if terminal.color or (sys.stdout is not None and sys.stdout.isatty()):
            write_text(sys.stdout, diff.for_terminal(patch, terminal))
        else:
            write_bytes(sys.stdout, patch)
        write_report(report, OutputFormat.CONCISE, sys.stderr, self.color)
        self._close(result, sys.stderr, diff_summary(result))

    def show_beside_source(self, result: Result, texts: Texts, source: bytes) -> None:
        """Fixed standard input goes to standard output, as an editor expects, so the report makes way."""
        write_bytes(sys.stdout, source)
        self.show(result, texts, sys.stderr)

    def show(self, result: Result, texts: Texts, stream: TextIO | None = None) -> None:
        findings = sorted(result.findings + (result.refuted if self.show_refuted else ()), key=reading_order)
        line = summary(result, self.show_refuted, self.written_baseline)
        self.show_in_order(findings, result, texts, line, stream)

    def show_in_order(
        self, findings: Sequence[Finding], result: Result, texts: Texts, last_line: str, stream: TextIO | None = None
    ) -> None:
        figures = _figures(result) if self.statistics else None
        report = Report(findings, result.errors, result.unused_ignores, figures, texts, gaps=result.gaps)
        to_file = None if self.output_file in (None, "", "-") else self.output_file
        try:
            write_report(report, self.output_format, to_file or stream, self.color)
        except OSError as error:
            where = to_file or "standard output"
            raise UsageError(f"{where}: cannot write the report: {error.strerror or error}") from None
        if self.statistics and not self.output_format.is_for_people and self.output_format is not OutputFormat.JSON:
            write_text(sys.stderr, statistics_table(report, terminal_of(sys.stderr, self.color)))
        # Standard output belongs to the report when a program reads it.
        stream = stream or (sys.stdout if self.output_format.is_for_people and not to_file else sys.stderr)
        self._close(result, stream, last_line)

    def _close(self, result: Result, stream: TextIO, line: str) -> None:
        if not self.quiet:
            for notice in result.notices:
                say("warning", notice, self.color)
            has_news = result.findings or result.errors or result.unused_ignores or result.edited or result.unreported
            if has_news or result.gaps or not self.quiet_if_clean:
                write_text(stream, terminal_of(stream, self.color).paint(line, "strong") + "\n")


def _figures(result: Result) -> dict[str, int]:
    statistics = result.statistics
    return {
        "files_checked": result.files,
        "files_parsed": statistics.parsed,
        "files_cached": statistics.cached,
        "entry_points": statistics.entry_points,
        "budgets_exhausted": statistics.exhausted,
        "calls_left": statistics.left_calls,
        "steps": statistics.steps,
        "saving_ops_trained": statistics.saving_ops,
    }
