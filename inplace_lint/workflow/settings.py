"""The settings that hold for each file: its nearest config, overridden by the options."""

from __future__ import annotations

import os
from typing import NamedTuple

from msgspec import Struct

from inplace_lint.findings import Level
from inplace_lint.sources.patterns import Patterns
from inplace_lint.workflow.config import PYPROJECT, Config, config_from, config_in
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.selection import apply_layer, default_codes, expand
from inplace_lint.workflow.usage import UsageError


class _PerFileIgnore(NamedTuple):
    patterns: Patterns
    negated: bool
    codes: frozenset[str]


class Settings(Struct, frozen=True, eq=False):
    codes: frozenset[str]
    per_file_ignores: tuple[_PerFileIgnore, ...]
    exclude: tuple[Patterns, ...]
    force_exclude: bool
    respect_gitignore: bool
    read_packages: bool
    source_roots: tuple[str, ...] | None
    fail_on: Level
    baseline: str | None
    fix: bool
    unsafe_fixes: bool

    def codes_for(self, path: str) -> frozenset[str]:
        ignored = (each.codes for each in self.per_file_ignores if each.patterns.covers(path) != each.negated)
        return self.codes.difference(*ignored)


class SettingsTree:
    """Looks settings up by path, and reads each config file once. Raises `UsageError`."""

    def __init__(self, options: Options, cwd: str) -> None:
        if options.config is not None and options.isolated:
            raise UsageError("--config and --isolated cannot be used together")
        expand(options.select or (), "--select")
        expand(options.extend_select, "--extend-select")
        expand(options.ignore, "--ignore")
        self._options = options
        self._cwd = cwd
        self._by_folder: dict[str, Settings] = {}
        self._searches = options.config is None and not options.isolated
        if options.config is None:
            self._fallback = self._merge(Config(), cwd)
        else:
            path = os.path.abspath(options.config)
            base = os.path.dirname(path) if os.path.basename(path) == PYPROJECT else cwd
            self._fallback = self._merge(config_from(path), base)

    def of_file(self, path: str) -> Settings:
        return self.of_folder(os.path.dirname(path))

    def of_folder(self, folder: str) -> Settings:
        if not self._searches:
            return self._fallback
        if folder not in self._by_folder:
            config = config_in(folder)
            parent = os.path.dirname(folder)
            if config is not None:
                self._by_folder[folder] = self._merge(config, folder)
            else:
                self._by_folder[folder] = self._fallback if parent == folder else self.of_folder(parent)
        return self._by_folder[folder]

    def excludes(self, path: str) -> bool:
        """Whether a pattern names this file or folder itself."""
        return any(patterns.matches(path) for patterns in self.of_file(path).exclude)

    def excludes_with_folders(self, path: str) -> bool:
        return any(patterns.covers(path) for patterns in self.of_file(path).exclude)

    def _merge(self, config: Config, base: str) -> Settings:
        options = self._options
        codes = apply_layer(default_codes(), config.select, config.extend_select, config.ignore)
        exclude = (*(config.exclude if options.exclude is None else ()), *config.extend_exclude)
        return Settings(
            codes=apply_layer(codes, options.select, options.extend_select, options.ignore),
            per_file_ignores=tuple(
                _PerFileIgnore(Patterns([pattern.removeprefix("!")], base), pattern.startswith("!"), expand(rules, ""))
                for pattern, rules in config.per_file_ignores.items()
            ),
            exclude=(Patterns(exclude, base), Patterns([*(options.exclude or ()), *options.extend_exclude], self._cwd)),
            force_exclude=_first(options.force_exclude, config.force_exclude),
            respect_gitignore=_first(options.respect_gitignore, config.respect_gitignore),
            read_packages=_first(options.read_packages, config.read_packages),
            source_roots=None if config.src is None else tuple(_resolve(base, folder) for folder in config.src),
            fail_on=options.fail_on or config.fail_on,
            baseline=os.path.abspath(options.baseline)
            if options.baseline
            else config.baseline and _resolve(base, config.baseline),
            fix=options.diff or (_first(options.fix, config.fix) and not options.write_baseline),
            unsafe_fixes=_first(options.unsafe_fixes, config.unsafe_fixes),
        )


def _first(option: bool | None, configured: bool) -> bool:
    return configured if option is None else option


def _resolve(base: str, path: str) -> str:
    return os.path.normpath(os.path.join(base, path.replace("\\", "/")))
