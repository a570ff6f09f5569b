"""Find the files whose entry points can reach code in given files, without parsing any of them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct, field

from inplace_lint.engine.import_index import ImportIndex
from inplace_lint.sources.paths import folders_above
from inplace_lint.syntax.name_scan import NamesInStrings
from inplace_lint.syntax.piece_scan import Piece


class _Imported(Struct):
    """The names under which a file may have imported reached code, or a module around it."""

    values: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    registers: bool = False  # importing one of the modules may put reached code in a table


class Dependents:
    """Errs towards too many files. Code is reached by an import, or by a string that names it.

    It goes from definition to definition. Otherwise a package's `__init__.py`, which imports every module and which
    every module imports, would make each file depend on all the others, and so would a file of helpers. Which
    definition an import really gives is left to the interpreter.
    """

    def __init__(self, index: ImportIndex) -> None:
        self.reached: set[str] = set()  # the files with some code that can reach that of the `given` ones
        self.given: set[str] = set()
        self._index = index
        self._outlines = index.outlines
        self._imports_by_string = any(outline.strings.imports_by_string for outline in self._outlines.values())
        self._joins_names = any(outline.strings.joins_names for outline in self._outlines.values())
        self._lists_subclasses = any(outline.lists_subclasses for outline in self._outlines.values())
        self._resolve = cache(self._resolved)
        self._left: dict[str, list[Piece]] = {}  # of each file that was looked into, the pieces not yet reached
        self._count = 0  # of the pieces reached
        self._own_names: defaultdict[str, set[str]] = defaultdict(set)
        self._holders: set[str] = set()  # the modules that have reached code and the packages around them
        self._registering: set[str] = set()  # those of them that may register it
        self._open: dict[str, set[str]] = {}  # those that may give it under any name but the ones they import
        self._holder_names: set[str] = set()
        self._direct_names: set[str] = set()  # of the holders that have more than an import of another holder
        self._keys: set[str] = set()  # strings that may select reached code, in lower case
        self._names: set[str] = set()  # all that reached code may be imported as

    def extend(self, paths: Iterable[str]) -> None:
        """Add `paths` to `given`, and all the files that depend on them to `reached`."""
        for path in set(paths) - self.given:
            self.given.add(path)
            self.reached.add(path)
            self._add_holder(path, is_direct=True)
            for piece in self._index.pieces_of(path):
                self._reach(path, piece)
        before = None
        while before != (before := self._progress()):
            for path in sorted(self._outlines.keys() - self.given):
                self._follow(path)
            for path in self.given & self._outlines.keys():
                self._imported_by(path)

    def builders(self) -> set[str]:
        """The files whose classes a config builds out of reached code. What imports them does not read that config."""
        return self._index.resolver.configurations.builders_with(self._names)

    def _progress(self) -> int:
        growing = self._holders, self._holder_names, self._direct_names, self._registering, self._names
        return self._count + sum(map(len, growing))

    def _follow(self, path: str) -> None:
        imported = self._imported_by(path)
        if imported.values or imported.modules:
            self._add_holder(path, is_direct=bool(imported.values))  # it hands them on
        elif path not in self.reached and not self._is_named_in(path, self._outlines[path].strings):
            return
        if imported.registers:
            self._registering.update(_around(path))
        left = self._left[path] if path in self._left else self._index.pieces_of(path)
        self._left[path] = []
        for piece in left:
            if self._depends(path, piece, imported):
                self._reach(path, piece)
            else:
                self._left[path].append(piece)

    def _reach(self, path: str, piece: Piece) -> None:
        self.reached.add(path)
        self._count += 1
        names = piece.defines | piece.changes
        self._own_names[path] |= names
        if not path.endswith(".py"):  # nothing imports a notebook
            return
        self._add_holder(path, is_direct=True)
        self._names |= names
        self._keys |= piece.keys
        if piece.keys or self._changes_an_import(path, piece) or (piece.is_class and self._lists_subclasses):
            self._registering.update(_around(path))
        if piece.defines_any_name:
            self._open[_without_suffix(path)] = {name for it in self._outlines[path].imports for name, _ in it.names}
        if self._imports_by_string and names and not path.endswith(("__init__.py", "__main__.py")):
            self._keys.update(self._spellings(path))

    def _spellings(self, path: str) -> Iterator[str]:
        """How a string may name a module. For one in a package, a word such as "train" is not enough."""
        folder, name = os.path.split(_without_suffix(path))
        yield f"{os.path.basename(folder)}.{name}".lower()
        packages = (os.path.join(each, "__init__.py") for each in (folder, os.path.dirname(folder)))
        if self._joins_names or not any(map(os.path.isfile, packages)):
            yield name.lower()

    def _changes_an_import(self, path: str, piece: Piece) -> bool:
        """`TABLE["wide"] = Net`, with a table from another file of the project."""
        items = (it for it in self._outlines[path].imports if not piece.changes.isdisjoint(dict(it.names)))
        return bool(piece.changes) and any(self._resolve(path, item.module, item.level) for item in items)

    def _add_holder(self, path: str, *, is_direct: bool) -> None:
        around = _around(path)
        self._holders.update(around)
        self._holder_names.update(around.values())
        self._direct_names.update(around.values() if is_direct else ())

    def _depends(self, path: str, piece: Piece, imported: _Imported) -> bool:
        own = self._own_names[path]
        if imported.registers or (piece.uses_any_name and (own or imported.values or imported.modules)):
            return True
        if not (piece.uses.isdisjoint(own) and piece.uses.isdisjoint(imported.values)):
            return True
        if "*" in imported.values and (piece.uses & self._names or piece.uses & self._holder_names):
            return True
        for root, *members in (chain.split(".") for chain in piece.chains) if imported.modules else ():
            # `zoo.nets.Net`, or `getattr(zoo.nets, name)`
            is_whole = (members or [root])[-1] in self._direct_names or "__dict__" in members
            is_whole |= any(os.path.basename(module) in (root, *members) for module in self._open)
            if root in imported.modules and (is_whole or not self._names.isdisjoint(members)):
                return True
        return self._is_named_in(path, piece.strings)

    def _is_named_in(self, path: str, strings: NamesInStrings) -> bool:
        if not self._keys.isdisjoint(strings.words):
            return True
        levels = ((package.lstrip("."), len(package) - len(package.lstrip("."))) for package in strings.packages)
        return any(self._resolve(path, module, level) in self._holders for module, level in levels)

    def _imported_by(self, path: str) -> _Imported:
        """What the file renames is known by its new name too from now on."""
        found = _Imported()
        for item in self._outlines[path].imports:
            if item.module and self._holder_names.isdisjoint(item.module.split(".")):
                continue
            gives_packages = item.is_whole and item.module.startswith(item.names[0][0] + ".")  # `import a.b` gives `a`
            modules = _prefixes(item.module) if gives_packages else [item.module]
            sources = self._holders.intersection(self._resolve(path, module, item.level) for module in modules)
            for bound, name in item.names if sources else ():
                is_unlisted = any(name not in self._open[source] for source in self._open.keys() & sources)
                if name == "*" or name in self._names or (name and is_unlisted):
                    found.values.add(bound)
                    self._names.add(bound)
                submodule = name and self._resolve(path, f"{item.module}.{name}".lstrip("."), item.level)
                given = self._holders & {submodule} if submodule else sources
                if given and (item.is_whole or name in self._holder_names):
                    found.modules.add(bound)
                    self._holder_names.add(bound)
                    if (name or item.module.rpartition(".")[2]) in self._direct_names:
                        self._direct_names.add(bound)
                if item.is_whole or name == "*" or name in self._holder_names:
                    found.registers |= not self._registering.isdisjoint(given)
        return found

    def _resolved(self, path: str, module: str, level: int) -> str:
        return _without_suffix(self._index.resolver.resolve(path, module, level) or "")


def _without_suffix(path: str) -> str:
    return path.removesuffix(os.sep + "__init__.py").removesuffix(".py")


@cache
def _around(path: str) -> dict[str, str]:
    """A module and its folders, each with its name."""
    return {holder: os.path.basename(holder) for holder in folders_above(_without_suffix(path))}


def _prefixes(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]
