"""What each file of a project imports or names in a string, read from its text and kept in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.files import Files
from inplace_lint.engine.imports import Resolver
from inplace_lint.sources.lexical import without_prose
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.import_scan import ScannedImport, scan_imports
from inplace_lint.syntax.name_scan import NamesInStrings, scan_strings
from inplace_lint.syntax.piece_scan import Piece, scan_pieces
from inplace_lint.syntax.stack import on_deep_stack


class Outline(Struct, frozen=True, array_like=True):
    digest: bytes
    imports: tuple[ScannedImport, ...]
    strings: NamesInStrings
    lists_subclasses: bool


class ImportIndex:
    def __init__(self, files: Files, resolver: Resolver, cache: Cache, root: str) -> None:
        self.resolver = resolver
        self._files = files
        self._cache = cache
        self._root = root

    @cached_property
    def stored(self) -> dict[str, Outline]:
        return self._cache.read("imports", self._root, b"", dict[str, Outline]) or {}

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        """A file that is empty or cannot be read has none."""
        known = self.stored
        index: dict[str, Outline] = {}
        for path in {*self._files.paths, *(path for path in self._files.importable() if path.endswith(".py"))}:
            digest = self._files.digest(path)
            if path in known and known[path].digest == digest:
                index[path] = known[path]
            elif text := without_prose(self._text(path)):
                index[path] = Outline(
                    digest=digest,
                    imports=scan_imports(text),
                    strings=scan_strings(text, imports_by_string="import_module" in text),
                    lists_subclasses="__subclasses__" in text or "__init_subclass__" in text,
                )
        if index != known:
            self._cache.write("imports", self._root, b"", index)
        return index

    def imported_by(self, path: str) -> set[str]:
        """The modules and packages that a file's import statements load."""
        items = self.outlines[path].imports if path in self.outlines else ()
        return {found for item in items for found in self._loaded(path, item) if found and found != path}

    def pieces_of(self, path: str) -> list[Piece]:
        if (outline := self.outlines.get(path)) is None:
            return []
        pieces = self._cache.read("pieces", path, outline.digest, list[Piece])
        if pieces is None:
            text = without_prose(self._text(path))
            pieces = on_deep_stack(lambda: scan_pieces(text, outline.imports))
            if text:
                self._cache.write("pieces", path, outline.digest, pieces)
        return pieces

    def _loaded(self, path: str, item: ScannedImport) -> Iterator[str | None]:
        parts = item.module.split(".")
        for length in range(1, len(parts)):
            yield self.resolver.resolve(path, ".".join(parts[:length]), item.level)
        if module := self.resolver.resolve(path, item.module, item.level):
            yield module
            yield from (self.resolver.submodule(module, name) for _, name in item.names if name not in ("", "*"))

    def _text(self, path: str) -> str:
        try:
            return self._files.source(path).text
        except SourceError:
            return ""
