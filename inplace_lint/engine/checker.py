"""The outcome of checking each file, from the cache when everything that it rested on still holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing, suppress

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


class Read(Struct, frozen=True, array_like=True):
    """The digests of a file that a check read: of its bytes, and of the definitions that it asked for."""

    content: bytes
    definitions: bytes | None = None  # with none, any edit counts


class Outcome(Struct, frozen=True):
    """`packages` is a digest of those in `questions`."""

    result: FileResult = FileResult()
    problem: Problem | None = None
    questions: Questions = Questions()
    reads: dict[str, Read] = {}
    packages: bytes = digest()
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
        wanted = [path for path in paths if path not in self.outcomes]
        outdated = self._reuse(wanted)
        sizes = {path: self._files.size(path) for path in wanted if path not in self.outcomes}
        total = len(self.outcomes) + len(sizes)
        with closing(self._pool.run(self._check_and_keep, sizes, may_be_quick=2 * outdated > len(sizes))) as finished:
            for path, outcome in finished:
                self._add(path, outcome)
                if progress:
                    progress(len(self.outcomes), total)

    def knows(self, paths: list[str]) -> bool:
        """Whether the cache has all their outcomes."""
        self._reuse(paths)
        return all(path in self.outcomes for path in paths)

    def _reuse(self, paths: list[str]) -> int:
        """Take the cached outcomes that still hold, and count the others. Edited files are parsed to tell."""
        known = []
        in_doubt: dict[str, tuple[Outcome, list[str]]] = {}
        for path in paths:
            outcome = self._cache.read("results", self._key(path), b"", Outcome)
            if outcome is None:
                continue
            known.append(path)
            if not self._gets_same_answers(outcome):
                continue
            edited = [other for other, read in outcome.reads.items() if read.content != self._files.digest(other)]
            if not edited:
                self._add_cached(path, outcome)
            elif all(outcome.reads[other].definitions for other in edited):
                in_doubt[path] = outcome, edited
        sizes = {other: self._files.size(other) for _, edited in in_doubt.values() for other in edited}
        parsed = self._pool.run(
            lambda other, worker: self.modules.fetch(other, worker).digests, sizes, may_be_quick=True
        )
        with closing(parsed):
            digests = dict(parsed)
        for path, (outcome, edited) in in_doubt.items():
            names = outcome.questions.modules
            if all(outcome.reads[other].definitions == _digest_of(names[other], digests[other]) for other in edited):
                cells = self._broken_cells(path) if path in edited else outcome.broken_cells
                self._add_cached(path, replace(outcome, broken_cells=cells))
        return sum(path not in self.cached for path in known)

    def _broken_cells(self, path: str) -> tuple[FileError, ...]:
        with suppress(SourceError):
            self._files.source(path)
        return self._files.broken_cells.get(path, ())

    def _key(self, path: str) -> str:
        return f"{self._codes}{'+' * (path in self._suspected)}:{path}"

    def _add(self, path: str, outcome: Outcome) -> None:
        self.outcomes[path] = replace(outcome, questions=Questions(), reads={})  # these are most of its size

    def _add_cached(self, path: str, outcome: Outcome) -> None:
        self._add(path, outcome)
        self.cached.add(path)

    def _packages_of(self, questions: Questions) -> bytes:
        return digest(*(self._packages.of(name, was_read) for name, was_read in questions.packages))

    def _gets_same_answers(self, outcome: Outcome) -> bool:
        questions = outcome.questions
        resolver = self._resolver
        return (
            outcome.packages == self._packages_of(questions)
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
        read = {path: Read(self._files.digest(path))} | outcome.reads
        passing_trouble = any(not problem.lasting for item in read if (problem := self.modules.problems.get(item)))
        if not (passing_trouble or outcome.result.failures or any(item in self._files.overlay for item in read)):
            self._cache.write("results", self._key(path), b"", replace(outcome, reads=read))
        return outcome

    def _check(self, path: str, worker: Worker) -> Outcome:
        survey = worker.survey(self._files.source(path).text)
        if survey.parses:
            return Outcome()
        problem = self.modules.fetch(path, worker).problem
        if problem or not survey.relevant:
            return Outcome(problem=problem)
        runs = (self._cache.read("runs", self._key(path), b"", bytes) or b"") if self._cache.is_on else None
        while True:
            try:
                checked = worker.check(path, runs, lambda other: self.modules.fetch(other, worker))
            except LostCheckError:
                continue  # the file that killed the worker is not parsed again, so this ends
            if checked.runs:
                self._cache.write("runs", self._key(path), b"", checked.runs)
            reads = {
                other: Read(self._files.digest(other), _digest_of(names, self.modules.fetch(other, worker).digests))
                for other, names in checked.questions.modules.items()
            }
            return Outcome(checked.result, None, checked.questions, reads, self._packages_of(checked.questions))


def _digest_of(names: str, digests: dict[str, bytes]) -> bytes | None:
    """Of some names of a file, the absent ones too. None if the file has no IR."""
    return digest(*(digests.get(name, b"") for name in names.split("\n"))) if digests else None
