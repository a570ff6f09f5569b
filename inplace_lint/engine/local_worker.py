"""The heavy work itself: parsing, checking and locating, in this process.

The parser and the interpreter are imported at first use, so that a run pays only for those that it needs.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import msgspec
from cachetools import LRUCache, cached

from inplace_lint.engine import garbage
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.packages import Packages
from inplace_lint.engine.recording import RecordingProject
from inplace_lint.engine.tasks import WHOLE_FILE, Checked, Fetch, Lowered, Problem, Setup, Survey, WorkerError
from inplace_lint.sources.digests import digest
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax import ir, node_caches
from inplace_lint.syntax.bindings import statements_by_name
from inplace_lint.syntax.span import Span
from inplace_lint.syntax.stack import on_deep_stack

if TYPE_CHECKING:
    from inplace_lint.engine.file_check import Effort
    from inplace_lint.syntax.parse import Parsed

T = TypeVar("T")

_HAS_CODE = re.compile(r"\w\(|[-+*/]=")  # a file with no definition, call or write has no entry point
_BUDGETS_FOR_A_SUSPECT = 4
_KEPT_IR_BYTES = 4 * 2**20  # as encoded; in memory, with what is known of it, it takes forty times that
_KEPT_TREE_CHARACTERS = 200_000  # lets a small run locate its findings without parsing again


class LocalWorker:
    def __init__(self, setup: Setup, resolver: Resolver) -> None:
        self._resolver = resolver
        self._packages = Packages(setup.package_folders, frozenset(setup.files))
        self._codes = setup.codes
        self._suspected = setup.suspected
        self._efforts: list[Effort] = []
        self._decoded: dict[str, ir.Module | None] = {}
        self._decoded_bytes = 0
        node_caches.forget_all()  # what an earlier run in this process has left
        self._parse = cached(LRUCache(_KEPT_TREE_CHARACTERS, lambda parsed: len(parsed.text)))(_parse)

    def survey(self, text: str) -> Survey:
        def work() -> Survey:
            from inplace_lint.syntax.quick import surely_parses

            relevant = bool(_HAS_CODE.search(text))
            return Survey(relevant, not relevant and surely_parses(text))

        return _perform(work)

    def lower(self, text: str) -> Lowered:
        def work() -> Lowered:
            try:
                return _encode(self._parse(text).module)
            except SourceError as error:
                return Lowered(problem=Problem(error.message, error.line))

        return _perform(work)

    def check(self, path: str, fetch: Fetch) -> Checked:
        def work() -> Checked:
            from inplace_lint.engine.file_check import Effort
            from inplace_lint.engine.package_check import check_with_packages

            if self._decoded_bytes > _KEPT_IR_BYTES:
                self._forget_modules()
            project = RecordingProject(self._resolver, self._packages, lambda other: self._module(other, fetch))
            efforts = self._efforts = self._efforts or [Effort(), Effort()]
            if path in self._suspected:
                efforts = [replace(effort, limits=effort.limits.times(_BUDGETS_FOR_A_SUSPECT)) for effort in efforts]
            return Checked(check_with_packages(path, project, self._codes, *efforts), project.questions())

        return _perform(work)

    def _module(self, path: str, fetch: Fetch) -> ir.Module | None:
        if path not in self._decoded:
            encoded = fetch(path).ir
            self._decoded[path] = _decoder().decode(zlib.decompress(encoded)) if encoded else None
            self._decoded_bytes += len(encoded)
        return self._decoded[path]

    def _forget_modules(self) -> None:
        self._decoded.clear()
        self._decoded_bytes = 0
        node_caches.forget_all()

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]:
        return _perform(lambda: self._parse(text).spans(ordinals))


def _parse(text: str) -> Parsed:
    from inplace_lint.syntax.parse import parse

    return parse(text)


def _encode(module: ir.Module) -> Lowered:
    encode = msgspec.msgpack.Encoder(order="deterministic").encode
    whole = encode(module)
    digests = {name: digest(encode(statements)) for name, statements in statements_by_name(module).items()}
    return Lowered(zlib.compress(whole, 1), digests | {WHOLE_FILE: digest(whole)})


@cache
def _decoder() -> msgspec.msgpack.Decoder[ir.Module]:
    return msgspec.msgpack.Decoder(ir.Module)


def _perform(work: Callable[[], T]) -> T:
    try:
        with garbage.collected_afterwards():
            return on_deep_stack(work)
    except Exception as error:
        raise WorkerError(f"{type(error).__name__}: {error}".partition("\n")[0]) from error
