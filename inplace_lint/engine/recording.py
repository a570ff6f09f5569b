"""The `Project` of one check. It notes every question, so that a cached result can be tested by asking again."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import Context
from functools import cache
from typing import Any

from inplace_lint.engine.decoded import Decoded
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.packages import Packages
from inplace_lint.engine.tasks import Questions
from inplace_lint.syntax import ir, parts
from inplace_lint.syntax.listings import IMPORTS, statements_listed
from inplace_lint.syntax.project import Configuration, submodule_of
from inplace_lint.syntax.reads import Question, Reads, asked_so_far, note

MAX_PACKAGE_BYTES = 1_500_000  # of installed source for one file's check; parsing does not draw on the budget
SKIPPED_SOURCE: Question = ("skipped source",)
_NEVER_READ = sys.stdlib_module_names | {"torch", "numpy"}


class RecordingProject:
    """Installed packages stay out of sight until `reads_packages` is set."""

    def __init__(self, resolver: Resolver, packages: Packages, load: Callable[[str], Decoded]) -> None:
        self.packages = packages
        self.reads_packages = False
        self.unread_configs: dict[tuple[str, ...], list[str]] = {}
        self._resolver = resolver
        self._load = load
        self._within_budget: dict[str, bool] = {}
        self._answerers: dict[object, Callable[..., Any]] = {
            "name": lambda path, name: load(path).digests.get(name),
            "part": lambda path, at, part: load(path).digests.get(parts.name_of(at, part)),
            "import": resolver.resolve,
            "submodule": resolver.submodule,
            # In an empty context nothing is noted, so a run depends on this answer and not on each import.
            "imported by": cache(lambda path: Context().run(self._find_imported, path)),
            "configured": lambda *names: resolver.configurations.fingerprint(names),
            "installed": packages.find,
            "read": packages.find,
            "import in a package": lambda package, *asked: packages.find(package) and packages.relative(*asked),
            "submodule of a package": packages.submodule,
            "definers in a package": lambda package, name: [*packages.defining(package, name)],
            "size": lambda path: os.path.getsize(path) if os.path.isfile(path) else 0,
            "skipped source": lambda: None,
        }

    def answer(self, question: Question) -> Any:
        return self._answerers[question[0]](*question[1:])

    def _ask(self, *question: str | int) -> Any:
        note(question)
        return self.answer(question)

    def module(self, path: str) -> ir.Module | None:
        return self._module(path, parts.WHOLE_FILE)

    def bindings(self, path: str, name: str) -> tuple[ir.Stmt, ...]:
        module = self._module(path, name)
        return statements_listed(module).get(name, ()) if module else ()

    def _module(self, path: str, name: str) -> ir.Module | None:
        if self._package_of(path) and not self._may_read(path):
            note(SKIPPED_SOURCE)
            return None
        note(("name", path, name))
        return self._load(path).module

    def _package_of(self, path: str) -> str | None:
        return self.packages.name_of(path) if self.reads_packages else None

    def _may_read(self, path: str) -> bool:
        if path not in self._within_budget:
            read = {str(question[1]) for question in asked_so_far() if question[0] == "name"} | {path}
            sizes = [self._ask("size", each) for each in read if self._package_of(each)]
            self._within_budget[path] = sum(sizes) <= MAX_PACKAGE_BYTES
        return self._within_budget[path]

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        package = self._package_of(importer)
        kind = ("import in a package", package) if package else ("import",)
        found: str | None = self._ask(*kind, importer, module, level)
        return found

    def submodule(self, package: str, name: str) -> str | None:
        kind = "submodule of a package" if self._package_of(package) else "submodule"
        found: str | None = self._ask(kind, package, name)
        return found

    def imported_by(self, path: str) -> list[str]:
        found: list[str] = self._ask("imported by", path)
        return found

    def _find_imported(self, path: str) -> list[str]:
        found = []
        for node in self.bindings(path, IMPORTS):
            if isinstance(node, ir.Import):
                found.append(self.resolve(path, node.module, 0))
            elif isinstance(node, ir.ImportFrom) and (source := self.resolve(path, node.module, node.level)):
                found += [source, submodule_of(self, source, node.name)]
        return [*dict.fromkeys(filter(None, found))]

    def installed(self, module: str) -> str | None:
        if module.partition(".")[0] in _NEVER_READ:
            return None
        path: str | None = self._ask("read" if self.reads_packages else "installed", module)
        return path if self.reads_packages else None

    def is_installed(self, module: str) -> bool:
        name = module.partition(".")[0]
        return name not in _NEVER_READ and self._ask("installed", name) is not None

    def installed_defining(self, path: str, name: str) -> tuple[str, ...] | None:
        package = self._package_of(path)
        if package is None:
            return None
        return tuple(self._ask("definers in a package", package, name)) if name else ()

    def configurations(self, names: tuple[str, ...]) -> list[Configuration]:
        note(("configured", *names))
        self.unread_configs[names] = self._resolver.configurations.unread(names)
        return self._resolver.configurations.of(names)

    def names_a_package(self, questions: Iterable[Question]) -> bool:
        return any(question[0] == "installed" and self.answer(question) for question in questions)

    def _answered(self, kind: str, subjects: list[Any]) -> tuple[Any, ...]:
        return tuple((*subject, self._answerers[kind](*subject)) for subject in subjects)

    def summed_up(self, questions: set[Question]) -> Questions:
        """In a form that is quick to test for a whole file. A package's state stands for all questions about it."""
        with Reads(questions) as reads:
            for question in questions:
                if question[0] == "imported by":
                    self._find_imported(str(question[1]))
        about: defaultdict[object, list[Any]] = defaultdict(list)
        for question in reads.questions():
            about[question[0]].append(question[1:])
        names = defaultdict(list)
        for path, name in about["name"]:
            names[path].append(name)
        for path, at, part in about["part"]:
            names[path].append(parts.name_of(at, part))
        packages = {module.partition(".")[0]: False for (module,) in about["installed"]}
        for name in {module.partition(".")[0] for (module,) in about["read"]}:
            packages[name] = self.packages.find(name) is not None
        return Questions(
            modules={path: "\n".join(asked) for path, asked in names.items()},
            resolved=self._answered("import", about["import"]),
            submodules=self._answered("submodule", about["submodule"]),
            configured=tuple((asked, self._answerers["configured"](*asked)) for asked in about["configured"]),
            packages=tuple(packages.items()),
        )
