"""Find the files whose entry points can reach code in given files, without parsing any of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.files import Files
from inplace_lint.engine.imports import Resolver
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.import_scan import ScannedImport, scan_imports
from inplace_lint.syntax.quick import defined_names

_Index = dict[str, tuple[bytes, tuple[ScannedImport, ...]]]


class Dependents:
    """Errs towards too many files, never too few.

    It follows names and not just files. Otherwise a package's `__init__.py`, which imports every module and which
    every module imports, would make each file depend on all the others.
    """

    def __init__(self, files: Files, resolver: Resolver, cache: Cache, root: str) -> None:
        self.reached: set[str] = set()
        self._files = files
        self._resolver = resolver
        self._cache = cache
        self._root = root
        self._holders: set[str] = set()  # the reached modules and the packages around them, without suffixes
        self._holder_names: set[str] = set()
        self._definitions: dict[str, frozenset[str]] = {}
        self._stars: dict[str, list[str]] = {}
        self._bindings: dict[str, dict[str, list[tuple[ScannedImport, str]]]] = {}
        self._answers: dict[tuple[str, str], bool] = {}

    def extend(self, paths: Iterable[str]) -> None:
        """Add `paths` to `reached`, and all the files that depend on them."""
        fresh = set(paths) - self.reached
        while fresh:
            self.reached |= fresh
            for path in fresh:
                holder = _without_suffix(path)
                while holder not in self._holders:
                    self._holders.add(holder)
                    self._holder_names.add(os.path.basename(holder))
                    holder = os.path.dirname(holder)
            self._answers.clear()
            fresh = {path for path in self._imports if path not in self.reached and self._depends(path)}

    @cached_property
    def _imports(self) -> dict[str, tuple[ScannedImport, ...]]:
        known = self._cache.read("imports", self._root, b"", _Index) or {}
        index: _Index = {}
        for path in {*self._files.paths, *self._files.importable()}:
            digest = self._files.digest(path)
            if path in known and known[path][0] == digest:
                index[path] = known[path]
            elif text := self._text(path):
                index[path] = (digest, scan_imports(text))
        if index != known:
            self._cache.write("imports", self._root, b"", index)
        return {path: imports for path, (_, imports) in index.items()}

    def _text(self, path: str) -> str:
        try:
            return self._files.source(path).text
        except SourceError:
            return ""

    def _depends(self, path: str) -> bool:
        for item in self._imports[path]:
            if item.module and self._holder_names.isdisjoint(item.module.split(".")):
                continue
            for _, name in item.names:
                if item.is_whole:
                    if self._imports_holder(path, item):
                        return True
                elif (origin := self._resolver.resolve(path, item.module, item.level)) and (
                    self._is_holder(origin) if name == "*" else self._leads_back(origin, name)
                ):
                    return True
        return False

    def _is_holder(self, path: str | None) -> bool:
        return path is not None and _without_suffix(path) in self._holders

    def _imports_holder(self, path: str, item: ScannedImport) -> bool:
        """A module object leads to everything in it, and `import a.b` gives both `a` and `a.b`."""
        return any(self._is_holder(self._resolver.resolve(path, module, 0)) for module in _prefixes(item.module))

    def _leads_back(self, origin: str, name: str) -> bool:
        """Whether `name`, imported from `origin`, may be something that a reached file defines."""
        if not self._is_holder(origin):
            return False
        if (origin, name) not in self._answers:
            self._answers[origin, name] = self._search(origin, name)
        return self._answers[origin, name]

    def _search(self, origin: str, name: str) -> bool:
        seen = {(origin, name)}
        pending = [(origin, name)]
        while pending:
            path, name = pending.pop()
            if name in self._holder_names and self._is_holder(self._resolver.submodule(path, name)):
                return True
            if path not in self.reached:
                continue
            if path not in self._definitions:
                self._learn(path)
            if name in self._definitions[path]:
                return True
            sources: list[tuple[str | None, str]] = [(star, name) for star in self._stars[path]]
            for item, imported in self._bindings[path].get(name, ()):
                if not item.is_whole:
                    sources.append((self._resolver.resolve(path, item.module, item.level), imported))
                elif self._imports_holder(path, item):
                    return True
            for source, imported in sources:
                if source and (source, imported) not in seen and self._is_holder(source):
                    seen.add((source, imported))
                    pending.append((source, imported))
        return False

    def _learn(self, path: str) -> None:
        self._definitions[path] = defined_names(self._text(path))
        self._stars[path], self._bindings[path] = [], {}
        for item in self._imports.get(path, ()):
            for bound, imported in item.names:
                if bound != "*":
                    self._bindings[path].setdefault(bound, []).append((item, imported))
                elif star := self._resolver.resolve(path, item.module, item.level):
                    self._stars[path].append(star)


def _without_suffix(path: str) -> str:
    return path.removesuffix(os.sep + "__init__.py").removesuffix(".py")


def _prefixes(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]
