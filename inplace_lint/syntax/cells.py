"""Jupyter runs each cell alone, so one that does not parse must not cost the others."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from inplace_lint.findings import FileError
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.syntax.quick import surely_parses
from inplace_lint.syntax.stack import on_deep_stack


def broken_cells(source: Source) -> tuple[FileError, ...]:
    """An error for each cell that does not parse."""
    return on_deep_stack(lambda: tuple(_errors(source))) if source.cells else ()


def without_cells(source: Source, errors: tuple[FileError, ...]) -> Source:
    """The cells of `errors` are blank in the text, and every line keeps its number."""
    if not errors:
        return source
    numbers = {error.cell for error in errors}
    lines = source.text.split("\n")
    written = source.written_lines()
    blanked = [line for cell in source.cells if cell.number in numbers for line in range(cell.start, cell.end)]
    for line in blanked:
        lines[line - 1] = ""
    originals = tuple((line, written[line - 1]) for line in blanked)
    return replace(source, text="\n".join(lines), disarmed=source.disarmed + originals)


def _errors(source: Source) -> Iterator[FileError]:
    for cell, (start, text) in zip(source.cells, source.parts(), strict=True):
        if surely_parses(text):
            continue
        from inplace_lint.syntax.parse import parse  # slow to import, and most notebooks do not need it here

        try:
            parse(text)
        except SourceError as error:
            line = max(start + error.line - cell.first_line, 1)
            yield FileError(source.path, line, f"{error.message}; only this cell is left out", cell=cell.number)
