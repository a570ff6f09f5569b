"""Check the files of a request, and turn the drafts that touch its targets into findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.checker import Checker
from inplace_lint.engine.drafts import Draft, FileResult
from inplace_lint.engine.files import Files
from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.locations import borne_out, fixes_for, locate
from inplace_lint.engine.pool import Pool
from inplace_lint.engine.request import Analysis, Request, Statistics, SuspectReport
from inplace_lint.engine.tasks import Problem, Setup
from inplace_lint.fates import Fate
from inplace_lint.findings import MAX_LOCATIONS, FileError, Finding, Fix, Location, Note, Related
from inplace_lint.rules.remedy import ordinals
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.spot import Spot

_NEGLIGIBLE_SHARE = 0.1  # checking this much more code costs no more than working out which of it matters


def analyze(request: Request) -> Analysis:
    """The findings that have a location in a target, exactly as a run over the whole project would give them."""
    from inplace_lint.engine.merge import merge

    files = Files(request)
    cache = Cache(request.cache_dir)
    targets = frozenset(request.targets)
    setup = Setup(
        files.importable(),
        request.root,
        request.source_roots,
        request.codes,
        request.suspected or frozenset(),
        request.package_folders,
        {path: source.text for path, source in request.overlay.items()},
    )
    resolver = Resolver(setup.files, setup.root, setup.source_roots, setup.replaced)
    pool = Pool(setup, resolver, request.jobs)
    checker = Checker(files, resolver, cache, pool, setup)
    for paths in _files_to_check(request, files, resolver, cache, checker):
        checker.check(paths, request.progress)

    results = {path: checker.outcomes[path].result for path in sorted(checker.outcomes)}
    merged = merge(results, keeps_overruled=request.suspected is not None)
    drafts = _with_agreed_remedies([draft for draft in merged if _touches(draft, targets)], results)
    remedies = borne_out([draft.remedy for draft in drafts], files, request.root)
    drafts = [replace(draft, remedy=remedy) for draft, remedy in zip(drafts, remedies, strict=True)]
    failures = [failure for path in sorted(targets) for failure in results[path].failures]
    spots = [*(spot for draft in drafts for spot in _spots(draft)), *(failure.spot for failure in failures)]
    changes = [change for draft in drafts if draft.remedy for change in draft.remedy.changes]
    gaps = dict.fromkeys(gap for path in sorted(targets) for gap in results[path].gaps)
    spots += [note.spot for note in (*gaps, *(note for draft in drafts for note in draft.assumptions))]
    spots += [Spot(change.path, at) for change in changes for at in ordinals(change)]
    listed = request.lists_suspect
    fates = [(path, fate) for path in sorted(targets) for fate in results[path].fates if listed and listed(path, fate)]
    spots += [Spot(path, fate.at) for path, fate in fates]
    locations, errors = locate(spots, files, cache, pool)
    fixes = fixes_for([draft.remedy for draft in drafts], locations, files)
    findings = [_finding(draft, fix, locations) for draft, fix in zip(drafts, fixes, strict=True)]

    for path in targets:
        errors += checker.outcomes[path].broken_cells
        if problem := checker.outcomes[path].problem:
            errors.append(_file_error(files, path, problem))
    for failure in failures:
        where = locations[failure.spot]
        errors.append(FileError(where.path, where.line, failure.message, internal=True, cell=where.cell))
    statistics = Statistics(
        files=len(targets),
        parsed=len(checker.modules.parsed),
        cached=len(checker.cached & targets),
        entry_points=sum(results[path].work.entry_points for path in targets),
        exhausted=sum(results[path].work.exhausted for path in targets),
        left_calls=sum(results[path].work.left_calls for path in targets),
        steps=sum(result.work.steps for result in results.values()),
        saving_ops=len({spot for result in results.values() for spot in result.work.saving_ops}),
    )
    return Analysis(
        tuple(sorted(findings, key=_finding_order)),
        tuple(sorted(set(errors), key=lambda error: (error.path, error.cell or 0, error.line, error.message))),
        statistics,
        {change.path: files.digest(change.path) for change in changes},
        tuple(Note(gap.kind, gap.message, locations[gap.spot]) for gap in gaps),
        tuple(_suspect_reports(fates, results, locations)),
    )


def _suspect_reports(
    fates: list[tuple[str, Fate]], results: Mapping[str, FileResult], locations: Mapping[Spot, Location]
) -> Iterator[SuspectReport]:
    entered = {path: {*it.called, *it.called_without_grad} for path, it in results.items()} if fates else {}
    for path, fate in fates:
        others = (other for other, spots in entered.items() if other != path and Spot(path, fate.holder) in spots)
        yield SuspectReport(locations[Spot(path, fate.at)], fate, tuple(others))


def _with_agreed_remedies(drafts: list[Draft], results: Mapping[str, FileResult]) -> list[Draft]:
    """Entry points in several files may reach one cause, and its fix has to serve them all."""
    agreed = {(draft.code, draft.cause): draft for draft in drafts}
    for other in (draft for result in results.values() for draft in result.drafts):
        if (key := (other.code, other.cause)) in agreed and not other.speculative:
            agreed[key] = agreed[key].with_remedy_of(other.remedy)
    return list(agreed.values())


def _files_to_check(
    request: Request, files: Files, resolver: Resolver, cache: Cache, checker: Checker
) -> Iterator[list[str]]:
    """Rounds of files. Each is chosen from the outcomes of those before it."""
    targets = frozenset(request.targets)
    if request.skips_callers:
        yield sorted(targets)
        return
    others = [path for path in files.paths if path not in targets]
    if not others or sum(map(files.size, others)) <= _NEGLIGIBLE_SHARE * sum(map(files.size, targets)):
        yield files.paths
        return

    from inplace_lint.engine.dependents import Dependents
    from inplace_lint.engine.import_index import ImportIndex

    index = ImportIndex(files, resolver, cache, request.root)
    if not index.stored and checker.knows(others):  # after a whole run, that is quicker to test than to index
        yield files.paths
        return
    dependents = Dependents(index)
    wanted = set(targets)
    while not wanted <= dependents.given:
        dependents.extend(wanted)
        yield sorted((dependents.reached | dependents.builders()).intersection(files.paths))
        # A draft may yield to a caller of its entry, or to a draft with its cause, that never reaches a target.
        drafts = [draft for outcome in checker.outcomes.values() for draft in outcome.result.drafts]
        causes = {draft.cause for draft in drafts if _touches(draft, targets, limit=None)}
        rivals = [draft for draft in drafts if draft.cause in causes]
        wanted = {spot.path for draft in rivals for spot in (draft.cause, draft.entry) if spot}


def _spots(draft: Draft, limit: int | None = MAX_LOCATIONS) -> list[Spot]:
    return [draft.spot, *(label.spot for label in draft.related)][:limit]


def _touches(draft: Draft, targets: frozenset[str], limit: int | None = MAX_LOCATIONS) -> bool:
    return any(spot.path in targets for spot in _spots(draft, limit))


def _finding(draft: Draft, fix: Fix | None, locations: Mapping[Spot, Location]) -> Finding:
    from inplace_lint.rules.catalog import all_rules

    rule, labels = all_rules()[draft.code], draft.related[: MAX_LOCATIONS - 1]
    return Finding(
        code=rule.code,
        name=rule.name,
        level="warning" if draft.is_doubtful else draft.level or rule.level,
        message=draft.message,
        location=locations[draft.spot],
        label=draft.label,
        related=tuple(Related(label.role, label.message, locations[label.spot]) for label in labels),
        help=(draft.remedy and draft.remedy.help) or draft.help,
        fix=fix,
        witness=draft.witness,
        assumptions=tuple(Note(note.kind, note.message, locations[note.spot]) for note in draft.assumptions),
        before_torch=draft.before_torch,
    )


def _finding_order(finding: Finding) -> tuple[object, ...]:
    def place(where: Location) -> tuple[object, ...]:
        return where.path, where.cell or 0, where.line, where.column

    return place(finding.location), finding.code, finding.message, [place(item.location) for item in finding.related]


def _file_error(files: Files, path: str, problem: Problem) -> FileError:
    try:
        cell, line = files.source(path).cell_and_line(problem.line)
    except SourceError:
        cell = None
        line = problem.line
    return FileError(path, line, problem.message, problem.internal, cell)
