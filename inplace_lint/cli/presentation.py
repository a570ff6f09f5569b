"""Put a result where the user asked for it."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass

from inplace_lint.cli.messages import say
from inplace_lint.cli.summary import summary
from inplace_lint.report import Color, OutputFormat, Report, write_report, write_text
from inplace_lint.report.concise import statistics_table
from inplace_lint.report.output import terminal_of
from inplace_lint.sources.discovery import SUFFIXES
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.pipeline import reading_order
from inplace_lint.workflow.result import Result
from inplace_lint.workflow.usage import UsageError


@dataclass(frozen=True)
class Presentation:
    output_format: OutputFormat
    output_file: str | None
    color: Color
    quiet: bool
    statistics: bool
    show_refuted: bool
    written_baseline: str | None

    def protect_sources(self) -> None:
        """`--output-file *.py`, with the report's name forgotten, must not cost a source file."""
        if self.output_file and self.output_file.lower().endswith(SUFFIXES) and os.path.exists(self.output_file):
            raise UsageError(f"{self.output_file}: --output-file would overwrite a source file")

    def show(self, result: Result, texts: Texts) -> None:
        findings = sorted(result.findings + (result.refuted if self.show_refuted else ()), key=reading_order)
        figures = _figures(result) if self.statistics else None
        report = Report(findings, result.errors, result.unused_ignores, figures, texts)
        to_file = None if self.output_file in (None, "", "-") else self.output_file
        try:
            write_report(report, self.output_format, to_file, self.color)
        except OSError as error:
            where = to_file or "standard output"
            raise UsageError(f"{where}: cannot write the report: {error.strerror or error}") from None
        if self.statistics and not self.output_format.is_for_people and self.output_format is not OutputFormat.JSON:
            write_text(sys.stderr, statistics_table(report, terminal_of(sys.stderr, self.color)))
        if self.quiet:
            return
        for notice in result.notices:
            say("warning", notice, self.color)
        # Standard output belongs to the report when a program reads it.
        stream = sys.stdout if self.output_format.is_for_people and not to_file else sys.stderr
        line = summary(result, self.show_refuted, self.written_baseline)
        write_text(stream, terminal_of(stream, self.color).paint(line, "strong") + "\n")


def _figures(result: Result) -> dict[str, int]:
    statistics = result.statistics
    return {
        "files_checked": result.files,
        "files_parsed": statistics.parsed,
        "files_cached": statistics.cached,
        "entry_points": statistics.entry_points,
        "budgets_exhausted": statistics.exhausted,
    }
