"""Take many impossible paths out of a guard, without a diagram that doubles with each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from inplace_lint.tape.guards import Guard, Guards

FEW_PATHS = 12


def without_all(guards: Guards, guard: Guard, paths: list[Guard], is_kept: Callable[[Guard], bool]) -> Guard:
    """With many paths, a variable that only they mention is forgotten after the last of them, unless it is kept."""
    if len(paths) <= FEW_PATHS:
        return guards.all_of(guard, *map(guards.negate, paths))
    paths = [path for path in paths if guards.both(guard, path)]
    own = guards.variables(guard)
    uses = Counter(variable for path in paths for variable in guards.variables(path))
    for path in paths:
        uses.subtract(guards.variables(path))
        guard = guards.without(guard, path)
        for variable in sorted(guards.variables(path) - own):
            if not uses[variable] and not is_kept(variable):
                guard = guards.any_of([guards.assuming(guard, {variable: value}.get) for value in (False, True)])
    return guard
