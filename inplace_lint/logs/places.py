"""Find a log's frames in the project, whatever machine they ran on and wherever their lines have moved."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from inplace_lint.findings import Location
from inplace_lint.logs.code import Code, Function
from inplace_lint.logs.frames import Frame
from inplace_lint.logs.text import letters

_INSTALLED = ("sitepackages", "distpackages")
_STANDARD_LIBRARY = re.compile(r"python\d+|lib")
_TELLING_CODE = 10  # letters; a shorter line is recognised only as a whole


class Place(Struct, frozen=True):
    """The line is `certain` if the log shows its code, or shows none and the function around it agrees."""

    code: Code
    line: int
    is_certain: bool

    @property
    def statement(self) -> ast.stmt | None:
        return self.code.statement_at(self.line)

    @property
    def text(self) -> str:
        return self.code.statement_text(self.line)

    def holds(self, at: Location) -> bool:
        return at.path == self.code.path and self.code.line_of(at) in self.code.statement_lines(self.line)

    def shares_function_with(self, at: Location) -> bool:
        return at.path == self.code.path and self.code.scope_at(self.code.line_of(at)) is self.code.scope_at(self.line)


class _Option(NamedTuple):
    """`move` is the folder in the log and the folder here, below which the two paths agree."""

    place: Place
    score: float
    move: tuple[tuple[str, ...], tuple[str, ...]]


def path_parts(path: str) -> tuple[str, ...]:
    return tuple(part for each in re.split(r"[/\\]", path) if (part := letters(each)))


class Places:
    def __init__(self, files: Sequence[Code]) -> None:
        self._files = files
        self._by_name: dict[str, list[Code]] = defaultdict(list)
        for code in files:
            self._by_name[path_parts(code.path)[-1]].append(code)

    def named(self, path: str) -> list[Code]:
        """The files that agree longest with the end of a path."""
        parts = path_parts(path)
        shared = {code: _shared(parts, path_parts(code.path)) for code in self._by_name.get(parts[-1], ())}
        return [code for code, length in shared.items() if length == max(shared.values())]

    def find(self, frames: Sequence[Frame]) -> list[list[Place]]:
        """For each frame its best places: none for a library's, and several if the log cannot tell files apart."""
        options = {frame: self._options(frame) for frame in dict.fromkeys(frames)}
        support: dict[object, float] = defaultdict(float)  # the frames of one run moved together
        for option in (each for listed in options.values() for each in listed):
            support[option.move] += option.score
        found = []
        for listed in map(options.__getitem__, frames):
            scores = [each.score + support[each.move] for each in listed]
            found.append([each.place for each, score in zip(listed, scores, strict=True) if score == max(scores)])
        return found

    def _options(self, frame: Frame) -> list[_Option]:
        parts = path_parts(frame.path)
        inside = [len(parts) - index - 1 for index, part in enumerate(parts) if part in _INSTALLED]
        is_standard = len(parts) > 2 and not inside and _STANDARD_LIBRARY.fullmatch(parts[-2]) is not None
        options = []
        for code in self._by_name.get(parts[-1], ()) if parts else ():
            own = path_parts(code.path)
            shared = _shared(parts, own)
            if shared >= min(inside, default=1) and (found := _line_in(code, frame)):
                place, score = found
                if place.is_certain or shared > 1 or not (is_standard or "torch" in parts):
                    options.append(_Option(place, score + shared, (parts[:-shared], own[:-shared])))
        if options or inside or is_standard or "torch" in parts or len(letters(frame.code)) < _TELLING_CODE:
            return options
        return self._by_code_alone(frame, is_cell=not frame.path.endswith(".py") or "ipykernel" in frame.path)

    def _by_code_alone(self, frame: Frame, *, is_cell: bool) -> list[_Option]:
        """For a notebook's cell, or a script that the user has renamed."""
        options = []
        for code in self._files:
            if is_cell:
                is_there = bool(code.source.cells and _lines_with_code(code, frame))
            else:
                line = (frame.line or 0) - 1
                is_there = letters("".join(code.lines[line : line + 1])) == letters(frame.code)
            if is_there and (found := _line_in(code, frame)):
                options.append(_Option(*found, ((), (code.path,))))
        return options


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((index for index, (mine, theirs) in enumerate(pairs) if mine != theirs), len(pairs))


def _lines_with_code(code: Code, frame: Frame) -> list[int]:
    """The log's line may have a prefix, have lost its comment, or be cut short."""
    shown = letters(frame.code.partition(" #")[0])
    found = []
    for number, line in enumerate(code.letters, 1) if shown else ():
        line = letters(code.lines[number - 1].partition("#")[0]) if "#" in code.lines[number - 1] else line
        is_prefixed = shown.endswith(line) and (len(line) >= _TELLING_CODE or number == frame.line) and line != ""
        if line == shown or is_prefixed or (len(shown) >= 3 * _TELLING_CODE and line.startswith(shown)):
            found.append(number)
    return [number for number in found if code.letters[number - 1].startswith(shown)] or found


def _line_in(code: Code, frame: Frame) -> tuple[Place, float] | None:
    """The place, and how well it agrees."""
    function = letters(frame.function)
    is_named = function not in ("", "module") and not frame.function.startswith("<")

    def is_in_function(line: int) -> bool:
        name = letters(getattr(code.scope_at(line), "name", "module"))
        return name == function or not (is_named or function == "module")

    def distance(line: int) -> int:
        return abs(code.source.cell_and_line(line)[1] - (frame.line or 0))

    if lines := _lines_with_code(code, frame):
        line = min(lines, key=lambda line: (not is_in_function(line), distance(line)))
        return Place(code, line, True), 3 + is_in_function(line) + 3 / (1 + distance(line))
    if frame.line and frame.line <= len(code.lines) and is_in_function(frame.line):
        return Place(code, frame.line, not letters(frame.code)), 1 + is_named
    functions = (node for node in ast.walk(code.tree) if isinstance(node, Function) and letters(node.name) == function)
    if starts := [node.body[0].lineno for node in functions]:
        return Place(code, min(starts, key=distance), False), 1
    return None if is_named else (Place(code, 1, False), 0)
