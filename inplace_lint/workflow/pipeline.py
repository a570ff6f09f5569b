"""One whole run: find the files, analyse them, drop what is silenced, verify the rest, and fix."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from inplace_lint.engine import analyze
from inplace_lint.engine.cache import Cache
from inplace_lint.engine.configurations import UNREAD_CONFIG
from inplace_lint.engine.files import Files
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.request import Analysis, Request, Statistics, SuspectReport
from inplace_lint.fates import Fate
from inplace_lint.findings import FileError, Finding, Note
from inplace_lint.sources.read import source_from_bytes
from inplace_lint.sources.roots import is_shared
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.sources.texts import Texts
from inplace_lint.verify.environment import package_folders
from inplace_lint.verify.versions import under_installed_torch
from inplace_lint.workflow.accepting import Accepting
from inplace_lint.workflow.causes import one_for_each_cause
from inplace_lint.workflow.held_fixes import ready
from inplace_lint.workflow.options import Options, with_spare_cache
from inplace_lint.workflow.result import Result
from inplace_lint.workflow.selection import default_codes
from inplace_lint.workflow.settings import SettingsTree
from inplace_lint.workflow.suppression import Suppressions
from inplace_lint.workflow.targets import Project, Targets
from inplace_lint.workflow.usage import UsageError, shown

if TYPE_CHECKING:
    from inplace_lint.engine.import_index import ImportIndex

CACHE_FOLDER = ".inplace_lint_cache"

Progress = Callable[[int, int], None]


class Check:
    """`contents` stands in for files on disk, as standard input does. Raises `UsageError`."""

    def __init__(self, paths: Iterable[str], options: Options, contents: Mapping[str, bytes] | None = None) -> None:
        _reject_conflicts(options)
        cwd = os.getcwd()
        self._options = options
        self._settings = SettingsTree(options, cwd)
        contents = {os.path.abspath(path): data for path, data in (contents or {}).items()}
        self._targets = Targets(map(os.path.abspath, paths), contents, self._settings, cwd)
        self._contents = contents
        self._errors = list(self._targets.errors)
        self._digests: dict[str, bytes] = {}
        self._notices: list[str] = []
        self._suspected: frozenset[str] | None = None
        self._overlay = {
            path: self._decode(path, data) for path, data in contents.items() if path in self._targets.files
        }
        self._input_errors = tuple(self._errors)
        self.texts = Texts(self._overlay)
        requests = (self._request(project, {}, None) for project in self._targets.projects)
        self._accepting = Accepting(options, self._settings, self._targets.files, requests)

    def fixes(self, path: str) -> bool:
        """Whether fixing is on for a file."""
        return self._settings.of_file(path).fix

    def skip_callers(self) -> None:
        self._options = replace(self._options, skips_callers=True)

    def run(self, progress: Progress | None = None) -> Result:
        result = self._check(self._overlay, progress)
        if any(map(self._wants_fix, ready(result.findings))):
            options = self._options
            try:
                with with_spare_cache(options) as self._options:  # each proof checks again what the edits leave alone
                    result = self._fix(result, progress)
            finally:
                self._options = options
        if held := sum(map(self._wants_fix, result.findings)) - sum(map(self._wants_fix, ready(result.findings))):
            notice = f"unsafe fixes held back until their files' errors are mended: {held}; --select applies them now"
            result = replace(result, notices=(*result.notices, notice))
        if self._options.fix_only and not self._options.diff:
            return replace(result, findings=(), refuted=(), unused_ignores=(), unreported=len(result.findings))
        in_reach = [f for f in ready(result.findings) if _edited_paths(f) <= self._targets.files]
        fixable = sum(map(self._trusts_fix, in_reach))
        return replace(result, fixable=fixable, unsafely_fixable=len(in_reach) - fixable)

    @property
    def projects(self) -> Sequence[Project]:
        return self._targets.projects

    @cached_property
    def package_folders(self) -> tuple[str, ...]:
        return package_folders(self._options.python)

    @cached_property
    def import_indexes(self) -> list[ImportIndex]:
        """One for each project."""
        from inplace_lint.engine.import_index import ImportIndex  # a whole run needs none

        indexes = []
        for project in self._targets.projects:
            files = Files(self._request(project, self._overlay, None))
            resolver = Resolver(files.importable(), project.root, project.source_roots)
            indexes.append(ImportIndex(files, resolver, Cache(self._cache_dir(project.root)), project.root))
        return indexes

    def search(self, suspected: frozenset[str], progress: Progress | None = None) -> Result:
        """For a hazard that is known to exist: all that the analysis can offer, unsilenced and unverified."""
        self._suspected = suspected
        found, gaps, statistics = self._analyze(self._overlay, progress)
        errors, notices = tuple(self._errors), tuple(dict.fromkeys([*self._targets.notices, *self._notices]))
        files = len(self._targets.files)
        status = self._exit_status([], [])
        return Result(tuple(found), (), errors, (), notices, files, 0, 0, statistics, status, gaps=gaps)

    def suspects(self, progress: Progress | None = None) -> Analysis:
        """Of a check of one file: the fate of each suspect, with the findings before any is silenced."""
        (project,) = self._targets.projects
        return analyze(replace(self._request(project, self._overlay, progress), lists_suspect=lambda *_: True))

    def suspects_that(self, wanted: Callable[[str, Fate], bool]) -> list[SuspectReport]:
        requests = (self._request(project, self._overlay, None) for project in self._targets.projects)
        return [each for request in requests for each in analyze(replace(request, lists_suspect=wanted)).suspects]

    def verified(self, findings: list[Finding]) -> tuple[Sequence[Finding], list[str]]:
        """The findings with their verdicts, and the verifier's notices."""
        self._notices = []
        return self._verify(findings), self._notices

    def _trusts_fix(self, finding: Finding) -> bool:
        allows_unsafe = all(self._settings.of_file(path).unsafe_fixes for path in _edited_paths(finding))
        return finding.fix is not None and (finding.fix.safe or allows_unsafe)

    def _wants_fix(self, finding: Finding) -> bool:
        paths = _edited_paths(finding)
        return self._trusts_fix(finding) and paths <= self._targets.files and all(map(self.fixes, paths))

    def _fix(self, result: Result, progress: Progress | None) -> Result:
        from inplace_lint.workflow.fixing import MAX_ROUNDS, Fixing

        fixing = Fixing(self._contents, self._wants_fix, self._analyze_edits)
        statistics = result.statistics
        for _ in range(MAX_ROUNDS):
            if not fixing.apply(ready(result.findings), self._digests):
                break
            result = self._check({**self._overlay, **fixing.overlay()}, progress)
        if not self._options.diff and not fixing.write():
            result = self._check({**self._overlay, **fixing.overlay()}, progress)
        edited = {path: (file.original, file.data) for path, file in fixing.changed.items()}
        fails = bool(fixing.errors or (edited and self._options.diff))
        return replace(
            result,
            findings=tuple(map(fixing.without_dropped, result.findings)),
            errors=(*result.errors, *fixing.errors),
            statistics=statistics,
            exit_status=max(result.exit_status, int(fails)),
            fixed=tuple(fixing.fixed),
            edited=edited,
            unwritten=tuple(error.path for error in fixing.errors),
        )

    def _analyze_edits(
        self, paths: frozenset[str], edited: Mapping[str, Source]
    ) -> tuple[list[Finding], list[FileError]]:
        """A fix must not add a finding of any usual rule either, whichever rules are selected."""
        findings: list[Finding] = []
        errors: list[FileError] = []
        for project in self._targets.projects:
            if targets := tuple(sorted(paths & project.files)):
                request = self._request(project, {**self._overlay, **edited}, None)
                analysis = analyze(replace(request, targets=targets, codes=request.codes | default_codes()))
                _add_new(findings, analysis.findings)
                errors += analysis.errors
        return findings, errors

    def _check(self, overlay: Mapping[str, Source], progress: Progress | None) -> Result:
        options = self._options
        self._errors = list(self._input_errors)
        self._notices = list(self._targets.notices)
        self.texts = Texts(overlay)
        found, gaps, statistics = self._analyze(overlay, progress)
        suppressions = Suppressions(self.texts)
        unsilenced = [finding for finding in found if not suppressions.silences(finding)]
        wanted = [finding for finding in unsilenced if self._is_wanted(finding)]
        if any(finding.before_torch for finding in wanted):
            wanted = under_installed_torch(wanted, self.package_folders)
        unused = self._unused_ignores(suppressions) if options.report_unused_ignores else []
        self._notices += [f"{shown(fault.path)}:{_line(fault)}: {fault.message}" for fault in suppressions.faults]
        left = self._accepting.sift(wanted, self._errors, self.texts)
        self._errors = left.errors
        verified = self._verify(sorted(left.findings, key=reading_order))
        standing = one_for_each_cause([finding for finding in verified if finding.verdict.status != "refuted"])
        if not self._targets.files and not self._errors:
            self._notices.append("no Python files or notebooks to check under the given paths")
        return Result(
            findings=tuple(standing),
            refuted=tuple(finding for finding in verified if finding.verdict.status == "refuted"),
            errors=tuple(sorted(dict.fromkeys(self._errors), key=lambda e: (e.path, e.cell or 0, e.line))),
            unused_ignores=tuple(unused),
            notices=tuple(dict.fromkeys(self._notices)),
            files=len(self._targets.files),
            suppressed=len(found) - len(unsilenced),
            baselined=left.baselined,
            older=left.older,
            statistics=statistics,
            gaps=gaps,
            exit_status=self._exit_status([], [])
            if options.diff or options.fix_only
            else self._exit_status(standing, unused),
        )

    def _decode(self, path: str, data: bytes) -> Source:
        try:
            return source_from_bytes(path, data)
        except SourceError as error:
            self._errors.append(FileError(path, error.line, error.message))
            return Source(path, "")

    def _analyze(
        self, overlay: Mapping[str, Source], progress: Progress | None
    ) -> tuple[list[Finding], tuple[Note, ...], Statistics]:
        gaps: dict[tuple[str, int, int], Note] = {}
        findings: list[Finding] = []
        figures = [astuple(Statistics())]
        for project in self._targets.projects:
            analysis = analyze(self._request(project, overlay, progress))
            _add_new(findings, analysis.findings)
            self._digests.update(analysis.digests)
            self._errors += analysis.errors
            self._notices += [gap.message for gap in analysis.gaps if gap.kind == UNREAD_CONFIG]
            for gap in analysis.gaps:
                gaps.setdefault((gap.location.path, gap.location.cell or 0, gap.location.line), gap)
            figures.append(astuple(analysis.statistics))
        places = tuple(gaps[place] for place in sorted(gaps))
        return sorted(findings, key=reading_order), places, Statistics(*map(sum, zip(*figures, strict=True)))

    def _request(self, project: Project, overlay: Mapping[str, Source], progress: Progress | None) -> Request:
        all_settings = {self._settings.of_file(path) for path in project.targets}
        reads_packages = all(settings.read_packages for settings in all_settings)
        return Request(
            targets=tuple(sorted(project.targets)),
            codes=frozenset(code for settings in all_settings for code in settings.codes),
            root=project.root,
            project_files=tuple(sorted(project.files | project.configs)),
            source_roots=project.source_roots,
            overlay=overlay,
            jobs=self._options.jobs,
            cache_dir=self._cache_dir(project.root),
            progress=progress,
            suspected=self._suspected,
            skips_callers=self._options.skips_callers,
            package_folders=self.package_folders if reads_packages else (),
        )

    def _cache_dir(self, root: str) -> str | None:
        if not self._options.cache:
            return self._options.spare_cache_dir
        if self._options.cache_dir:
            return os.path.abspath(self._options.cache_dir)
        return self._options.spare_cache_dir if is_shared(root) else os.path.join(root, CACHE_FOLDER)

    def _is_wanted(self, finding: Finding) -> bool:
        """The settings that count are those of the file with the line to change."""
        path = finding.location.path
        if path not in self._targets.files and self._settings.excludes_with_folders(path):
            return False
        return finding.code in self._settings.of_file(path).codes_for(path)

    def _unused_ignores(self, suppressions: Suppressions) -> list[FileError]:
        paths = sorted(self._targets.files - {error.path for error in self._errors})
        return [unused for path in paths for unused in suppressions.unused(path, self._settings.of_file(path).codes)]

    def _verify(self, findings: list[Finding]) -> Sequence[Finding]:
        options = self._options
        insists = options.verify or options.python or options.device != "auto"  # a wrong value is an error anyway
        if options.verify is False or not (findings or insists):
            return findings
        from inplace_lint import verify  # most runs have nothing to verify

        root = next((project.root for project in self._targets.projects), os.getcwd())
        wishes = verify.VerifyOptions(
            device=options.device,
            python=options.python,
            repro_dir=options.repro_dir,
            cache_dir=self._cache_dir(root),
            required=bool(options.verify),
            root=root,
        )
        try:
            verification = verify.verify_findings(findings, wishes)
        except verify.VerifyError as error:
            raise UsageError(str(error)) from error
        self._notices += verification.notices
        return verification.findings

    def _exit_status(self, findings: list[Finding], unused: list[FileError]) -> int:
        if self._targets.missing or any(error.internal for error in self._errors):
            return 2
        failing = (f.level == "error" or self._settings.of_file(f.location.path).fail_on == "warning" for f in findings)
        return int(bool(self._errors or unused or any(failing)))


def reading_order(finding: Finding) -> tuple[str, int, int, int, str]:
    at = finding.location
    return at.path, at.cell or 0, at.line, at.column, finding.code


def _add_new(findings: list[Finding], more: Iterable[Finding]) -> None:
    known = {(finding.code, finding.location) for finding in findings}  # projects can nest
    findings += [finding for finding in more if (finding.code, finding.location) not in known]


def _edited_paths(finding: Finding) -> set[str]:
    return {edit.location.path for edit in finding.fix.edits} if finding.fix else set()


def _line(fault: FileError) -> str:
    return str(fault.line) if fault.cell is None else f"cell {fault.cell}:{fault.line}"


def _reject_conflicts(options: Options) -> None:
    if options.verify is False and options.repro_dir:
        raise UsageError("--repro-dir writes the scripts of the verifier, so it cannot be used with --no-verify")
    if options.write_baseline and (options.fix or options.diff):
        raise UsageError("--write-baseline accepts every finding, so it cannot be used with --fix or --diff")
    if options.write_baseline and options.since is not None:
        raise UsageError("--write-baseline accepts every finding, so it cannot be used with --since")
    if options.jobs is not None and options.jobs < 1:
        raise UsageError("--jobs must be at least 1")
    if options.fail_on not in (None, "error", "warning"):
        raise UsageError(f"--fail-on must be `error` or `warning`, not `{options.fail_on}`")
