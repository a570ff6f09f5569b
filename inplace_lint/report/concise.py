"""One line for each finding, and the table of `--statistics`."""

from __future__ import annotations

from collections import Counter

from inplace_lint.report.report import Report
from inplace_lint.report.terminal import Terminal


def render(report: Report, terminal: Terminal) -> str:
    lines = []
    for finding in report.findings:
        title = terminal.paint(f"{finding.level}[{finding.code}]", finding.level)
        is_settled = finding.evidence == "program" or finding.verdict.status == "refuted"
        verdict = f" [{finding.verdict.status}]" if is_settled else ""
        advice = f"; help: {finding.help}" if finding.help else ""
        message = terminal.escape(f"{finding.name}: {finding.message}{verdict}{advice}")
        lines.append(f"{terminal.paint(report.place(finding.location), 'strong')}: {title} {message}\n")
    return "".join(lines) + problem_lines(report, terminal)


def problem_lines(report: Report, terminal: Terminal) -> str:
    lines = []
    for _, level, error in report.problems():
        place = terminal.paint(report.place(error), "strong")
        lines.append(f"{place}: {terminal.paint(level, level)}: {terminal.escape(' '.join(error.message.split()))}\n")
    return "".join(lines)


def statistics_table(report: Report, terminal: Terminal) -> str:
    counts = Counter((finding.code, finding.name, finding.level) for finding in report.findings)
    figures = report.statistics or {}
    width = len(str(max([0, *counts.values(), *figures.values()])))
    lines = [
        f"{count:>{width}}  {terminal.paint(code, level)}  {name}\n"
        for (code, name, level), count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]
    lines += [f"{count:>{width}}  {name.replace('_', ' ')}\n" for name, count in figures.items()]
    lines += [f"{report.place(gap.location)}: not judged: {terminal.escape(gap.message)}\n" for gap in report.gaps]
    return "".join(lines)
