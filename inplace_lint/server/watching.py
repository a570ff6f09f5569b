"""Ask the editor to tell of changes to the files that findings depend on."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from inplace_lint.workflow.options import Options
from inplace_lint.workflow.settings import SettingsTree


class Watched:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._names: set[str] = set()

    def add(self, name: str) -> None:
        """`name` is a pattern for files in any folder."""
        workspace = self._server.client_capabilities.workspace
        watching = workspace.did_change_watched_files if workspace else None
        if name in self._names or not (watching and watching.dynamic_registration):
            return
        self._names.add(name)
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(f"**/{name}")])
        registration = types.Registration(name, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        self._server.client_register_capability(types.RegistrationParams([registration]))

    def add_baselines(self, paths: Iterable[str], folder: str) -> None:
        """By name, since a training run may write other JSON files all the time. Raises `UsageError`."""
        settings = SettingsTree(Options(), folder)
        for path in paths:
            if baseline := settings.of_file(path).baseline:
                self.add(glob.escape(os.path.basename(baseline)))
