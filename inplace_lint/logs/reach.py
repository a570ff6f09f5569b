"""Which files a run can have executed, given the files that its log names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping

from inplace_lint.engine.import_index import ImportIndex
from inplace_lint.logs.code import Code

_IMPORTS_BY_NAME = re.compile(r"import_module|__import__|spec_from_file|pkgutil|pydoc|hydra|load_source")
_ENDS_A_STRING = re.compile(r"\b(\w+)[\"']")


class Reach:
    """If the log names no file, any can have run."""

    def __init__(self, named: Iterable[str], files: Mapping[str, Code], indexes: Iterable[ImportIndex]) -> None:
        self.named = frozenset(named)
        self.imported: set[str] = set()
        for index in indexes:
            pending = list(self.named)
            while pending:
                if (path := pending.pop()) in files and path in index.outlines and path not in self.imported:
                    self.imported.add(path)
                    pending += index.imported_by(path)
        texts = [files[path].source.text for path in self.imported]
        self._is_open = any(map(_IMPORTS_BY_NAME.search, texts))
        self._quoted = {word for text in texts if self._is_open for word in _ENDS_A_STRING.findall(text)}
        self._folders = tuple(os.path.join(os.path.dirname(path), "") for path in self.imported)

    def names_in_a_string(self, path: str) -> bool:
        return os.path.splitext(os.path.basename(path))[0] in self._quoted

    def allows(self, path: str) -> bool:
        """Code that imports by a computed name can also reach what lies beside or below the imported files."""
        return not self.named or path in self.imported or (self._is_open and path.startswith(self._folders))
