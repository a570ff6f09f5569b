"""GitHub Actions workflow commands, which annotate a pull request."""

from __future__ import annotations

from inplace_lint.findings import FileError, Level, Location
from inplace_lint.report.report import Report, file_line
from inplace_lint.report.terminal import printable


def render(report: Report) -> str:
    commands = []
    for finding in report.findings:
        lines = [f"{report.place(finding.location)}: {finding.code} {finding.message}", *report.story(finding)]
        commands.append(_command(report, finding.level, f"{finding.code} {finding.name}", finding.location, lines))
    for kind, level, error in report.problems():
        commands.append(_command(report, level, kind, error, [f"{report.place(error)}: {error.message}"]))
    return "".join(commands)


def _command(report: Report, level: Level, title: str, where: Location | FileError, lines: list[str]) -> str:
    properties = {"title": f"inplace-lint ({title})", "file": report.relative(where.path), "line": file_line(where)}
    if isinstance(where, Location) and where.cell is None:
        properties["endLine"] = where.end_line
        if where.end_line == where.line:  # GitHub rejects columns on an annotation of several lines
            properties |= {"col": where.column, "endColumn": where.end_column}
    listed = ",".join(f"{key}={_property(str(value))}" for key, value in properties.items())
    return f"::{level} {listed}::{'%0A'.join(map(_data, lines))}\n"


def _data(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
