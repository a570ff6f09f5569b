"""Join a Jupyter notebook's code cells into one module."""

from __future__ import annotations

import json
from typing import Any

from inplace_lint.sources.decoding import LENIENT, UNDECODABLE, normalized
from inplace_lint.sources.magics import disarm
from inplace_lint.sources.source import Cell, Source, SourceError


def notebook_source(path: str, data: bytes) -> Source:
    """Every line of every code cell keeps its number within the cell, and code keeps its columns."""
    lines: list[str] = []
    cells: list[Cell] = []
    originals: list[tuple[int, str]] = []
    for number, text in code_cells(data):
        written = normalized(text).replace("\0", UNDECODABLE)
        before, python, after = disarm(written)
        start, first_line = len(lines) + 1, len(lines) + len(before) + 1
        originals += [(first_line + i, line) for i, line in enumerate(written.split("\n")) if line != python[i]]
        lines += before + python + after
        cells.append(Cell(number, first_line, start, len(lines) + 1))
    text = "".join(f"{line}\n" for line in lines)
    return Source(path, text, json.detect_encoding(data), tuple(cells), tuple(originals))


def code_cells(data: bytes) -> list[tuple[int, str]]:
    """The text of each code cell, with its number among all cells. A notebook in another language has none."""
    notebook = _parse(data)
    match notebook:
        case {"cells": list(cells)}:
            pass
        case {"worksheets": [{"cells": list(cells)}, *_]}:  # nbformat 3
            pass
        case _:
            raise SourceError("not a valid notebook: it has no list of cells")
    if not _is_python(notebook.get("metadata")):
        return []
    found = []
    for number, cell in enumerate(cells, 1):
        if not isinstance(cell, dict) or "cell_type" not in cell:
            raise SourceError(f"not a valid notebook: cell {number} has no type")
        if cell["cell_type"] == "code" and _is_python(cell.get("metadata")):
            found.append((number, _cell_text(number, cell.get("source", cell.get("input")))))
    return found


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data.decode(json.detect_encoding(data), LENIENT), strict=False)
    except json.JSONDecodeError as error:
        if data.startswith(b"version https://git-lfs"):
            raise SourceError("not a valid notebook: it is a Git LFS pointer") from None
        if not data.strip():
            raise SourceError("not a valid notebook: the file is empty") from None
        cause = error.msg.removesuffix(" at").lower()
        raise SourceError(f"not a valid notebook: {cause} in the JSON", error.lineno) from None
    except (ValueError, RecursionError):
        raise SourceError("not a valid notebook: its JSON is nested too deeply or holds a huge number") from None


def _cell_text(number: int, source: object) -> str:
    if isinstance(source, str):
        return source
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "".join(source)
    raise SourceError(f"not a valid notebook: the source of cell {number} is not text")


def _is_python(metadata: object) -> bool:
    match metadata:
        case (
            {"kernelspec": {"language": str(language)}}
            | {"language_info": {"name": str(language)}}
            | {"vscode": {"languageId": str(language)}}
        ):
            return not language or "python" in language.lower()
    return True
