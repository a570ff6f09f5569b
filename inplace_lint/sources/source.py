"""The text of one checked file."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from msgspec import Struct


class SourceError(Exception):
    """A file that cannot be read or parsed. `line` counts in `Source.text`."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message, line)
        self.message = message
        self.line = line


class Cell(Struct, frozen=True):
    """A notebook's code cell: its number among all cells, from 1, and the line of `Source.text` where it starts.

    It takes the lines from `start` to before `end`, which include those that were added around it.
    """

    number: int
    first_line: int
    start: int
    end: int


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
        if not self.cells:
            return None, line
        cell = self.cells[max(bisect_right(self.cells, line, key=lambda each: each.start) - 1, 0)]
        return cell.number, max(line - cell.first_line + 1, 1)

    def text_line(self, cell: int | None, line: int) -> int:
        """The inverse of `cell_and_line`."""
        index = bisect_left(self.cells, cell or 0, key=lambda each: each.number)
        return line + sum(each.first_line - 1 for each in self.cells[index : index + 1] if each.number == cell)

    def parts(self) -> list[tuple[int, str]]:
        """The first line and the text of each part that Python reads alone: a notebook's cells, or a whole file."""
        if not self.cells:
            return [(1, self.text)]
        lines = self.text.split("\n")
        return [(cell.start, "\n".join(lines[cell.start - 1 : cell.end - 1]) + "\n") for cell in self.cells]

    def written_lines(self) -> list[str]:
        """The lines of `text` as the user wrote them."""
        lines = self.text.split("\n")
        for number, original in self.disarmed:
            lines[number - 1] = original
        return lines
