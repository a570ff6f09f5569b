"""Turn the paths that the user gave into projects, each with the files to report on."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable
from itertools import takewhile

from msgspec import Struct, field

from inplace_lint.findings import FileError
from inplace_lint.sources.discovery import UNDECODABLE_NAME, Listing, discover, is_tool_folder, is_utf8
from inplace_lint.sources.paths import folders_above, is_within
from inplace_lint.sources.read import text_of
from inplace_lint.sources.roots import has_python_files, is_clone, is_project, is_shared, project_root
from inplace_lint.workflow.settings import SettingsTree

_WORD = re.compile(r"\w+")


class Project(Struct):
    """`files` are all the files that may call into the `targets`, which are among them."""

    root: str
    targets: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    configs: set[str] = field(default_factory=set)
    source_roots: tuple[str, ...] = ()

    def add(self, listing: Listing) -> None:
        self.files.update(listing.files)
        self.configs.update(listing.configs)


class Targets:
    """`in_memory` names paths that need not exist."""

    def __init__(self, paths: Iterable[str], in_memory: Collection[str], settings: SettingsTree, cwd: str) -> None:
        self.errors: list[FileError] = []
        self.missing: list[str] = []
        self._settings = settings
        self._cwd = cwd
        self._listings: dict[str, Listing] = {}
        roots: dict[str, str] = {}
        fallback = cwd if has_python_files(cwd) else None
        projects: dict[str, Project] = {}
        for path in dict.fromkeys(paths):
            is_folder = path not in in_memory and os.path.isdir(path)
            folder = path if is_folder else os.path.dirname(path)
            if folder not in roots:
                roots[folder] = project_root(folder, fallback)
            root = roots[folder]
            if self._is_forced_out(path, root):
                continue
            if path not in in_memory and not os.path.lexists(path):
                self.missing.append(path)
                self.errors.append(FileError(path, 1, "cannot read: no such file or directory"))
            elif not is_utf8(path):
                self.errors.append(FileError(path, 1, UNDECODABLE_NAME))
            else:
                project = projects.setdefault(root, Project(root))
                if is_folder:
                    listing = self._list(path, root)
                    project.add(listing)
                    project.targets.update(listing.files)
                    self.errors += listing.errors
                else:
                    project.targets.add(path)
        self.projects = [self._complete(project) for _, project in sorted(projects.items()) if project.targets]
        self.files = frozenset(path for project in self.projects for path in project.targets)
        self.notices = [notice for listing in self._listings.values() for notice in listing.notices]

    def _is_forced_out(self, path: str, root: str) -> bool:
        if not self._settings.of_file(path).force_exclude:
            return False
        outermost = min(root, self._cwd, key=len) if is_within(path, self._cwd) else root
        inside = takewhile(lambda folder: folder != outermost, folders_above(path))
        return self._settings.excludes_with_folders(path) or any(map(is_tool_folder, inside))

    def _list(self, folder: str, root: str) -> Listing:
        if folder not in self._listings:
            respect_gitignore = self._settings.of_folder(folder).respect_gitignore
            self._listings[folder] = discover(folder, root, self._settings.excludes, respect_gitignore)
        return self._listings[folder]

    def _complete(self, project: Project) -> Project:
        project.files |= project.targets
        used_clones = []
        if not is_shared(project.root):
            if is_project(project.root) or project.root in self._listings:
                project.add(self._list(project.root, project.root))
            else:
                used_clones = self._add_loose_files(project)
        configured = self._settings.of_folder(project.root).source_roots
        patterns = (os.path.join(project.root, "src"),) if configured is None else configured
        folders = (found for each in patterns for found in ([each] if os.path.isdir(each) else sorted(glob.glob(each))))
        project.source_roots = (*filter(os.path.isdir, folders), *used_clones)
        return project

    def _add_loose_files(self, project: Project) -> list[str]:
        """A folder that is no project may hold other people's. Those that its code names can be imported, no more."""
        holders = {folder for path in project.targets for folder in folders_above(path)}
        clones = []

        def is_left_out(path: str) -> bool:
            if self._settings.excludes(path):
                return True
            if path in holders or not os.path.isdir(path) or not is_clone(path):
                return False
            clones.append(path)
            return True

        respect_gitignore = self._settings.of_folder(project.root).respect_gitignore
        project.add(discover(project.root, project.root, is_left_out, respect_gitignore))
        if not clones:
            return []
        words = {word for path in project.files for word in _WORD.findall(text_of(path, {}))}
        return sorted(clone for clone in clones if words.issuperset(_WORD.findall(os.path.basename(clone))))
