"""The default format: each finding as a story told over the source lines."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from inplace_lint.findings import Finding, Fix, Location
from inplace_lint.report.concise import problem_lines
from inplace_lint.report.edits import hunks
from inplace_lint.report.report import Report, footnotes
from inplace_lint.report.terminal import Terminal

MAX_SHOWN_CHARACTERS = 200
_LEAD_IN = 40


class _Underline(NamedTuple):
    location: Location
    message: str
    marker: str
    style: str


def render(report: Report, terminal: Terminal) -> str:
    blocks = ["\n".join(_Diagnostic(report, terminal, finding).lines()) + "\n\n" for finding in report.findings]
    return "".join(blocks) + problem_lines(report, terminal)


class _Diagnostic:
    def __init__(self, report: Report, terminal: Terminal, finding: Finding) -> None:
        self.report = report
        self.terminal = terminal
        self.finding = finding
        self.labels = [_Underline(finding.location, finding.label, "^", finding.level)]
        self.labels += [_Underline(related.location, related.message, "-", "frame") for related in finding.related]
        self.hunks = hunks(finding.fix, report.texts) if finding.fix else []
        numbers = [label.location.line for label in self.labels]
        numbers += [hunk.location.line + max(len(hunk.old), len(hunk.new)) - 1 for hunk in self.hunks]
        self.margin = " " * len(str(max(numbers)))

    def lines(self) -> Iterator[str]:
        finding = self.finding
        paint = self.terminal.paint
        title = paint(f"{finding.level}[{finding.code}]", finding.level)
        yield f"{title} {paint(f'{finding.name}: {finding.message}', 'strong')}"
        sections: dict[tuple[str, int | None], list[_Underline]] = {}
        for label in self.labels:
            sections.setdefault((label.location.path, label.location.cell), []).append(label)
        for index, labels in enumerate(sections.values()):
            yield self._pointer(":::" if index else "-->", labels[0].location)
            labels.sort(key=lambda label: (label.location.line, label.location.column))
            for _, on_one_line in groupby(labels, key=lambda label: label.location.line):
                yield from self._source_line(list(on_one_line))
        for heading, text in footnotes(finding):
            yield from self._footnote(heading, text)
        if finding.fix:
            yield from self._fix(finding.fix)

    def _pointer(self, arrow: str, location: Location) -> str:
        return f"{self.margin}{self.terminal.paint(arrow, 'frame')} {self.terminal.escape(self.report.place(location))}"

    def _gutter(self, number: int | None = None, bar: str = "|") -> str:
        return self.terminal.paint(f"{number or '':>{len(self.margin)}} {bar}", "frame")

    def _source_line(self, labels: list[_Underline]) -> Iterator[str]:
        terminal = self.terminal
        first = labels[0].location
        text = next(iter(self.report.texts.lines(first)), "").rstrip()
        if not text:  # the source is gone, as for code typed at a prompt
            for label in labels:
                yield f"{self._gutter(first.line)} {terminal.paint(label.message, label.style)}".rstrip()
            return
        shown = None
        for label in labels:
            at = label.location
            start = min(max(at.column - 1, 0), len(text))
            if shown is None or (start >= shown.stop and start < len(text)):
                shown = _window(text, start)
                yield f"{self._gutter(at.line)} {terminal.escape(_cut(text, shown))}"
            end = min(at.end_column - 1 if at.end_line == at.line else len(text), shown.stop)
            indent = terminal.width(text[shown.start : start]) + (3 if shown.start else 0)
            underline = label.marker * max(terminal.width(text[start:end]), 1)
            note = terminal.paint(f"{underline} {label.message}".rstrip(), label.style)
            yield f"{self._gutter()} {' ' * indent}{note}"

    def _footnote(self, heading: str, text: str) -> Iterator[str]:
        first, *rest = text.strip().split("\n")
        lead = f"{self._gutter(bar='=')} {self.terminal.paint(heading, 'strong')}"
        yield f"{lead}: {self.terminal.escape(first)}" if first else lead
        for line in rest:
            yield f"{self.margin}     {self.terminal.escape(line)}".rstrip()

    def _fix(self, fix: Fix) -> Iterator[str]:
        yield from self._footnote("fix" if fix.safe else "unsafe fix", fix.title)
        section = (self.finding.location.path, self.finding.location.cell)
        for hunk in self.hunks:
            if (hunk.location.path, hunk.location.cell) != section:
                section = (hunk.location.path, hunk.location.cell)
                yield self._pointer(":::", hunk.location)
            for sign, style, lines in (("-", "removed", hunk.old), ("+", "added", hunk.new)):
                for number, line in enumerate(lines, hunk.location.line):
                    text = _cut(line, _window(line, hunk.location.column - 1))
                    yield self.terminal.paint(f"{number:>{len(self.margin)}} {sign} {text}".rstrip(), style)


def _window(text: str, focus: int) -> range:
    """The part of a very long line that is worth showing."""
    fits = len(text) <= MAX_SHOWN_CHARACTERS or focus < MAX_SHOWN_CHARACTERS - _LEAD_IN
    start = 0 if fits else focus - _LEAD_IN
    return range(start, min(start + MAX_SHOWN_CHARACTERS, len(text)))


def _cut(text: str, shown: range) -> str:
    return ("..." if shown.start else "") + text[shown.start : shown.stop] + ("..." if shown.stop < len(text) else "")
