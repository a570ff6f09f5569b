"""The text of one checked file."""

from __future__ import annotations

from msgspec import Struct


class SourceError(Exception):
    """A file that cannot be read or parsed. `line` counts in `Source.text`."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message, line)
        self.message = message
        self.line = line


class Cell(Struct, frozen=True):
    """A notebook's code cell: its number among all cells, from 1, and the line of `Source.text` where it starts."""

    number: int
    first_line: int


class Source(Struct, frozen=True):
    """Python text with `\\n` line ends and no BOM. A notebook's code cells are joined, with their magics disarmed.

    `disarmed` holds the lines of `text` that differ from what the user wrote: each one's number and its original.
    """

    path: str
    text: str
    encoding: str = "utf-8"
    cells: tuple[Cell, ...] = ()
    disarmed: tuple[tuple[int, str], ...] = ()

    def cell_and_line(self, line: int) -> tuple[int | None, int]:
        """Translate a line of `text` to the place that the user sees."""
        for cell in reversed(self.cells):
            if cell.first_line <= line:
                return cell.number, line - cell.first_line + 1
        return None, line

    def text_line(self, cell: int | None, line: int) -> int:
        """The inverse of `cell_and_line`."""
        return line + next((each.first_line - 1 for each in self.cells if each.number == cell), 0)

    def written_lines(self) -> list[str]:
        """The lines of `text` as the user wrote them."""
        lines = self.text.split("\n")
        for number, original in self.disarmed:
            lines[number - 1] = original
        return lines
