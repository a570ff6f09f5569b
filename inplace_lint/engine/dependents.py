"""Find the files whose entry points can reach code in given files, without parsing any of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from inplace_lint.engine.import_index import ImportIndex
from inplace_lint.syntax.import_scan import ScannedImport


class Dependents:
    """Errs towards too many files. Code is reached by an import, or by a string that names it.

    A `from` import counts only if a reached file defines a name like that. Otherwise a package's `__init__.py`, which
    imports every module and which every module imports, would make each file depend on all the others. Which
    definition an import really gives is left to the interpreter.
    """

    def __init__(self, index: ImportIndex) -> None:
        self.reached: set[str] = set()
        self._outlines = index.outlines
        self._resolver = index.resolver
        self._holders: set[str] = set()  # the reached modules and the packages around them, without suffixes
        self._holder_names: set[str] = set()
        self._keys: set[str] = set()  # strings that may select reached code, in lower case
        self._names: set[str] = set()  # all that reached code may be imported as

    def extend(self, paths: Iterable[str]) -> None:
        """Add `paths` to `reached`, and all the files that depend on them."""
        fresh = set(paths) - self.reached
        while fresh:
            self.reached |= fresh
            for path in fresh:
                if path in self._outlines:
                    self._names |= self._outlines[path].names
                    self._keys |= self._outlines[path].keys
                if self._imports_by_string and not path.endswith("__init__.py"):
                    self._keys.add(os.path.basename(_without_suffix(path)).lower())
                holder = _without_suffix(path)
                while holder not in self._holders:
                    self._holders.add(holder)
                    self._holder_names.add(os.path.basename(holder))
                    holder = os.path.dirname(holder)
            while renamed := self._renamed():
                self._names |= renamed
            fresh = {path for path in self._outlines if path not in self.reached and self._depends(path)}

    def builders(self) -> set[str]:
        """The files whose classes a config builds out of reached code. What imports them does not read that config."""
        return self._resolver.configurations.builders_with(self._names)

    @cached_property
    def _imports_by_string(self) -> bool:
        return any(outline.strings.imports_by_string for outline in self._outlines.values())

    def _depends(self, path: str) -> bool:
        outline = self._outlines[path]
        if not self._keys.isdisjoint(outline.strings.words):
            return True
        for package in outline.strings.packages:
            name = package.lstrip(".")
            if self._is_holder(self._resolver.resolve(path, name, len(package) - len(name))):
                return True
        return any(self._may_import_reached(path, item, name) for item in outline.imports for _, name in item.names)

    def _may_import_reached(self, path: str, item: ScannedImport, name: str) -> bool:
        if item.module and self._holder_names.isdisjoint(item.module.split(".")):
            return False
        if item.is_whole:  # a module object leads to everything in it, and `import a.b` gives both `a` and `a.b`
            return any(self._is_holder(self._resolver.resolve(path, module, 0)) for module in _prefixes(item.module))
        is_known = name == "*" or name in self._names or name in self._holder_names
        return is_known and self._is_holder(self._resolver.resolve(path, item.module, item.level))

    def _is_holder(self, path: str | None) -> bool:
        return path is not None and _without_suffix(path) in self._holders

    def _renamed(self) -> set[str]:
        """The other names that reached files give to reached code, by `import ... as`, or to a module around it."""
        return {
            bound
            for path in self.reached & self._outlines.keys()
            for item in self._outlines[path].imports
            for bound, name in item.names
            if bound != name and bound not in self._names and self._may_import_reached(path, item, name)
        }


def _without_suffix(path: str) -> str:
    return path.removesuffix(os.sep + "__init__.py").removesuffix(".py")


def _prefixes(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]
