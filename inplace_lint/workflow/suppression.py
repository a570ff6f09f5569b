"""Comments that silence a finding: `# inplace-lint: ignore[...]`, `ignore-file[...]` and `noqa`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct

from inplace_lint.findings import FileError, Finding
from inplace_lint.sources.lexical import comments, statement_end
from inplace_lint.sources.source import Source
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.selection import matching, unknown_rule

_HINT = re.compile(r"inplace[-_]lint|noqa", re.IGNORECASE)
_OURS = re.compile(r"#\s*inplace[-_]lint\s*:\s*(?P<rest>[^#]*)", re.IGNORECASE)
_DIRECTIVE = re.compile(
    r"(?P<verb>ignore-file|file-ignore|ignore)(?:\s*\[(?P<rules>[^\]]*)\]|(?=\s*$|\s+(?![\s\[=:(]|IPL)))", re.IGNORECASE
)
_NOQA = re.compile(r"#\s*noqa\s*:\s*(?P<rules>(?:[A-Z]+[0-9]+[,\s]*)+)", re.IGNORECASE)
_SEPARATOR = re.compile(r"[,\s]+")


class _Ignore(Struct):
    """One rule named in the comment on `line`. It covers `lines`, or the whole file."""

    line: int
    selector: str
    codes: frozenset[str]
    lines: range | None
    used: bool = False


class Suppressions:
    """Remembers which comments were needed. `faults` collects those that cannot work as written."""

    def __init__(self, texts: Texts) -> None:
        self.faults: list[FileError] = []
        self._texts = texts
        self._ignores: dict[str, list[_Ignore]] = {}

    def silences(self, finding: Finding) -> bool:
        silenced = False
        for at in finding.places:
            line = self._texts.source(at.path).text_line(at.cell, at.line)
            for ignore in self._of(at.path):
                if finding.code in ignore.codes and (ignore.lines is None or line in ignore.lines):
                    ignore.used = silenced = True
        return silenced

    def unused(self, path: str, enabled: frozenset[str]) -> Iterator[FileError]:
        """Call it after all findings were offered. A rule that did not run says nothing about its comments."""
        for ignore in self._of(path):
            if not ignore.used and (ignore.codes & enabled or not ignore.codes):
                yield self._at(path, ignore.line, f"unused ignore: `{ignore.selector}` silences no finding here")

    def _of(self, path: str) -> list[_Ignore]:
        if path not in self._ignores:
            self._ignores[path] = list(self._read(path))
        return self._ignores[path]

    def _read(self, path: str) -> Iterator[_Ignore]:
        source = self._texts.source(path)
        if not _HINT.search(source.text):
            return
        for line, comment, statement in _comments(source):
            for selector, whole_file in self._selectors(path, line, comment):
                codes = matching(selector)
                if not codes:
                    self.faults.append(self._at(path, line, unknown_rule(selector)))
                yield _Ignore(line, selector, codes, None if whole_file else statement)

    def _selectors(self, path: str, line: int, comment: str) -> Iterator[tuple[str, bool]]:
        for ours in _OURS.finditer(comment):
            directive = _DIRECTIVE.match(ours["rest"])
            if directive is None or not (
                selectors := _split("ALL" if directive["rules"] is None else directive["rules"])
            ):
                self.faults.append(self._at(path, line, "this comment silences nothing; write `ignore[IPL101]`"))
                continue
            yield from ((selector, directive["verb"].lower() != "ignore") for selector in selectors)
        for noqa in _NOQA.finditer(comment):
            yield from ((code, False) for code in _split(noqa["rules"]) if code.upper().startswith("IPL"))

    def _at(self, path: str, text_line: int, message: str) -> FileError:
        cell, line = self._texts.source(path).cell_and_line(text_line)
        return FileError(path, line, message, cell=cell)


def _split(rules: str) -> list[str]:
    return [selector for word in _SEPARATOR.split(rules) if (selector := word.strip("\"'"))]


def _comments(source: Source) -> Iterator[tuple[int, str, range]]:
    """Each comment, with its line and the lines of the statement that it is in or above."""
    waiting: list[tuple[int, str]] = []
    for first, text in source.parts():  # a bracket or a string that one cell leaves open ends with it
        start = 0
        while start < len(text):
            statement = text[start : statement_end(text, start)]
            lines = range(first, first + statement.count("\n") + 1)
            waiting += [(first + statement.count("\n", 0, each.start()), each[0]) for each in comments(statement)]
            if statement.lstrip()[:1] not in ("", "#"):
                yield from ((at, each, lines) for at, each in waiting)
                waiting = []
            first = lines.stop
            start = start + len(statement) + 1
    yield from ((at, each, range(0)) for at, each in waiting)
