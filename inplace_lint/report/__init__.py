"""Render findings for people and for other programs.

write_report(Report(findings, errors), OutputFormat.FULL, sys.stderr)
"""

from inplace_lint.report.output import Color, OutputFormat, render, write_report, write_text
from inplace_lint.report.report import Report

__all__ = ["Color", "OutputFormat", "Report", "render", "write_report", "write_text"]
