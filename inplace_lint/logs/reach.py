"""Which files a run can have executed, given the files that its log names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from inplace_lint.engine.imports import Resolver
from inplace_lint.logs.code import Code
from inplace_lint.syntax.import_scan import scan_imports
from inplace_lint.workflow.targets import Project

_IMPORTS_BY_NAME = re.compile(r"import_module|__import__|spec_from_file|pkgutil|pydoc|hydra|load_source")
_ENDS_A_STRING = re.compile(r"\b(\w+)[\"']")


class Reach:
    """If the log names no file, any can have run."""

    def __init__(self, named: Iterable[str], files: Mapping[str, Code], projects: Iterable[Project]) -> None:
        self.named = frozenset(named)
        self.imported: set[str] = set()
        for project in projects:
            resolver = Resolver(project.files, project.root, project.source_roots)
            pending = list(self.named & project.files)
            while pending:
                if (path := pending.pop()) in files and path not in self.imported:
                    self.imported.add(path)
                    pending += filter(None, _imports_of(files[path], resolver))
        texts = [files[path].source.text for path in self.imported]
        self._is_open = any(map(_IMPORTS_BY_NAME.search, texts))
        self._quoted = {word for text in texts if self._is_open for word in _ENDS_A_STRING.findall(text)}
        self._folders = tuple(os.path.join(os.path.dirname(path), "") for path in self.imported)

    def names_in_a_string(self, path: str) -> bool:
        return os.path.splitext(os.path.basename(path))[0] in self._quoted

    def allows(self, path: str) -> bool:
        """Code that imports by a computed name can also reach what lies beside or below the imported files."""
        return not self.named or path in self.imported or (self._is_open and path.startswith(self._folders))


def _imports_of(code: Code, resolver: Resolver) -> Iterator[str | None]:
    for item in scan_imports(code.source.text):
        parts = item.module.split(".")
        for length in range(1, len(parts)):
            yield resolver.resolve(code.path, ".".join(parts[:length]), item.level)
        if module := resolver.resolve(code.path, item.module, item.level):
            yield module
            yield from (resolver.submodule(module, name) for _, name in item.names if name not in ("", "*"))
