"""The editor's documents as files to check, and the way back from a location to a document."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from lsprotocol import types
from msgspec import Struct
from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from inplace_lint.findings import Location
from inplace_lint.sources.read import is_notebook
from inplace_lint.sources.texts import Texts

_LINE_END = re.compile(r"\r\n|\r|\n")


class Document(Struct, frozen=True):
    """A text file, or one cell of a notebook."""

    uri: str
    text: str
    version: int | None = None

    @property
    def lines(self) -> list[str]:
        return _LINE_END.split(self.text)

    @property
    def line_end(self) -> str:
        return match[0] if (match := _LINE_END.search(self.text)) else "\n"


class Buffers:
    """What was open at one moment. `contents` has the bytes that each file would have if it were saved."""

    def __init__(self, workspace: Workspace, folder: str) -> None:
        self.contents: dict[str, bytes] = {}
        self.documents: dict[tuple[str, int | None], Document] = {}
        self._codec = workspace.position_codec
        self._closed = Texts()
        texts = {each.uri: each for each in workspace.text_documents.values()}
        for notebook in workspace.notebook_documents.values():
            path = _path_of(notebook.uri, folder, ".ipynb")
            cells = []
            for number, cell in enumerate(notebook.cells, 1):
                text = texts.pop(cell.document, None)
                is_python = text and cell.kind == types.NotebookCellKind.Code and text.language_id in ("python", None)
                cells.append({"cell_type": "code" if is_python else "raw", "source": text.source if text else ""})
                if text and is_python:
                    self.documents[path, number] = Document(text.uri, text.source, text.version)
            self.contents[path] = json.dumps({"cells": cells}).encode()
        for text in texts.values():
            if text.language_id in ("python", None) or text.uri.lower().endswith((".py", ".ipynb")):
                path = _path_of(text.uri, folder, ".py")
                self.documents[path, None] = Document(text.uri, text.source, text.version)
                # The mark overrules a coding line, which says nothing about text that is already decoded.
                self.contents[path] = text.source.encode("utf-8" if text.source.isascii() else "utf-8-sig", "replace")

    def document_at(self, at: Location) -> Document | None:
        """None for a cell that the editor does not show as one."""
        if is_notebook(at.path) or (at.path, None) in self.documents:
            return self.documents.get((at.path, at.cell))
        return Document(Path(at.path).as_uri(), self._closed.source(at.path).text)

    def locate(self, at: Location) -> types.Location:
        if (document := self.document_at(at)) is None:
            whole = self.documents.get((at.path, None))
            start = types.Position(0, 0)
            return types.Location(whole.uri if whole else Path(at.path).as_uri(), types.Range(start, start))
        lines = document.lines

        def position(line: int, column: int) -> types.Position:
            return types.Position(line - 1, self._codec.client_num_units("".join(lines[line - 1 : line])[: column - 1]))

        return types.Location(
            document.uri, types.Range(position(at.line, at.column), position(at.end_line, at.end_column))
        )

    def text_at(self, at: Location) -> str:
        document = self.document_at(at)
        return "".join(document.lines[at.line - 1 : at.line]).strip() if document else ""

    def versions(self) -> Mapping[str, int | None]:
        return {document.uri: document.version for document in self.documents.values()}


def _path_of(uri: str, folder: str, suffix: str) -> str:
    """A buffer that has no file is checked as one in the workspace's folder."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    if path and os.path.basename(path) and (suffix == ".py" or is_notebook(path)):
        return os.path.abspath(path)
    return os.path.join(folder, re.sub(r"\W", "-", uri)[-100:] + suffix)
