"""Check the files of a request."""

from __future__ import annotations

from inplace_lint.engine.imports import Resolver
from inplace_lint.engine.request import Analysis, Request, Statistics
from inplace_lint.findings import MAX_LOCATIONS, FileError, Finding, Location, Related
from inplace_lint.rules.drafts import Spot
from inplace_lint.sources.read import read_source
from inplace_lint.sources.source import Source, SourceError
from inplace_lint.syntax import ir
from inplace_lint.syntax.stack import on_deep_stack


class FileProject:
    def __init__(self, request: Request) -> None:
        self.request = request
        resolver = Resolver({*request.project_files, *request.targets}, request.root, request.source_roots)
        self.resolve, self.submodule = resolver.resolve, resolver.submodule
        self.modules: dict[str, ir.Module | None] = {}
        self.errors: dict[str, FileError] = {}

    def source(self, path: str) -> Source:
        return self.request.overlay.get(path) or read_source(path)

    def module(self, path: str) -> ir.Module | None:
        from inplace_lint.syntax.parse import parse

        if path not in self.modules:
            try:
                self.modules[path] = parse(self.source(path).text).module
            except SourceError as error:
                self.modules[path] = None
                self.errors[path] = FileError(path, error.line, error.message)
        return self.modules[path]


def analyze(request: Request) -> Analysis:
    return on_deep_stack(lambda: _analyze(request))


def _analyze(request: Request) -> Analysis:
    from inplace_lint.flow.relevance import may_have_entry_points
    from inplace_lint.rules.catalog import all_rules
    from inplace_lint.rules.merge import merge
    from inplace_lint.rules.run import check_file
    from inplace_lint.syntax.parse import parse

    project, targets = FileProject(request), set(request.targets)
    results = {
        path: check_file(path, project, request.codes)
        for path in sorted(targets)
        if project.module(path) and may_have_entry_points(project.source(path).text)
    }
    drafts = merge(results)
    failures = [failure for result in results.values() for failure in result.failures]
    spots = {spot for draft in drafts for spot in (draft.spot, *(label.spot for label in draft.related))}
    spots |= {failure.spot for failure in failures}
    locations: dict[Spot, Location] = {}
    for path in {spot.path for spot in spots}:
        source = project.source(path)
        for at, span in parse(source.text).spans(spot.at for spot in spots if spot.path == path).items():
            cell, line = source.cell_and_line(span.line)
            end_line = line + span.end_line - span.line
            locations[Spot(path, at)] = Location(path, line, span.column, end_line, span.end_column, cell)
    findings = []
    for draft in drafts:
        rule = all_rules()[draft.code]
        related = tuple(Related(x.role, x.message, locations[x.spot]) for x in draft.related[: MAX_LOCATIONS - 1])
        findings.append(
            Finding(
                draft.code,
                rule.name,
                rule.level,
                draft.message,
                locations[draft.spot],
                draft.label,
                related,
                draft.help,
                witness=draft.witness,
            )
        )
    findings.sort(key=lambda x: (x.location.path, x.location.cell or 0, x.location.line, x.location.column, x.code))
    errors = [error for path, error in sorted(project.errors.items()) if path in targets]
    errors += [
        FileError(x.spot.path, locations[x.spot].line, x.message, True, locations[x.spot].cell) for x in failures
    ]
    entry_points = sum(result.entry_points for result in results.values())
    exhausted = sum(result.exhausted for result in results.values())
    statistics = Statistics(len(targets), len(project.modules), 0, entry_points, exhausted)
    return Analysis(tuple(findings), tuple(errors), statistics)
