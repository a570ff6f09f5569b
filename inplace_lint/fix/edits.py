"""Work out a remedy's edits from the positions of libcst's nodes. Text outside the edits is never regenerated."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from inplace_lint.findings import Edit, Fix, Location
from inplace_lint.fix import lines
from inplace_lint.fix.text import Text
from inplace_lint.rules.remedy import (
    Change,
    Enclose,
    Insert,
    Move,
    Parts,
    Rearrange,
    Remedy,
    Replace,
    Unaugment,
    ordinals,
)
from inplace_lint.sources.lexical import STRING_OR_COMMENT
from inplace_lint.syntax.spot import Spot

_TOKEN = re.compile(rf"{STRING_OR_COMMENT}|[][(){{}},\n]")
_AWAIT = re.compile(r"\bawait\b")
_INDENT = re.compile(r"[ \t\f]*")
_NEXT = re.compile(r"\S")
_CONTEXT = 400  # characters before an expression that can bear on its parentheses
_LINE_TAIL = re.compile(r"[ \t;]*(#.*)?")


class _UneditableError(Exception):
    """The layout leaves no clean way to make a change."""


def fix_for(remedy: Remedy, locations: Mapping[Spot, Location], text_of: Callable[[str], Text]) -> Fix | None:
    try:
        edits = [
            edit for change in remedy.changes for edit in _Editor(text_of(change.path), locations).edits_for(change)
        ]
    except _UneditableError:
        return None
    ordered = sorted(dict.fromkeys(edits), key=edit_order)
    if not ordered or any(collide(*pair) for pair in pairwise(ordered)):
        return None
    return Fix(remedy.title, remedy.safe, tuple(ordered))


def edit_order(edit: Edit) -> tuple[str, int, int, int, int, int]:
    at = edit.location
    return at.path, at.cell or 0, at.line, at.column, at.end_line, at.end_column


def collide(first: Edit, second: Edit) -> bool:
    """Whether two different edits overlap, or start at one place and so have no order."""
    a, b = sorted((edit_order(first), edit_order(second)))
    return first != second and a[:2] == b[:2] and (b[2:4] < a[4:6] or b[2:4] == a[2:4])


def _comments(code: str) -> Counter[str]:
    return Counter(token for token in _TOKEN.findall(code) if token.startswith("#"))


def _at_top_level(code: str) -> Iterator[re.Match[str]]:
    """The commas, line ends and opening brackets that no bracket encloses."""
    depth = 0
    for token in _TOKEN.finditer(code):
        if depth == 0:
            yield token
        depth += (token[0] in "([{") - (token[0] in ")]}")


class _Editor:
    def __init__(self, text: Text, locations: Mapping[Spot, Location]) -> None:
        self._text = text
        self._string = text.string
        self._locations = locations

    def edits_for(self, change: Change) -> list[Edit]:
        match change:
            case Replace():
                return [self._replace(change)]
            case Unaugment():
                return self._unaugment(change)
            case Insert():
                return [self._insert(change)]
            case Enclose():
                return [self._enclose(change)]
            case Move():
                return self._move(change)
        return self._rearrange(change)

    def _range(self, at: int) -> tuple[int, int]:
        start, end = self._text.range(self._locations[Spot(self._text.source.path, at)])
        if start == end:
            raise _UneditableError
        return start, end

    def _code(self, at: int) -> str:
        return self._string[slice(*self._range(at))]

    def _filled(self, parts: Parts) -> str:
        return "".join(part if isinstance(part, str) else self._code(part) for part in parts)

    def _edit(self, start: int, end: int, code: str) -> Edit:
        """No edit may lose a comment, or an `await`, which the IR leaves out."""
        old = self._string[start:end]
        if _comments(old) - _comments(code) or len(_AWAIT.findall(old)) > len(_AWAIT.findall(code)):
            raise _UneditableError
        return self._text.edit(start, end, code)

    def _replace(self, change: Replace) -> Edit:
        (start, end), code = self._range(change.at), self._filled(change.parts)
        before = self._string[max(start - _CONTEXT, 0) : start].rstrip()
        following = _NEXT.search(self._string, end)
        after, closing = (following[0], following.end()) if following else ("", end)
        if before.endswith("await"):
            raise _UneditableError
        has_own = after.startswith(")") and _opens_group(before)
        if has_own and change.parts[:3] == ("(", change.at, ")") and not change.enclose:  # they can serve again
            return self._text.edit(closing, closing, self._filled(change.parts[3:]))
        needs_parentheses = change.enclose or (_breaks_line(code) and not _breaks_line(self._string[start:end]))
        if needs_parentheses and not (before.endswith("(") and after.startswith(")")):
            code = f"({code})"
        return self._edit(start, end, code)

    def _unaugment(self, change: Unaugment) -> list[Edit]:
        target_end, value_start = self._range(change.target)[1], self._range(change.value)[0]
        end = self._range(change.at)[1]
        operator = re.compile(rf"{re.escape(change.op)}=([ \t]*)").search(self._string, target_end, value_start)
        if operator is None or _breaks_line(target := self._code(change.target)):
            raise _UneditableError
        space = operator[1][:1]
        code = f"={operator[1]}{target}{space}{change.op}{space}"
        gap = self._string[operator.end() : value_start]
        if not change.enclose or "(" in gap:
            return [self._text.edit(*operator.span(), code)]
        return [self._text.edit(operator.start(), value_start, f"{code}{gap}("), self._text.edit(end, end, ")")]

    def _indent_of(self, start: int) -> str | None:
        """None unless a statement is the first thing on its line."""
        line_start = self._text.line_start(start)
        before = self._string[line_start:start]
        is_continued = self._string.endswith("\\\n", 0, line_start)
        return before if _INDENT.fullmatch(before) and not is_continued else None

    def _ends_line(self, end: int) -> bool:
        return _LINE_TAIL.fullmatch(self._string, end, self._text.line_end(end)) is not None

    def _insert(self, change: Insert) -> Edit:
        start, end = self._range(change.at)
        indent = self._indent_of(start)
        if any(_breaks_line(self._code(part)) for part in change.parts if isinstance(part, int)):
            raise _UneditableError
        is_alone = indent is not None and (not change.after or self._ends_line(end))
        separator = f"\n{indent}" if is_alone else "; "
        code = self._filled(tuple(separator if part == "\n" else part for part in change.parts))
        if not change.after:
            return self._text.edit(start, start, code + separator)
        end = self._text.line_end(end) if is_alone else end
        return self._text.edit(end, end, separator + code)

    def _enclose(self, change: Enclose) -> Edit:
        start, end = self._range(change.at)[0], self._range(change.last)[1]
        code = self._string[start:end]
        indent = self._indent_of(start)
        opening = ""
        strings = (token for token in _TOKEN.findall(code) if token[0] in "'\"")
        cells = {self._locations[Spot(change.path, at)].cell for at in (change.at, change.last)}
        if len(cells) > 1 or not self._ends_line(end) or any("\n" in string for string in strings):
            raise _UneditableError
        step = _indent_step(self._string)
        if indent is None:  # the body of a loop that is written on one line
            line_start = self._text.line_start(start)
            header = self._string[line_start:start].rstrip()
            if not header.endswith(":") or not header.lstrip().startswith(("for ", "if ", "elif ", "else", "while ")):
                raise _UneditableError
            indent = header[: len(header) - len(header.lstrip())] + step
            start = line_start + len(header)
            opening = f"\n{indent}"
        body = re.sub(rf"\n({re.escape(indent)})?(?=.*\S)", lambda match: match[0] + step, code)
        return self._text.edit(start, end, f"{opening}{self._filled(change.parts)}\n{indent}{step}{body}")

    def _move(self, change: Move) -> list[Edit]:
        if len({self._locations[Spot(change.path, at)].cell for at in ordinals(change)}) > 1:
            raise _UneditableError
        anchor = self._lines(change.at)
        edits = []
        blocks = [lines.indented(self._string, each, anchor.indent) for each in map(self._lines, change.copied)]
        dropped = [self._lines(at) for at in change.taken if at not in change.copied]
        if None in blocks or any(_comments(self._string[start:end]) for start, end, _ in dropped):
            raise _UneditableError
        if code := "\n".join(filter(None, blocks)):
            at, code = (anchor.end, f"\n{code}") if change.after else (anchor.start, f"{code}\n")
            edits.append(self._text.edit(at, at, code))
        for start, end, _ in map(self._lines, change.taken):
            # The last line of a file or of a cell may have no line end of its own.
            follows = self._text.edit(end, end, "").location.cell == self._text.edit(end + 1, end + 1, "").location.cell
            has_end = follows and end < len(self._string)
            edits.append(self._text.edit(start, end + 1, "") if has_end else self._text.edit(start - 1, end, ""))
        return edits

    def _lines(self, at: int) -> lines.Lines:
        if (found := lines.of_statement(self._string, *self._range(at))) is None:
            raise _UneditableError
        return found

    def _rearrange(self, change: Rearrange) -> list[Edit]:
        call_start, call_end = self._range(change.at)
        opening = [token for token in _at_top_level(self._string[call_start:call_end]) if token[0] == "("][-1]
        first = call_start + opening.end()
        inside = self._string[first : call_end - 1]
        # The arguments take each other's places, so comments and line breaks stay where they are.
        places = _arguments(_TOKEN.sub(lambda token: " " * len(token[0]) if token[0][0] == "#" else token[0], inside))
        wanted = self._in_new_order(change, first, inside, places)
        if not places or not wanted:
            return [self._edit(first, call_end - 1, ", ".join(wanted))]
        gaps = [inside[a:b] for (_, a), (b, _) in pairwise(places)] + [", "] * len(change.added)
        listed = "".join(code + gap for code, gap in zip(wanted, [*gaps[: len(wanted) - 1], ""], strict=True))
        return [self._edit(first + places[0][0], first + places[-1][1], listed)]

    def _in_new_order(self, change: Rearrange, start: int, inside: str, places: list[tuple[int, int]]) -> list[str]:
        keywords = {self._range(at)[0] - start: name for at, name in change.moved}
        staying = []
        moved = []
        for first, last in places:
            offset = next((offset for offset in keywords if first <= offset < last), None)
            if offset is None:
                staying.append(inside[first:last])
            elif keywords[offset] is not None:
                moved.append(f"{keywords[offset]}={inside[first:last]}")
        return [*staying, *moved, *change.added]


@lru_cache(maxsize=4)
def _indent_step(text: str) -> str:
    first_block = re.search(r"^(?:def|class|for|if|while|with)\b.*:[ \t]*\n+([ \t]+)[^\s#]", text, re.M)
    return first_block[1] if first_block else "    "


def _opens_group(before: str) -> bool:
    """Whether text ends in a parenthesis that is not a call's."""
    last = re.search(r"(\w+|\S)\s*\($", before) if before.endswith("(") else None
    return last is not None and (keyword.iskeyword(last[1]) or last[1] in "(=,+-*/@")


def _arguments(inside: str) -> list[tuple[int, int]]:
    """The range of each argument between a call's parentheses."""
    commas = [token.start() for token in _at_top_level(inside) if token[0] == ","]
    places = []
    for before, after in pairwise([-1, *commas, len(inside)]):
        piece = inside[before + 1 : after]
        if code := piece.strip(" \t\n\\"):
            first = before + 1 + piece.index(code)
            places.append((first, first + len(code)))
    return places


def _breaks_line(code: str) -> bool:
    """Whether code relies on brackets around it to span lines."""
    return any(token[0] == "\n" and code[token.start() - 1] != "\\" for token in _at_top_level(code))
