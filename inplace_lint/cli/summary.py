"""The last line of a run."""

from __future__ import annotations

from inplace_lint.workflow.result import Result


def summary(result: Result, refuted_shown: bool, written_baseline: str | None) -> str:
    errors = sum(finding.level == "error" for finding in result.findings)
    levels = [_count(n, noun) for n, noun in ((errors, "error"), (len(result.findings) - errors, "warning")) if n]
    files = _count(result.files, "file")
    if written_baseline:
        opening = f"Wrote {_count(result.baselined, 'finding')} from {files} to {written_baseline}"
    elif result.unreported:
        opening = f"Left {_count(result.unreported, 'finding')} in {files} checked"
    else:
        opening = f"Found {' and '.join(levels)} in {files} checked" if levels else f"No findings in {files} checked"
    confirmed = sum(finding.evidence == "program" for finding in result.findings)
    patterns = sum(finding.evidence == "pattern" for finding in result.findings)
    problems = [error for error in result.errors if not error.internal and error.path not in result.unwritten]
    unchecked = len({error.path for error in problems if error.cell is None})
    broken_cells = len({(error.path, error.cell) for error in problems if error.cell is not None})
    internal = sum(error.internal for error in result.errors)
    details = [
        (len(result.fixed), f"{len(result.fixed)} fixed in {_count(len(result.edited), 'file')}"),
        (len(result.unwritten), f"{_count(len(result.unwritten), 'file')} could not be fixed"),
        (confirmed, f"{confirmed} confirmed by torch in a replay"),
        (patterns, f"{patterns} with a pattern that fails in torch"),
        (len(result.refuted), f"{len(result.refuted)} refuted{'' if refuted_shown else ' (see --show-refuted)'}"),
        (result.suppressed, f"{result.suppressed} suppressed"),
        (0 if written_baseline else result.baselined, f"{result.baselined} in the baseline"),
        (result.older, f"{result.older} not new"),
        (len(result.unused_ignores), _count(len(result.unused_ignores), "unused ignore")),
        (unchecked, f"{_count(unchecked, 'file')} could not be read or parsed"),
        (broken_cells, f"{_count(broken_cells, 'cell')} could not be parsed"),
        (len(result.gaps), f"{_count(len(result.gaps), 'line')} could not be judged (see --statistics)"),
        (internal, _count(internal, "internal failure")),
        (0 if result.unwritten else result.fixable, f"{result.fixable} fixable with --fix"),
        (result.unsafely_fixable, f"{result.unsafely_fixable} fixable with --fix --unsafe-fixes"),
    ]
    return _sentence(opening, details)


def diff_summary(result: Result) -> str:
    fixed = len(result.fixed)
    left = len(result.findings)
    unsafe = result.unsafely_fixable
    opening = f"Would fix {_count(fixed, 'finding')} in {_count(len(result.edited), 'file')}" if fixed else "No fixes"
    details = [(left, f"{_count(left, 'finding')} would remain"), (unsafe, f"{unsafe} fixable with --unsafe-fixes")]
    return _sentence(opening, details)


def _sentence(opening: str, details: list[tuple[int, str]]) -> str:
    """A detail whose count is 0 is left out."""
    return "; ".join([opening, *(text for number, text in details if number)]) + "."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
