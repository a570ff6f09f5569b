"""The requests and notifications that the server answers."""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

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
_WATCHED = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher("**/*.{py,ipynb,toml}")])


def serve() -> None:
    started_in = os.getcwd()
    # A worker starts as `python -c`, which would import a `signal.py` of the checked project in place of Python's.
    os.chdir(os.path.dirname(sys.executable))
    with tempfile.TemporaryDirectory(prefix="inplace-lint-") as pages:
        server = LanguageServer("inplace-lint", VERSION, types.TextDocumentSyncKind.Full, _NOTEBOOKS)
        _register(server, started_in, Path(pages))
        try:
            server.start_io()
        finally:
            for worker in multiprocessing.active_children():  # or Python would wait for their checks
                worker.kill()


def _register(server: LanguageServer, started_in: str, pages: Path) -> None:
    checking: Checking

    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        nonlocal checking
        options = params.initialization_options
        root = server.workspace.root_path
        folder = root if root and os.path.isdir(root) else started_in
        checking = Checking(
            server, folder, pages, verifies=not isinstance(options, dict) or options.get("verify", True)
        )

    @server.feature(types.INITIALIZED)
    def watch_files(params: types.InitializedParams) -> None:
        workspace = server.client_capabilities.workspace
        if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
            registration = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, _WATCHED)
            server.client_register_capability(types.RegistrationParams([registration]))

    for method in _EDITS:
        server.feature(method)(lambda params: checking.note_edit())

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        if params.context.only and types.CodeActionKind.QuickFix not in params.context.only:
            return []
        return checking.actions(params.text_document.uri, range(params.range.start.line, params.range.end.line + 1))
