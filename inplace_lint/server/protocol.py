"""The requests and notifications that the server answers."""

from __future__ import annotations

import io
import os
import tempfile
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from inplace_lint.server.checking import Checking
from inplace_lint.version import VERSION

_EDITS = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_SAVE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
)
# Every cell is asked for, because a finding counts cells as the file does.
_NOTEBOOKS = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook("jupyter-notebook")])


def serve() -> None:
    # VS Code sends the edits of a cell as ranges, whatever is asked for. pygls would place them by lines that also end
    # at a form feed or U+2028, as the protocol's do not.
    TextDocument.lines = property(lambda self: io.StringIO(self.source, newline="").readlines())  # type: ignore
    with tempfile.TemporaryDirectory(prefix="inplace-lint-") as pages:
        server = LanguageServer("inplace-lint", VERSION, types.TextDocumentSyncKind.Incremental, _NOTEBOOKS)
        _register(server, Path(pages))
        server.start_io()


def _register(server: LanguageServer, pages: Path) -> None:
    checking: Checking

    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        nonlocal checking
        options = params.initialization_options
        root = server.workspace.root_path
        folder = root if root and os.path.isdir(root) else os.getcwd()
        checking = Checking(
            server, folder, pages, verifies=not isinstance(options, dict) or options.get("verify", True)
        )

    @server.feature(types.INITIALIZED)
    def watch_files(params: types.InitializedParams) -> None:
        checking.watched.add("*.{py,ipynb,toml,yaml,yml}")

    for method in _EDITS:
        server.feature(method)(lambda params: checking.note_edit())

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        if params.context.only and types.CodeActionKind.QuickFix not in params.context.only:
            return []
        return checking.actions(params.text_document.uri, range(params.range.start.line, params.range.end.line + 1))
