"""The heavy work itself: parsing, checking and locating, in this process.

The parser and the interpreter are imported at first use, so that a run pays only for those that it needs.
"""

from __future__ import annotations

import gc
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import msgspec
from cachetools import LRUCache, cached

from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.tasks import Checked, Fetch, Lowered, Problem, Questions, Survey, WorkerError
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Configuration
from inplace_lint.syntax.span import Span
from inplace_lint.syntax.stack import on_deep_stack

if TYPE_CHECKING:
    from inplace_lint.engine.drafting import Effort
    from inplace_lint.syntax.parse import Parsed

T = TypeVar("T")

_HAS_CODE = re.compile(r"\w\(|[-+*/]=")  # a file with no definition, call or write has no entry point
_BUDGETS_FOR_A_SUSPECT = 4
_KEPT_IR_BYTES = 24 * 2**20  # as encoded; in memory it takes a few times that
_KEPT_TREE_CHARACTERS = 200_000  # lets a small run locate its findings without parsing again

# Trees and tapes are large and short-lived, so Python's usual thresholds spend their time on objects still in use.
# They are collected between files, when they are all garbage.
_GC_THRESHOLDS = (1_000_000, 5, 10)


class RecordingProject:
    """The `Project` of one check. It notes every question, so that a cached result can be tested by asking again."""

    def __init__(self, resolver: Resolver, load: Callable[[str], ir.Module | None]) -> None:
        self._resolver = resolver
        self._load = load
        self._modules: dict[str, ir.Module | None] = {}
        self._resolved: dict[tuple[str, str, int], str | None] = {}
        self._submodules: dict[tuple[str, str], str | None] = {}
        self._configured: dict[tuple[str, ...], bytes] = {}

    def module(self, path: str) -> ir.Module | None:
        if path not in self._modules:
            self._modules[path] = self._load(path)
        return self._modules[path]

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        if (question := (importer, module, level)) not in self._resolved:
            self._resolved[question] = self._resolver.resolve(*question)
        return self._resolved[question]

    def submodule(self, package: str, name: str) -> str | None:
        if (question := (package, name)) not in self._submodules:
            self._submodules[question] = self._resolver.submodule(*question)
        return self._submodules[question]

    def configurations(self, names: tuple[str, ...]) -> list[Configuration]:
        self._configured[names] = self._resolver.configurations.fingerprint(names)
        return self._resolver.configurations.of(names)

    def questions(self) -> Questions:
        return Questions(
            tuple(self._modules),
            tuple((*question, answer) for question, answer in self._resolved.items()),
            tuple((*question, answer) for question, answer in self._submodules.items()),
            tuple(self._configured.items()),
        )


class LocalWorker:
    def __init__(self, resolver: Resolver, codes: frozenset[str], suspected: frozenset[str] = frozenset()) -> None:
        self._resolver = resolver
        self._codes = codes
        self._suspected = suspected
        self._effort: Effort | None = None
        self._decode = cached(LRUCache(_KEPT_IR_BYTES, lambda kept: kept[1]), key=lambda path, _: path)(_decode)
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
                return Lowered(msgspec.msgpack.encode(self._parse(text).module))
            except SourceError as error:
                return Lowered(problem=Problem(error.message, error.line))

        return _perform(work)

    def check(self, path: str, fetch: Fetch) -> Checked:
        def work() -> Checked:
            from inplace_lint.engine.drafting import Effort, check_file

            project = RecordingProject(self._resolver, lambda other: self._decode(other, fetch)[0])
            self._effort = self._effort or Effort()
            effort = self._effort
            if path in self._suspected:
                effort = replace(effort, steps=_BUDGETS_FOR_A_SUSPECT * effort.steps)
            return Checked(check_file(path, project, self._codes, effort), project.questions())

        return _perform(work)

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]:
        return _perform(lambda: self._parse(text).spans(ordinals))


def _parse(text: str) -> Parsed:
    from inplace_lint.syntax.parse import parse

    return parse(text)


def _decode(path: str, fetch: Fetch) -> tuple[ir.Module | None, int]:
    """A file's IR, and its encoded size."""
    encoded = fetch(path).ir
    return _decoder().decode(encoded) if encoded else None, len(encoded)


@cache
def _decoder() -> msgspec.msgpack.Decoder[ir.Module]:
    return msgspec.msgpack.Decoder(ir.Module)


def _perform(work: Callable[[], T]) -> T:
    thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        return on_deep_stack(work)
    except Exception as error:
        raise WorkerError(f"{type(error).__name__}: {error}".partition("\n")[0]) from error
    finally:
        if gc.get_count()[0] > thresholds[0]:
            gc.collect(0)
        gc.set_threshold(*thresholds)
