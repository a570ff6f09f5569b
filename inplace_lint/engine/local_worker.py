"""The heavy work itself: parsing, checking and locating, in this process.

The parser and the interpreter are imported at first use, so that a run pays only for those that it needs.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from inplace_lint.engine import garbage
from inplace_lint.engine.decoded import Decoded, encode
from inplace_lint.engine.earlier_runs import EarlierRuns
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.packages import Packages
from inplace_lint.engine.recording import RecordingProject
from inplace_lint.engine.tasks import Checked, Fetch, Lowered, Problem, Questions, Setup, Survey, WorkerError
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax import node_caches
from inplace_lint.syntax.reads import Reads
from inplace_lint.syntax.span import Span
from inplace_lint.syntax.stack import on_deep_stack

if TYPE_CHECKING:
    from inplace_lint.engine.entry_check import Effort
    from inplace_lint.facts.graph import Graph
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
        self._graph: Graph | None = None
        self._fetch: Fetch  # that of the running check
        self._decoded: dict[str, Decoded] = {}
        self._decoded_bytes = 0
        self._trees: dict[str, Parsed] = {}
        node_caches.forget_all()  # what an earlier run in this process has left

    def survey(self, text: str) -> Survey:
        def work() -> Survey:
            from inplace_lint.syntax.quick import surely_parses

            relevant = bool(_HAS_CODE.search(text))
            return Survey(relevant, not relevant and surely_parses(text))

        return _perform(work)

    def lower(self, text: str) -> Lowered:
        def work() -> Lowered:
            try:
                return encode(self._parse(text).module)
            except SourceError as error:
                return Lowered(problem=Problem(error.message, error.line))

        return _perform(work)

    def check(self, path: str, runs: bytes | None, fetch: Fetch) -> Checked:
        def work() -> Checked:
            from inplace_lint.engine.package_check import check_with_packages

            if self._decoded_bytes > _KEPT_IR_BYTES:
                self._forget_modules()
            self._fetch = fetch
            project = RecordingProject(self._resolver, self._packages, self._load)
            efforts = self._efforts_for(project)
            if path in self._suspected:
                efforts = [replace(effort, limits=effort.limits.times(_BUDGETS_FOR_A_SUSPECT)) for effort in efforts]
            earlier = EarlierRuns(runs, project.answer)
            with Reads() as reads:
                result = check_with_packages(path, project, self._codes, earlier, *efforts)
            questions = Questions() if runs is None else project.summed_up(reads.questions())  # only a cache asks again
            return Checked(result, questions, earlier.to_store())

        return _perform(work)

    def _efforts_for(self, project: RecordingProject) -> list[Effort]:
        """Without installed packages and with them. How much of a package is in sight differs from file to file."""
        from inplace_lint.engine.entry_check import Effort
        from inplace_lint.facts.graph import Graph

        if self._graph is None:
            self._graph = Graph(RecordingProject(self._resolver, self._packages, self._load))
        graphs = self._graph, Graph(project)
        kept = self._efforts or map(Effort, graphs)
        self._efforts = [replace(effort, graph=graph) for effort, graph in zip(kept, graphs, strict=True)]
        return self._efforts

    def _load(self, path: str) -> Decoded:
        if path not in self._decoded:
            lowered = self._fetch(path)
            self._decoded[path] = Decoded(path, lowered)
            self._decoded_bytes += len(lowered.ir)
        return self._decoded[path]

    def _forget_modules(self) -> None:
        self._decoded.clear()
        self._decoded_bytes = 0
        self._graph = None
        node_caches.forget_all()

    def locate(self, text: str, ordinals: list[int]) -> dict[int, Span]:
        return _perform(lambda: self._parse(text).spans(ordinals))

    def _parse(self, text: str) -> Parsed:
        """Only the first trees are kept, since one is cheapest to free at once."""
        from inplace_lint.syntax.parse import parse

        parsed = self._trees.get(text) or parse(text)
        if len(text) + sum(map(len, self._trees)) <= _KEPT_TREE_CHARACTERS:
            self._trees[text] = parsed
        return parsed


def _perform(work: Callable[[], T]) -> T:
    try:
        with garbage.collected_afterwards():
            return on_deep_stack(work)
    except Exception as error:
        raise WorkerError(f"{type(error).__name__}: {error}".partition("\n")[0]) from error
