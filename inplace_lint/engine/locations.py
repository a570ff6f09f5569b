"""Turn spots and remedies into the locations and edits that a user sees."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.files import Files
from inplace_lint.engine.pool import Pool
from inplace_lint.engine.tasks import Worker, WorkerError
from inplace_lint.findings import FileError, Fix, Location
from inplace_lint.rules.remedy import Remedy
from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.spot import Spot


def locate(
    spots: Iterable[Spot], files: Files, cache: Cache, pool: Pool
) -> tuple[dict[Spot, Location], list[FileError]]:
    """A spot that cannot be located is put at the start of its file, and an error says why."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for spot in spots:
        wanted[spot.path].add(spot.at)
    known = {path: cache.read("spans", path, files.digest(path), dict[int, Location]) or {} for path in wanted}

    def fill(path: str, worker: Worker) -> FileError | None:
        try:
            source = files.source(path)
            spans = worker.locate(source.text, sorted(wanted[path]))
        except SourceError as error:
            return FileError(path, 1, error.message)
        except WorkerError as error:
            return FileError(path, 1, f"cannot locate a finding: {error}", internal=True)
        for at, span in spans.items():
            cell, line = source.cell_and_line(span.line)
            known[path][at] = Location(path, line, span.column, line + span.end_line - span.line, span.end_column, cell)
        if path not in files.overlay:
            cache.write("spans", path, files.digest(path), known[path])
        return None

    sizes = {path: files.size(path) for path in wanted if not wanted[path] <= known[path].keys()}
    with closing(pool.run(fill, sizes)) as finished:
        errors = [error for _, error in finished if error]
    locations = {
        Spot(path, at): known[path].get(at) or Location(path, 1, 1, 1, 1) for path in wanted for at in wanted[path]
    }
    return locations, errors


def borne_out(remedies: Sequence[Remedy | None], files: Files, root: str) -> list[Remedy | None]:
    """A remedy that edits the call of a layer is no longer safe if other code may hook or replace that layer."""
    if not any(remedy and remedy.safe and remedy.unless for remedy in remedies):
        return list(remedies)
    from inplace_lint.fix.outsiders import Outsiders

    outsiders = Outsiders(root, files.paths, files.overlay)
    return [outsiders.judged(remedy) if remedy and remedy.safe else remedy for remedy in remedies]


def fixes_for(remedies: Sequence[Remedy | None], locations: Mapping[Spot, Location], files: Files) -> list[Fix | None]:
    if not any(remedies):
        return [None] * len(remedies)
    from inplace_lint.fix.edits import fix_for
    from inplace_lint.fix.text import Text

    text_of = functools.cache(lambda path: Text(files.source(path)))
    fixes: list[Fix | None] = []
    for remedy in remedies:
        try:
            fixes.append(None if remedy is None else fix_for(remedy, locations, text_of))
        except SourceError:  # the file has changed since it was analysed
            fixes.append(None)
    return fixes
