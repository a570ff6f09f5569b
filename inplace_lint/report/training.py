"""The check-up of a traced run: what became of each weight, as a record and as a short tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from inplace_lint.findings import Location
from inplace_lint.report.terminal import printable

if TYPE_CHECKING:
    from inplace_lint.report.report import Report

State = Literal[
    "training",
    "frozen",
    "unused",
    "updated-elsewhere",
    "warming-up",
    "skipped",
    "no-gradient",
    "zero-gradient",
    "non-finite-gradient",
    "cleared",
    "no-optimizer",
    "never-stepped",
    "swapped",
    "zero-rate",
    "rounded",
]

_MOST_ROWS = 12
_ROWS_OF_ONE_KIND = 3
_NAMES_IN_BRACES = 4


class WeightState(Struct, frozen=True, kw_only=True):
    """`name` is as in `named_parameters()`. It starts with the `model` if the program has several."""

    name: str
    model: str
    state: State
    reason: str
    location: Location | None = None


class Training(Struct, frozen=True, kw_only=True):
    """`steps` are those of the optimizer that stepped most often. The weights were watched for `watched_steps`."""

    steps: int = 0
    watched_steps: int = 0
    optimizers: int = 0
    weights: tuple[WeightState, ...] = ()

    @property
    def untrained(self) -> tuple[WeightState, ...]:
        """The weights that are neither training nor frozen."""
        return tuple(each for each in self.weights if each.state not in ("training", "frozen"))


class _Row(NamedTuple):
    """Each part of the `path` lists the names that it stands for."""

    path: tuple[tuple[str, ...], ...]
    weights: int
    verdict: tuple[str, Location | None]


def tree(report: Report) -> str:
    training = report.training or Training()
    rows = _merged(list(_rows(list(zip(_paths(training), training.weights, strict=True)), 0)), str.isdigit)
    if len(rows) > _MOST_ROWS:
        rows = _merged(rows, bool)
    if len(rows) > _MOST_ROWS:
        rows = list(_shortened(rows))
    paths = [printable(".".join(map(_part, row.path))) for row in rows]
    width = max(map(len, paths), default=0)
    digits = len(str(len(training.weights)))
    lines = [_headline(training)]
    for path, row in zip(paths, rows, strict=True):
        reason, location = row.verdict
        count = f"{row.weights:>{digits}} weight{' ' if row.weights == 1 else 's'}"
        blamed = f"   {report.place(location)}" if location else ""
        lines.append(f"  {path:<{width}}  {count}   {printable(reason + blamed)}")
    return "\n".join(lines) + "\n"


def _headline(training: Training) -> str:
    if not training.steps:
        return "inplace-lint: the program made no optimizer step in this process"
    steps = _counted(training.steps, "step")
    if training.watched_steps < training.steps:
        steps = f"the first {training.watched_steps} of {steps}"
    trained = sum(each.state == "training" for each in training.weights)
    verb = "is" if 1 in (trained, len(training.weights)) else "are"
    weights = f"{trained} of {_counted(len(training.weights), 'weight')} {verb} training"
    return f"inplace-lint: {steps}, {_counted(training.optimizers, 'optimizer')}; {weights}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _paths(training: Training) -> list[list[str]]:
    """Without what wrappers put before every name, such as DDP's `module`. A layer's bare number gets its model."""
    paths = [weight.name.split(".") for weight in training.weights]
    while len({path[0] for path in paths}) == 1 and all(len(path) > 2 and not path[1].isdigit() for path in paths):
        paths = [path[1:] for path in paths]
    return [
        [weight.model, *path] if path[0].isdigit() else path
        for weight, path in zip(training.weights, paths, strict=True)
    ]


def _rows(weights: list[tuple[list[str], WeightState]], depth: int) -> Iterator[_Row]:
    """One row for each largest module whose weights all fare alike."""
    parts = defaultdict(list)
    for path, weight in weights:
        parts[tuple(path[: depth + 1])].append((path, weight))
    for prefix, members in parts.items():
        verdicts = [(weight.reason, weight.location) for _, weight in members]
        if len(set(verdicts)) > 1 and len(prefix) > depth:
            yield from _rows(members, depth + 1)
            continue
        for verdict in dict.fromkeys(verdicts):
            yield _Row(tuple((name,) for name in prefix), verdicts.count(verdict), verdict)


def _merged(rows: list[_Row], may_merge: Callable[[str], bool]) -> list[_Row]:
    """Join the rows that differ in one part of their path, such as `layers.0.norm` and `layers.1.norm`."""
    for depth in reversed(range(max((len(row.path) for row in rows), default=0))):
        joined: dict[object, _Row] = {}
        for row in rows:
            before, after = row.path[:depth], row.path[depth + 1 :]
            is_open = depth < len(row.path) and may_merge(row.path[depth][0])
            key = (before, after, row.verdict, row.path[depth][0].isdigit()) if is_open else row
            if earlier := joined.get(key):
                names = earlier.path[depth] + row.path[depth]
                row = _Row((*before, names, *after), earlier.weights + row.weights, row.verdict)
            joined[key] = row
        rows = list(joined.values())
    return rows


def _shortened(rows: list[_Row]) -> Iterator[_Row]:
    for verdict in dict.fromkeys(row.verdict for row in rows):
        alike = [row for row in rows if row.verdict == verdict]
        yield from alike[:_ROWS_OF_ONE_KIND]
        if rest := alike[_ROWS_OF_ONE_KIND:]:
            yield _Row((("(others)",),), sum(row.weights for row in rest), verdict)


def _part(names: Sequence[str]) -> str:
    if len(names) == 1:
        return names[0]
    if all(name.isdecimal() for name in names):
        names = list(_ranges(sorted(map(int, names))))
    return "{" + ",".join(names[:_NAMES_IN_BRACES]) + (",...}" if len(names) > _NAMES_IN_BRACES else "}")


def _ranges(numbers: list[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        yield f"{first}-{rest[-1]}" if rest else str(first)
