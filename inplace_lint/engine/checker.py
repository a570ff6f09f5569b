"""The outcome of checking each file, from the cache when everything that it rested on still holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.drafts import FileResult
from inplace_lint.engine.files import Files
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.modules import Modules
from inplace_lint.engine.package_states import PackageStates
from inplace_lint.engine.pool import Pool
from inplace_lint.engine.tasks import LostCheckError, Problem, Questions, Setup, Worker, WorkerError
from inplace_lint.findings import FileError
from inplace_lint.sources.digests import digest
from inplace_lint.sources.source import SourceError


class Outcome(Struct, frozen=True):
    """`contents` is a digest of the files and the packages in `questions`."""

    result: FileResult = FileResult()
    problem: Problem | None = None
    questions: Questions = Questions()
    contents: bytes = digest()
    broken_cells: tuple[FileError, ...] = ()


class Checker:
    def __init__(
        self,
        files: Files,
        resolver: Resolver,
        cache: Cache,
        pool: Pool,
        setup: Setup,
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.cached: set[str] = set()
        self.modules = Modules(files, cache)
        self._files = files
        self._resolver = resolver
        self._cache = cache
        self._pool = pool
        self._codes = ",".join(sorted(setup.codes))
        self._suspected = setup.suspected
        self._packages = PackageStates(setup.package_folders, cache)

    def check(self, paths: Iterable[str], progress: Callable[[int, int], None] | None) -> None:
        """Add `paths` to `outcomes`."""
        sizes = {}
        for path in paths:
            if path in self.outcomes:
                continue
            outcome = self._cache.read("results", self._key(path), self._files.digest(path), Outcome)
            if outcome is not None and self._still_holds(outcome):
                self._add(path, outcome)
                self.cached.add(path)
            else:
                sizes[path] = self._files.size(path)
        total = len(self.outcomes) + len(sizes)
        with closing(self._pool.run(self._check_and_keep, sizes)) as finished:
            for path, outcome in finished:
                self._add(path, outcome)
                if progress:
                    progress(len(self.outcomes), total)

    def _key(self, path: str) -> str:
        return f"{self._codes}{'+' * (path in self._suspected)}:{path}"

    def _add(self, path: str, outcome: Outcome) -> None:
        self.outcomes[path] = replace(outcome, questions=Questions())  # the questions are most of its size

    def _contents(self, questions: Questions) -> bytes:
        packages = (self._packages.of(name, was_read) for name, was_read in questions.packages)
        return digest(*map(self._files.digest, questions.modules), *packages)

    def _still_holds(self, outcome: Outcome) -> bool:
        questions, resolver = outcome.questions, self._resolver
        return (
            outcome.contents == self._contents(questions)
            and all(resolver.resolve(*item[:3]) == item[3] for item in questions.resolved)
            and all(resolver.submodule(*item[:2]) == item[2] for item in questions.submodules)
            and all(resolver.configurations.fingerprint(names) == before for names, before in questions.configured)
        )

    def _check_and_keep(self, path: str, worker: Worker) -> Outcome:
        try:
            outcome = replace(self._check(path, worker), broken_cells=self._files.broken_cells[path])
        except SourceError as error:
            return Outcome(problem=Problem(error.message, error.line))
        except WorkerError as error:
            return Outcome(problem=Problem(f"cannot check: {error}", internal=True))
        read = (path, *outcome.questions.modules)
        passing_trouble = any(not problem.lasting for item in read if (problem := self.modules.problems.get(item)))
        if not (passing_trouble or outcome.result.failures or any(item in self._files.overlay for item in read)):
            self._cache.write("results", self._key(path), self._files.digest(path), outcome)
        return outcome

    def _check(self, path: str, worker: Worker) -> Outcome:
        survey = worker.survey(self._files.source(path).text)
        if survey.parses:
            return Outcome()
        problem = self.modules.fetch(path, worker).problem
        if problem or not survey.relevant:
            return Outcome(problem=problem)
        while True:
            try:
                checked = worker.check(path, lambda other: self.modules.fetch(other, worker))
            except LostCheckError:
                continue  # the file that killed the worker is not parsed again, so this ends
            return Outcome(checked.result, None, checked.questions, self._contents(checked.questions))
