"""The `Project` of one check."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable

from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.packages import Packages
from inplace_lint.engine.tasks import WHOLE_FILE, Questions
from inplace_lint.syntax import ir
from inplace_lint.syntax.bindings import statements_by_name
from inplace_lint.syntax.project import Configuration

MAX_PACKAGE_BYTES = 1_500_000  # of installed source for one file's check; parsing does not draw on the budget
_NEVER_READ = sys.stdlib_module_names | {"torch", "numpy"}


class RecordingProject:
    """Notes every question, so that a cached result can be tested by asking again.

    Installed packages stay out of sight until `reads_packages` is set.
    """

    def __init__(self, resolver: Resolver, packages: Packages, load: Callable[[str], ir.Module | None]) -> None:
        self.packages = packages
        self.reads_packages = self.names_a_package = self.has_skipped_source = False
        self.unread_configs: dict[tuple[str, ...], list[str]] = {}
        self._installed: dict[str, bool] = {}
        self._package_bytes = 0
        self._resolver = resolver
        self._load = load
        self._modules: dict[str, ir.Module | None] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._resolved: dict[tuple[str, str, int], str | None] = {}
        self._submodules: dict[tuple[str, str], str | None] = {}
        self._configured: dict[tuple[str, ...], bytes] = {}

    def module(self, path: str) -> ir.Module | None:
        self._names[path].add(WHOLE_FILE)
        return self._module(path)

    def _module(self, path: str) -> ir.Module | None:
        if path not in self._modules:
            if self.reads_packages and self.packages.name_of(path):
                size = os.path.getsize(path) if os.path.isfile(path) else 0
                if self._package_bytes + size > MAX_PACKAGE_BYTES:
                    self.has_skipped_source = True
                    return None
                self._package_bytes += size
            self._modules[path] = self._load(path)
        return self._modules[path]

    def bindings(self, path: str, name: str) -> tuple[ir.Stmt, ...]:
        self._names[path].add(name)
        module = self._module(path)
        return statements_by_name(module).get(name, ()) if module else ()

    def resolve(self, importer: str, module: str, level: int) -> str | None:
        if self.reads_packages and self.packages.name_of(importer):
            return self.packages.relative(importer, module, level)
        if (question := (importer, module, level)) not in self._resolved:
            self._resolved[question] = self._resolver.resolve(*question)
        return self._resolved[question]

    def submodule(self, package: str, name: str) -> str | None:
        if self.reads_packages and self.packages.name_of(package):
            return self.packages.submodule(package, name)
        if (question := (package, name)) not in self._submodules:
            self._submodules[question] = self._resolver.submodule(*question)
        return self._submodules[question]

    def installed(self, module: str) -> str | None:
        name = module.partition(".")[0]
        if name in _NEVER_READ:
            return None
        self._installed[name] = self.reads_packages and self.packages.find(name) is not None
        path = self.packages.find(module)
        self.names_a_package |= path is not None
        return path if self.reads_packages else None

    def is_installed(self, module: str) -> bool:
        name = module.partition(".")[0]
        if name in _NEVER_READ:
            return False
        self._installed.setdefault(name, False)
        return self.packages.find(name) is not None

    def installed_defining(self, path: str, name: str) -> tuple[str, ...] | None:
        package = self.packages.name_of(path) if self.reads_packages else None
        if package is None:
            return None
        return self.packages.defining(package, name) if name else ()

    def configurations(self, names: tuple[str, ...]) -> list[Configuration]:
        self._configured[names] = self._resolver.configurations.fingerprint(names)
        self.unread_configs[names] = self._resolver.configurations.unread(names)
        return self._resolver.configurations.of(names)

    def questions(self) -> Questions:
        names = ((path, self._names[path]) for path in self._modules)
        return Questions(
            {path: WHOLE_FILE if WHOLE_FILE in asked else " ".join(sorted(asked)) for path, asked in names},
            tuple((*question, answer) for question, answer in self._resolved.items()),
            tuple((*question, answer) for question, answer in self._submodules.items()),
            tuple(self._configured.items()),
            tuple(self._installed.items()),
        )
